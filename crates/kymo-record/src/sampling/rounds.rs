//! The sampler's loop: every few milliseconds, take the records and look at blocked threads.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use kymo_symbols::Registers;
use rustix::event::{Timespec, epoll};

use super::naming::Naming;
use super::observer::Observer;
use super::polling::{self, Polling};
use super::{Hint, Plan, ThreadChoice};
use crate::news::{Mailbox, News};
use crate::perf::{Record, RecordKind, Session};
use crate::proc::{self, Task};
use crate::{arch, clock};

const ROUND: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };
const PROGRESS_NS: u64 = 100_000_000;

/// What ends a pause early.
pub fn alarms(bell: &OwnedFd, session: Option<&Session>) -> io::Result<OwnedFd> {
    let alarms = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    for source in session.iter().flat_map(|it| it.descriptors()).chain([bell.as_fd()]) {
        // By edge, as the event of a thread that has ended stays ready.
        let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
        epoll::add(&alarms, source, epoll::EventData::new_u64(0), flags)?;
    }
    Ok(alarms)
}

pub struct Rounds {
    session: Option<Session>,
    follower: Follower,
    hints: Receiver<(u64, Hint)>,
    /// Those that are not due yet.
    waiting: VecDeque<(u64, Hint)>,
}

struct Follower {
    observer: Observer,
    /// Present if there is no session to sample with.
    polling: Option<Polling>,
}

impl Rounds {
    pub fn new(
        plan: Plan,
        choice: Option<ThreadChoice>,
        (pid, agent): (u32, Option<PathBuf>),
        hints: Receiver<(u64, Hint)>,
    ) -> Self {
        let observer = Observer::new(&plan, choice, agent);
        let Plan { session, joined, .. } = plan;
        let mut polling = (session.is_none() && observer.is_sampling).then(Polling::default);
        polling.iter_mut().for_each(|polling| polling.watch(pid));
        let follower = Follower { observer, polling };
        let mut rounds = Self { session, follower, hints, waiting: VecDeque::new() };
        if !joined.is_empty() {
            rounds.catch_up(pid, joined);
        }
        rounds
    }

    /// Takes on the threads of a running process, also those that began while others were joined.
    fn catch_up(&mut self, pid: u32, mut joined: Vec<Task>) {
        while !joined.is_empty() {
            for task in joined.drain(..) {
                let (state, now) = (polling::look_at(task).map(|it| it.0), clock::now());
                self.follower.observer.adopt(task, now);
                self.follower.observer.switch(task.tid, state, now);
            }
            // A thread shows in `/proc` just before the record that says it inherited our events.
            let listed = proc::tasks(pid);
            std::thread::sleep(Duration::from_millis(2));
            self.drain(clock::now());
            let Some(session) = &mut self.session else { return };
            let unknown = listed.into_iter().filter(|task| !self.follower.observer.knows(*task));
            joined.extend(unknown.filter(|task| session.join(task.tid).is_ok()));
        }
    }

    fn drain(&mut self, until: u64) {
        let Self { session, follower, waiting, .. } = self;
        let mut hint_until = |time, follower: &mut Follower| {
            while let Some((time, hint)) = waiting.pop_front_if(|(due, _)| *due <= time) {
                follower.hint(time, hint);
            }
        };
        if let Some(session) = session {
            session.drain(until, |record| {
                hint_until(record.time, follower);
                follower.observer.take(record);
            });
        }
        hint_until(until, follower);
    }

    pub fn run(mut self, alarms: &OwnedFd, naming: Naming, mailbox: &Mailbox) {
        let (mut is_last, mut progress_due) = (false, 0);
        while !is_last {
            let mut now = clock::now();
            for (time, hint) in self.hints.try_iter() {
                match hint {
                    Hint::Stop => (is_last, now) = (true, clock::now()),
                    // When storage is behind, these would pile up.
                    Hint::TimerSample(..) if mailbox.is_full() => {
                        mailbox.post(&mut vec![News::LostSamples(1)])
                    }
                    hint => self.waiting.push_back((time, hint)),
                }
            }
            if is_last || !mailbox.is_full() {
                self.drain(now);
                let Follower { observer, polling, .. } = &mut self.follower;
                polling.iter_mut().for_each(|it| it.look(observer, now));
                observer.read_waits();
                if is_last || now >= progress_due {
                    observer.report_progress(now, is_last);
                    progress_due = now + PROGRESS_NS;
                }
                let paths = &mut observer.unwinder.paths;
                paths.news.push(News::Horizon(now));
                mailbox.post(&mut paths.news);
                naming.request(std::mem::take(&mut paths.unnamed));
            }
            if !is_last {
                let mut ready = [const { std::mem::MaybeUninit::uninit() }; 64];
                let _ = epoll::wait(alarms, &mut ready, Some(&ROUND));
            }
        }
        drop(self.session);
        gaps(&self.follower.observer).for_each(|gap| mailbox.gap(gap));
        naming.finish(mailbox);
    }
}

impl Follower {
    fn hint(&mut self, time: u64, hint: Hint) {
        match (hint, &mut self.polling) {
            (Hint::Trampolines(pid, code), _) => self.observer.add_trampolines(pid, *code),
            (Hint::Image { pid, is_fork }, Some(polling)) => {
                polling.watch(pid);
                let (task, parent) =
                    (Task::main(pid), proc::Stat::of(pid).and_then(|it| it.number(4)));
                let kind = match parent.filter(|_| is_fork) {
                    Some(parent) => RecordKind::Start { parent: Task::main(parent as u32) },
                    None => RecordKind::Name { name: task.name(), is_exec: true },
                };
                self.observer.take(Record { task, time, kind });
            }
            (Hint::TimerSample(task, payload), Some(polling)) => {
                polling.watch(task.pid);
                let kind = timer_sample(&payload);
                kind.into_iter().for_each(|kind| self.observer.take(Record { task, time, kind }));
            }
            _ => {}
        }
    }
}

fn timer_sample(payload: &[u8]) -> Option<RecordKind<'_>> {
    let (weight, rest) = payload.split_first_chunk()?;
    let (registers, stack) = rest.split_at_checked(8 * Registers::COUNT)?;
    let registers = arch::registers(registers, arch::SIGNAL_ORDER)?;
    Some(RecordKind::Sample {
        registers,
        stack,
        weight: u64::from_le_bytes(*weight),
        is_in_kernel: false,
    })
}

fn gaps(observer: &Observer) -> impl Iterator<Item = String> {
    let it = &observer.shortfalls;
    let gaps = [
        (it.throttles > 0).then(|| format!(
            "The kernel paused sampling {} times, as it took too long, so samples are missing. Lower the rate",
            it.throttles
        )),
        observer.unwinder.live.is_refused.then(|| {
            "Some waits have no stacks, and deep stacks are truncated: reading the program's memory is \
             refused. It needs ptrace permission; `kymo doctor` says more".into()
        }),
        (it.uncounted_threads > 0).then(|| format!(
            "{} thread(s) have no CPU counters: they ended at once, or there are too many open files (ulimit -Hn)",
            it.uncounted_threads
        )),
        it.is_choice_unmatched.then(|| {
            "--sample-threads matches no thread. `kymo report` lists their names, and numbers start at 0".into()
        }),
    ];
    gaps.into_iter().flatten()
}
