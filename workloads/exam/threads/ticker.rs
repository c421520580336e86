//! Healthy: a worker searches for long Collatz sequences, while a ticker thread prints statistics
//! twenty times a second.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

const BATCHES: u64 = 2600;
const BATCH_SIZE: u64 = 4000;

fn sequence_length(mut value: u64) -> u32 {
    let mut length = 1;
    while value != 1 {
        value = match value % 2 {
            0 => value / 2,
            _ => 3 * value + 1,
        };
        length += 1;
    }
    length
}

fn search(longest_by_batch: &Mutex<Vec<u32>>) {
    for batch in 0..BATCHES {
        let starts = batch * BATCH_SIZE + 1..=(batch + 1) * BATCH_SIZE;
        let longest = starts.map(sequence_length).max().unwrap();
        longest_by_batch.lock().unwrap().push(longest);
    }
}

fn print_statistics(longest_by_batch: &Mutex<Vec<u32>>, stop: Receiver<()>) {
    while stop.recv_timeout(Duration::from_millis(50)) == Err(RecvTimeoutError::Timeout) {
        let mut lengths = longest_by_batch.lock().unwrap().clone();
        lengths.sort();
        let median = lengths.get(lengths.len() / 2);
        println!("{} batches, median {median:?}", lengths.len());
    }
}

fn main() {
    let results = Arc::new(Mutex::new(Vec::new()));
    let ticker_results = results.clone();
    let (stop_sender, stop) = mpsc::channel();
    let ticker = std::thread::spawn(move || print_statistics(&ticker_results, stop));
    let worker = std::thread::spawn(move || search(&results));
    worker.join().unwrap();
    drop(stop_sender);
    ticker.join().unwrap();
}
