//! Healthy: one thread applies an equaliser to blocks of sound, and passes them through a bounded
//! channel to a second thread, which applies another. The two stages cost the same.

use std::sync::mpsc::sync_channel;
use std::thread;

const BLOCKS: usize = 2000;
const BLOCK_LENGTH: usize = 4096;
const BANDS: usize = 100;

#[inline(never)]
fn equalise(block: &mut [f64], smoothing: f64) {
    for _ in 0..BANDS {
        let mut level = 0.0;
        for sample in block.iter_mut() {
            level += smoothing * (*sample - level);
            *sample = level;
        }
    }
}

fn main() {
    let (sender, receiver) = sync_channel(64);
    let first_stage = thread::spawn(move || {
        for number in 0..BLOCKS {
            let sawtooth = (0..BLOCK_LENGTH).map(|time| (1 + (number + time) % 100) as f64);
            let mut block: Vec<f64> = sawtooth.collect();
            equalise(&mut block, 0.9);
            sender.send(block).unwrap();
        }
    });
    let mut loudness = 0.0;
    for mut block in receiver {
        equalise(&mut block, 0.8);
        loudness += block[BLOCK_LENGTH - 1];
    }
    first_stage.join().unwrap();
    println!("loudness {loudness:.1}");
}
