//! Which tests may run side by side.

use std::any::Any;
use std::cell::RefCell;
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock};

static CPUS: RwLock<()> = RwLock::new(());

thread_local! {
    /// A guard of `CPUS`, kept until the test's thread ends.
    static HOLD: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) };
}

/// Waits for the calling test's turn. A test in a module named `timing` gets the CPUs to itself, and
/// any other waits until no test has them so.
pub(super) fn share_cpus() {
    // The test harness names each test's thread after the test.
    let is_timed = std::thread::current()
        .name()
        .is_some_and(|name| name.contains("timing::"));
    if is_timed && HOLD.with_borrow(Option::is_none) {
        take_all_cpus();
    }
    HOLD.with_borrow_mut(|hold| {
        hold.get_or_insert_with(|| Box::new(CPUS.read().unwrap_or_else(PoisonError::into_inner)));
    });
}

/// No other test runs from now to the end of this one. It is for tests that a busy neighbour would
/// mislead, and for those that would starve their neighbour.
pub fn take_all_cpus() {
    HOLD.take();
    HOLD.set(Some(Box::new(
        CPUS.write().unwrap_or_else(PoisonError::into_inner),
    )));
}

/// Ranks spin while they wait, so jobs take turns.
pub fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    share_cpus();
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}
