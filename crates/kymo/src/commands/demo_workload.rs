//! The program that `kymo demo` profiles: four threads draw strips of the Mandelbrot set, whose
//! middle takes longest, and then one thread goes over the result.
//!
//! The report shows these functions by name, so they are never inlined.

use std::hint::black_box;
use std::thread;

const WIDTH: usize = 600;
const HEIGHT: usize = 400;
const THREADS: usize = 4;
/// A point that has not escaped after this many steps counts as inside the set.
const MAX_STEPS: u32 = 1000;

pub fn execute() -> anyhow::Result<()> {
    let mut picture = vec![[0; WIDTH]; HEIGHT];
    draw_picture(&mut picture)?;
    black_box(sharpen(&picture));
    Ok(())
}

#[inline(never)]
fn draw_picture(picture: &mut [[u32; WIDTH]]) -> std::io::Result<()> {
    thread::scope(|scope| {
        for (index, strip) in picture.chunks_mut(HEIGHT / THREADS).enumerate() {
            let builder = thread::Builder::new().name(format!("strip-{index}"));
            builder.spawn_scoped(scope, move || draw_strip(index * strip.len(), strip))?;
        }
        Ok(())
    })
}

#[inline(never)]
fn draw_strip(top: usize, strip: &mut [[u32; WIDTH]]) {
    for (y, row) in (top..).zip(strip) {
        draw_row(y, row);
    }
}

#[inline(never)]
fn draw_row(y: usize, row: &mut [u32; WIDTH]) {
    // The picture shows the plane from -2 - i to 1 + i.
    let scale = 3.0 / WIDTH as f64;
    for (x, pixel) in row.iter_mut().enumerate() {
        *pixel = escape_time(x as f64 * scale - 2.0, y as f64 * scale - 1.0);
    }
}

/// Counts the steps of z -> z² + c until |z| exceeds 2, where c is `real` + i `imaginary`.
#[inline(never)]
fn escape_time(real: f64, imaginary: f64) -> u32 {
    let mut x = 0.0;
    let mut y = 0.0;
    let mut steps = 0;
    while x * x + y * y <= 4.0 && steps < MAX_STEPS {
        let next_x = x * x - y * y + real;
        y = 2.0 * x * y + imaginary;
        x = next_x;
        steps += 1;
    }
    steps
}

/// Adds up the contrast between neighbouring pixels, as some serial work after the parallel part.
#[inline(never)]
fn sharpen(picture: &[[u32; WIDTH]]) -> f64 {
    picture
        .as_flattened()
        .windows(2)
        .map(|pair| f64::from(pair[0].abs_diff(pair[1])).sqrt())
        .sum()
}
