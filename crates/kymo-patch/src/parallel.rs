//! Shares work among a few threads.

use std::ops::Range;

const MAX_THREADS: usize = 4;
/// Less work than this is not worth a thread.
const LEAST_SHARE: usize = 4096;

/// The results of `work` on consecutive shares of `0..count`, in order.
pub fn shares<T: Send>(count: usize, work: impl Fn(Range<usize>) -> T + Sync) -> Vec<T> {
    let threads = match count / LEAST_SHARE {
        ..2 => 1,
        most => std::thread::available_parallelism()
            .map_or(1, usize::from)
            .min(MAX_THREADS)
            .min(most),
    };
    let share = |index: usize| work(count * index / threads..count * (index + 1) / threads);
    std::thread::scope(|scope| {
        let start = |index| std::thread::Builder::new().spawn_scoped(scope, move || share(index));
        let others: Vec<_> = (1..threads).map(|index| (index, start(index))).collect();
        let first = share(0);
        let rest = others.into_iter().map(|(index, thread)| match thread {
            Ok(thread) => thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => share(index),
        });
        [first].into_iter().chain(rest).collect()
    })
}
