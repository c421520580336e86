//! Two closures of one function, with equal work.

use std::hint::black_box;

#[inline(never)]
fn repeat(work: impl Fn(u64) -> u64) {
    black_box(work(black_box(40_000_000)));
}

fn main() {
    repeat(|steps| (0..steps).fold(1, |x: u64, step| black_box(x.wrapping_mul(3) ^ step)));
    repeat(|steps| (0..steps).fold(1, |x: u64, step| black_box(x.wrapping_mul(5) ^ step)));
}
