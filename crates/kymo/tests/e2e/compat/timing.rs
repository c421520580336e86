//! Time windows, and AMD's four tests of them.

use super::{Ran, Site};

const SELECTION: &str = "-e -v 2 --caller-include inner -i 4096";
const SETTINGS: &str = "@TRACE=ON @PROFILE=ON @USE_SAMPLING=OFF @USE_PROCESS_SAMPLING=OFF";

/// How far behind its timetable the program was, at worst, when one of its calls ended.
fn lag(ran: &Ran) -> u64 {
    let ends = ran.column(
        "SELECT CAST(r.end - p.start - 500000000 * (unicode(substr(r.name, 7)) - 96) AS TEXT)
        FROM regions r, rocpd_info_process p WHERE r.name IN ('outer_a', 'outer_b', 'outer_c')",
    );
    ends.split(' ')
        .map(|it| it.parse().unwrap_or(u64::MAX))
        .max()
        .unwrap()
}

fn check(command: &str, root: &str) {
    let site = Site::new();
    site.compile("g++ -O0 -g", "time_window.cpp", "trace-time-window");
    site.run(&format!(
        "rocprof-sys-instrument {SELECTION} -o trace-time-window.inst -- ./trace-time-window"
    ));
    for (window, rows) in [
        (
            "@TRACE_DURATION=1.25",
            format!("0:{root}*1 1:outer_a*1 1:outer_b*1 1:outer_c*1"),
        ),
        (
            "@TRACE_DELAY=0.75 @TRACE_DURATION=0.75",
            "0:outer_c*1 0:outer_d*1".into(),
        ),
    ] {
        let ran = site.run(&format!("{SETTINGS} @USE_ROCPD=ON {window} {command}"));
        // The second window ends 0.1 s after `outer_d` is due, so a longer stall changes the answer.
        assert_eq!(ran.rows(), rows, "the program lagged by {} ns", lag(&ran));
        assert_eq!(ran.stdout, "done\n");
        let slices =
            "SELECT depth || ':' || name || '*' || COUNT(*) FROM slice WHERE category = 'host'
            GROUP BY name, depth ORDER BY MIN(ts)";
        assert_eq!(
            ran.perfetto("perfetto-trace.proto", &[slices]).join(" "),
            rows
        );
    }
}

#[test]
fn amds_window_tests_on_a_rewritten_program() {
    check(
        "rocprof-sys-run -- ./trace-time-window.inst",
        "trace-time-window.inst",
    );
}

#[test]
fn amds_window_tests_at_run_time() {
    check(
        &format!("rocprof-sys-instrument {SELECTION} -- ./trace-time-window"),
        "trace-time-window",
    );
}
