//! Panics that unwind through destructors, and a backtrace.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static DROPS: AtomicU64 = AtomicU64::new(0);

struct Guard;

impl Drop for Guard {
    #[inline(never)]
    fn drop(&mut self) {
        DROPS.fetch_add(1, Relaxed);
    }
}

#[inline(never)]
fn fail(n: u64) -> u64 {
    let _guard = Guard;
    assert!(black_box(n).is_multiple_of(2));
    n
}

#[inline(never)]
fn pass(n: u64) -> u64 {
    let _guard = Guard;
    fail(n) + 1
}

fn main() {
    std::panic::set_hook(Box::new(|_| {}));
    let sum: u64 = (0..500)
        .filter_map(|n| std::panic::catch_unwind(|| pass(n)).ok())
        .sum();
    let thread_failed = std::thread::spawn(|| pass(1)).join().is_err();
    let sees_main = std::backtrace::Backtrace::force_capture()
        .to_string()
        .contains("panics::main");
    println!("{sum} {thread_failed} {sees_main} {}", DROPS.load(Relaxed));
    eprintln!("calls panics::fail 501\ncalls panics::pass 501");
}
