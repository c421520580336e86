//! `rounds.c` in Rust: two threads a round, one of which works twice as long. `rounds SECONDS`

use std::hint::black_box;
use std::time::Instant;

#[rustfmt::skip]
#[inline(never)]
fn long_work(mut x: u64, mut steps: u64) -> u64 {
    while steps > 0 { x = x.wrapping_mul(x) ^ steps; steps -= 1; }
    x
}

#[rustfmt::skip]
#[inline(never)]
fn short_work(mut x: u64, mut steps: u64) -> u64 {
    while steps > 0 { x = x.wrapping_mul(x) | steps; steps -= 1; }
    x
}

#[inline(never)]
fn run_round() {
    std::thread::scope(|scope| {
        scope.spawn(|| black_box(long_work(3, black_box(14_000_000))));
        scope.spawn(|| black_box(short_work(5, black_box(7_000_000))));
    });
}

fn main() {
    let seconds = std::env::args()
        .nth(1)
        .and_then(|it| it.parse().ok())
        .unwrap_or(1.0);
    let start = Instant::now();
    while start.elapsed().as_secs_f64() < seconds {
        run_round();
    }
}
