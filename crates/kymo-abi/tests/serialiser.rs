//! The serialiser on simulated devices, in every order that loom can find.

use std::sync::Arc;

use kymo_abi::gpu::serialiser::{AtomicWord, DeviceQueues, Serialiser, Turn};
use loom::sync::atomic::AtomicU32;
use loom::sync::atomic::Ordering::{AcqRel, Acquire, SeqCst};
use loom::sync::{Condvar, Mutex};
use loom::thread;

/// A thread that pauses sleeps until this changes. Loom cannot finish with several that spin.
#[derive(Default)]
struct Checked {
    value: AtomicU32,
    changes: Mutex<u32>,
    has_changed: Condvar,
}

impl AtomicWord for Checked {
    fn update(&self, change: impl FnMut(u32) -> Option<u32>) -> Result<u32, u32> {
        self.value
            .fetch_update(AcqRel, Acquire, change)
            .inspect(|_| self.announce())
    }
}

impl Checked {
    fn announce(&self) {
        *self.changes.lock().unwrap() += 1;
        self.has_changed.notify_all();
    }
}

/// Its kernels run until it is drained.
#[derive(Default)]
struct State {
    running: u32,
    is_counting: bool,
    collected: u32,
}

struct Device {
    serialiser: Serialiser<Checked>,
    state: Mutex<State>,
    /// While it is not zero, the device's kernel waits for a kernel elsewhere.
    is_blocked: AtomicU32,
}

struct Launcher<'a> {
    device: &'a Device,
    seen: u32,
    is_patient: bool,
}

impl DeviceQueues for Launcher<'_> {
    fn pause(&mut self) -> bool {
        let word = &self.device.serialiser.0;
        let mut changes = word.changes.lock().unwrap();
        while self.is_patient && *changes == self.seen {
            changes = word.has_changed.wait(changes).unwrap();
        }
        self.seen = *changes;
        self.is_patient
    }

    fn drain(&mut self) -> bool {
        while self.device.is_blocked.load(SeqCst) != 0 {
            if !self.pause() {
                return false;
            }
        }
        self.device.state.lock().unwrap().running = 0;
        true
    }

    fn collect(&mut self) {
        let mut state = self.device.state.lock().unwrap();
        assert!(
            state.is_counting && state.running == 0,
            "a count was collected twice, or early"
        );
        (state.is_counting, state.collected) = (false, state.collected + 1);
    }
}

impl Device {
    fn new() -> Arc<Self> {
        let (word, state, is_blocked) = Default::default();
        Arc::new(Self {
            serialiser: Serialiser(word),
            state,
            is_blocked,
        })
    }

    fn launcher(&self, is_patient: bool) -> Launcher<'_> {
        Launcher {
            device: self,
            seen: 0,
            is_patient,
        }
    }

    fn launch(&self, is_counted: bool, kernel: impl FnOnce()) {
        let turn = self.serialiser.enter(is_counted, &mut self.launcher(true));
        assert_eq!(
            turn,
            if is_counted {
                Turn::Alone
            } else {
                Turn::Shared
            }
        );
        {
            let mut state = self.state.lock().unwrap();
            assert!(
                !state.is_counting && (!is_counted || state.running == 0),
                "kernels overlap"
            );
            (state.is_counting, state.running) = (is_counted, state.running + 1);
        }
        kernel();
        self.serialiser.leave(turn, is_counted);
    }

    fn collected(&self) -> u32 {
        self.serialiser.collect_pending(&mut self.launcher(false));
        self.state.lock().unwrap().collected
    }
}

fn check(model: impl Fn() + Sync + Send + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(model);
}

#[test]
fn a_counted_kernel_overlaps_no_other_and_is_collected_once() {
    for is_other_counted in [false, true] {
        check(move || {
            let device = Device::new();
            let shared = device.clone();
            let other = thread::spawn(move || {
                shared.launch(is_other_counted, || ());
                shared.collected();
            });
            device.launch(true, || ());
            device.launch(false, || ());
            other.join().unwrap();
            assert_eq!(device.collected(), 1 + u32::from(is_other_counted));
        });
    }
}

#[test]
fn a_kernel_that_waits_for_one_on_another_device_completes() {
    check(|| {
        let [first, second] = [Device::new(), Device::new()];
        first.launch(true, || first.is_blocked.store(1, SeqCst));
        let waiting = first.clone();
        let behind = thread::spawn(move || waiting.launch(true, || ()));
        second.launch(true, || {
            first.is_blocked.store(0, SeqCst);
            first.serialiser.0.announce();
        });
        behind.join().unwrap();
        assert_eq!([first.collected(), second.collected()], [2, 1]);
    });
}

#[test]
fn a_wait_that_is_too_long_frees_every_launch_for_good() {
    check(|| {
        let device = Device::new();
        device.launch(true, || device.is_blocked.store(1, SeqCst));
        let enter =
            |it: Arc<Device>, is_counted| it.serialiser.enter(is_counted, &mut it.launcher(false));
        let shared = device.clone();
        let other = thread::spawn(move || enter(shared, false));
        let turns = [enter(device.clone(), true), other.join().unwrap()];
        assert!(
            turns.contains(&Turn::TimedOut) && turns.contains(&Turn::Free),
            "{turns:?}"
        );
        assert_eq!(enter(device, true), Turn::Free);
    });
}
