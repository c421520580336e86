//! Signals reach the program once, whoever they are sent to.

use libc::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};

use crate::support::{Folder, Live};

#[test]
fn a_signal_to_kymo_or_to_the_group_arrives_once() {
    let folder = Folder::with("endings.c");
    let mut live = Live::start(&folder);
    for (signal, marker) in [SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2]
        .map(|it| (it, if it == SIGHUP { SIGINT } else { SIGHUP }))
    {
        for target in [-live.recorder, live.recorder] {
            live.signal(target, signal);
            assert_eq!(live.line(), format!("signal {signal}"));
            // Kymo forwards in order, so a second copy would come before this.
            std::thread::sleep(std::time::Duration::from_millis(50));
            live.signal(live.recorder, marker);
            assert_eq!(live.line(), format!("signal {marker}"));
        }
    }
    let (rest, recorded) = live.finish();
    assert_eq!(rest, ["done"]);
    assert_eq!(recorded.calls("on_signal"), 20);
}
