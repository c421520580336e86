//! [`Worker`]: a thread that answers slow requests, such as searches in debug information.
//!
//! The thread that stores a recording must never wait, or the profiled program's buffers fill up. So
//! it hands such work to a worker, and picks up the answers later.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

/// The body of a worker's thread. It must return once its requests have ended.
type Serve<Request, Answer> = fn(&Receiver<Request>, &Sender<Answer>);

/// The handle on a thread that starts at the first request. If it cannot start, no answers come.
pub struct Worker<Request, Answer> {
    thread_name: &'static str,
    serve: Serve<Request, Answer>,
    channels: Option<Channels<Request, Answer>>,
}

struct Channels<Request, Answer> {
    requests: Sender<Request>,
    answers: Receiver<Answer>,
}

/// Says that a worker still had requests to answer when its time was up.
#[derive(Debug, PartialEq)]
pub struct TimedOut;

impl<Request: Send + 'static, Answer: Send + 'static> Worker<Request, Answer> {
    /// A worker whose thread will run `serve`.
    pub fn new(thread_name: &'static str, serve: Serve<Request, Answer>) -> Self {
        Self {
            thread_name,
            serve,
            channels: None,
        }
    }

    /// Queues a request, without waiting.
    pub fn request(&mut self, request: Request) {
        let channels = self.channels.get_or_insert_with(|| {
            let (requests, inbox) = mpsc::channel();
            let (outbox, answers) = mpsc::channel();
            let serve = self.serve;
            let builder = std::thread::Builder::new().name(self.thread_name.into());
            let _ = builder.spawn(move || serve(&inbox, &outbox));
            Channels { requests, answers }
        });
        let _ = channels.requests.send(request);
    }

    /// Takes the answers that have come so far.
    pub fn answers(&self) -> impl Iterator<Item = Answer> {
        self.channels
            .iter()
            .flat_map(|channels| channels.answers.try_iter())
    }

    /// Waits up to `timeout` for the remaining answers, and gives each to `take`.
    pub fn finish(
        &mut self,
        timeout: Duration,
        mut take: impl FnMut(Answer),
    ) -> Result<(), TimedOut> {
        let Some(Channels { requests, answers }) = self.channels.take() else {
            return Ok(());
        };
        drop(requests);
        let deadline = Instant::now() + timeout;
        loop {
            match answers.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(answer) => take(answer),
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                Err(RecvTimeoutError::Timeout) => return Err(TimedOut),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finishing_waits_for_every_answer() {
        let mut worker = Worker::<u32, u32>::new("test", |inbox, outbox| {
            inbox
                .iter()
                .for_each(|number| outbox.send(2 * number).unwrap());
        });
        (1..=3).for_each(|number| worker.request(number));
        let mut answers = Vec::new();
        let result = worker.finish(Duration::from_secs(600), |answer| answers.push(answer));
        assert_eq!((result, answers), (Ok(()), vec![2, 4, 6]));
    }

    #[test]
    fn a_stuck_worker_is_left_behind() {
        let mut worker = Worker::<Receiver<()>, ()>::new("test", |inbox, _| {
            inbox.iter().for_each(|release| _ = release.recv());
        });
        let (_hold, release) = mpsc::channel();
        worker.request(release);
        assert_eq!(worker.finish(Duration::ZERO, |()| ()), Err(TimedOut));
    }
}
