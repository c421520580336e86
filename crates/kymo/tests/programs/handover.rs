//! In each round a worker runs `selected` while it holds a lock, once the main thread waits for that.

use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

static LOCK: Mutex<()> = Mutex::new(());
static IS_HELD: AtomicBool = AtomicBool::new(false);

// The test finds the loop's body by its line, so the body must stay on one.
#[rustfmt::skip]
#[inline(never)]
fn selected() -> u64 {
    let mut x = black_box(3u64);
    for step in 0..black_box(4_000_000) {
        x = black_box(x.wrapping_mul(x).wrapping_mul(x).rotate_left(7).wrapping_mul(step | 1)); // hot
    }
    x
}

#[inline(never)]
fn end_round() {
    IS_HELD.store(false, SeqCst);
}

fn main() {
    std::thread::spawn(|| {
        loop {
            let guard = LOCK.lock();
            IS_HELD.store(true, SeqCst);
            while !std::fs::read_to_string("/proc/self/stat").is_ok_and(|it| it.contains(") S ")) {}
            black_box(selected());
            drop(guard);
            while IS_HELD.load(SeqCst) {
                std::thread::yield_now();
            }
        }
    });
    let start = Instant::now();
    while start.elapsed().as_millis() < 1200 {
        while !IS_HELD.load(SeqCst) {
            std::thread::yield_now();
        }
        drop(LOCK.lock());
        end_round();
    }
}
