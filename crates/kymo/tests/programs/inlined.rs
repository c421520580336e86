//! The hot line is in a function that is inlined.

#[inline(always)]
fn inner(value: u64) -> u64 {
    (value ^ value << 13) % 1_000_000_007 // hot
}

#[inline(never)]
fn outer(mut value: u64) -> u64 {
    for _ in 0..30_000_000 {
        value = inner(value);
    }
    value
}

fn main() {
    println!("{}", outer(std::env::args().count() as u64));
}
