//! The program that `kymo demo` profiles: four threads with unequal shares of a picture.

use std::hint::black_box;
use std::thread;

const WIDTH: usize = 600;
const HEIGHT: usize = 400;
const THREADS: usize = 4;
const MAX_STEPS: u32 = 1000;

pub fn work() -> anyhow::Result<()> {
    let mut picture = vec![[0; WIDTH]; HEIGHT];
    draw_picture(&mut picture)?;
    black_box(sharpen(&picture));
    Ok(())
}

#[inline(never)]
fn draw_picture(picture: &mut [[u32; WIDTH]]) -> std::io::Result<()> {
    thread::scope(|scope| {
        picture
            .chunks_mut(HEIGHT / THREADS)
            .enumerate()
            .try_for_each(|(index, strip)| {
                let builder = thread::Builder::new().name(format!("strip-{index}"));
                builder
                    .spawn_scoped(scope, move || draw_strip(index * strip.len(), strip))
                    .map(drop)
            })
    })
}

#[inline(never)]
fn draw_strip(top: usize, strip: &mut [[u32; WIDTH]]) {
    (top..).zip(strip).for_each(|(y, row)| draw_row(y, row));
}

#[inline(never)]
fn draw_row(y: usize, row: &mut [u32; WIDTH]) {
    let scale = 3.0 / WIDTH as f64;
    for (x, pixel) in row.iter_mut().enumerate() {
        *pixel = escape_time(x as f64 * scale - 2.0, y as f64 * scale - 1.0);
    }
}

#[inline(never)]
fn escape_time(real: f64, imaginary: f64) -> u32 {
    let (mut x, mut y, mut steps) = (0.0, 0.0, 0);
    while x * x + y * y <= 4.0 && steps < MAX_STEPS {
        (x, y, steps) = (x * x - y * y + real, 2.0 * x * y + imaginary, steps + 1);
    }
    steps
}

#[inline(never)]
fn sharpen(picture: &[[u32; WIDTH]]) -> f64 {
    picture
        .as_flattened()
        .windows(2)
        .map(|pair| f64::from(pair[0].abs_diff(pair[1])).sqrt())
        .sum()
}
