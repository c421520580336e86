//! Splits work on a binary's functions among a few threads, as the program waits for its plan.

use std::ops::Range;
use std::thread;

/// The profiled program has a use for the machine's other CPUs.
const MAX_THREADS: usize = 4;
/// Fewer items than this are not worth starting a thread.
const MIN_ITEMS_PER_THREAD: usize = 4096;

/// Runs `work` on consecutive chunks of `0..count`, and returns the results in order. There is
/// always at least one chunk.
pub fn map_chunks<T: Send>(count: usize, work: impl Fn(Range<usize>) -> T + Sync) -> Vec<T> {
    let threads = thread_count(count);
    let run_chunk = |index: usize| work(count * index / threads..count * (index + 1) / threads);
    thread::scope(|scope| {
        let spawn = |index| thread::Builder::new().spawn_scoped(scope, move || run_chunk(index));
        let helpers: Vec<_> = (1..threads).map(spawn).collect();
        let mut results = vec![run_chunk(0)];
        for helper in helpers {
            results.push(match helper {
                Ok(thread) => thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                // The thread could not be started, as under a limit on processes.
                Err(_) => run_chunk(results.len()),
            });
        }
        results
    })
}

fn thread_count(items: usize) -> usize {
    let worthwhile = items / MIN_ITEMS_PER_THREAD;
    if worthwhile < 2 {
        return 1;
    }
    let cpus = thread::available_parallelism().map_or(1, usize::from);
    cpus.min(MAX_THREADS).min(worthwhile)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_chunks_cover_every_item_once_and_in_order() {
        for count in [0, 1, 8191, 8193, 20_001] {
            let items = super::map_chunks(count, Vec::from_iter).concat();
            assert_eq!(items, Vec::from_iter(0..count));
        }
    }
}
