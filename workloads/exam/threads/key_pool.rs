//! Two workers take passwords from one channel, and derive a key from each.
//!
//! Fault: `while let` keeps the receiver's guard alive through the loop's body, so only one worker
//! derives at a time. With `repaired`, the guard is dropped as soon as the job is taken.

use std::sync::Mutex;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

const PASSWORDS: u64 = 1200;
const ROUNDS: u64 = 1_000_000;

#[inline(never)]
fn derive_key(password: u64) -> u64 {
    let mut key = password;
    for round in 0..ROUNDS {
        key = (key ^ round).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        key ^= key >> 29;
    }
    key
}

fn work(jobs: &Mutex<Receiver<u64>>, keys: &Sender<u64>) {
    while let Ok(password) = jobs.lock().unwrap().recv() {
        keys.send(derive_key(password)).unwrap();
    }
}

fn work_repaired(jobs: &Mutex<Receiver<u64>>, keys: &Sender<u64>) {
    loop {
        let job = jobs.lock().unwrap().recv();
        let Ok(password) = job else { return };
        keys.send(derive_key(password)).unwrap();
    }
}

fn main() {
    let repaired = std::env::args().len() > 1;
    let worker = if repaired { work_repaired } else { work };
    let (job_sender, jobs) = channel();
    let (key_sender, keys) = channel();
    for password in 0..PASSWORDS {
        job_sender.send(password).unwrap();
    }
    drop(job_sender);
    let jobs = &Mutex::new(jobs);
    thread::scope(|scope| {
        for sender in [key_sender.clone(), key_sender] {
            scope.spawn(move || worker(jobs, &sender));
        }
        println!("{:x}", keys.iter().fold(0, |sum, key| sum ^ key));
    });
}
