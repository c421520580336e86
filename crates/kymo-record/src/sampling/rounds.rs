//! The sampler's loop: every few milliseconds, take the records and look at blocked threads.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use kymo_symbols::Registers;
use rustix::event::{Timespec, epoll};

use super::naming::Naming;
use super::observer::Observer;
use super::polling::{self, Polling};
use super::unwinder::Taken;
use super::{Hint, Launch, Plan, ThreadChoice};
use crate::news::{Mailbox, News};
use crate::perf::{Record, RecordKind, Session};
use crate::proc::{self, Task};
use crate::{arch, clock};

const ROUND_NS: Range<u64> = 4_500_000..5_500_000;
const RESTING_ROUND: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
const PROGRESS_NS: u64 = 100_000_000;
/// While it rests, ended threads are looked for this often.
const SWEEP_NS: u64 = 2_000_000_000;

/// Even pauses could keep step with a loop of the program, and so always find the same Python frames.
fn uneven_pause(now: u64) -> Timespec {
    let scattered = now.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    let nanos = ROUND_NS.start + scattered % (ROUND_NS.end - ROUND_NS.start);
    Timespec { tv_sec: 0, tv_nsec: nanos as i64 }
}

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
    root: u32,
    follower: Follower,
    hints: Receiver<(u64, Hint)>,
    /// Those that are not due yet.
    waiting: VecDeque<(u64, Hint)>,
}

struct Follower {
    observer: Observer,
    /// Present if there is no session to sample with.
    polling: Option<Polling>,
    /// When to look for ended threads next, while the kernel's records are switched off.
    resting: Option<u64>,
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
        let follower = Follower { observer, polling, resting: None };
        let mut rounds = Self { session, root: pid, follower, hints, waiting: VecDeque::new() };
        if !joined.is_empty() {
            rounds.catch_up(pid, joined);
        }
        rounds
    }

    /// Takes on the threads of a running process, also those that began while others were joined.
    fn catch_up(&mut self, pid: u32, mut joined: Vec<Task>) {
        while !joined.is_empty() {
            for task in joined.drain(..) {
                self.follower.look_at(task);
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
            let (own, mut has_records) = (std::process::id(), false);
            session.drain(until, |record| {
                hint_until(record.time, follower);
                has_records = true;
                if record.task.pid != own {
                    follower.observer.take(record);
                }
            });
            if has_records && follower.resting.is_some() {
                session.switch(false);
            }
        }
        hint_until(until, follower);
    }

    fn rest(&mut self, is_resting: bool) {
        self.follower.resting = is_resting.then_some(0);
        let Some(session) = &self.session else { return };
        session.switch(!is_resting);
        let now = clock::now();
        self.drain(now);
        self.follower.observer.forget_states(now);
        self.follower.observer.is_polled = is_resting;
        if !is_resting {
            self.follower.observer.distrust(now);
            let mut pids = self.follower.observer.pids();
            pids.extend((!pids.contains(&self.root)).then_some(self.root));
            pids.into_iter().flat_map(proc::tasks).for_each(|task| self.follower.look_at(task));
            // A thread that was being created may have missed the first.
            self.session.iter().for_each(|session| session.switch(true));
        }
    }

    pub fn run(mut self, alarms: &OwnedFd, naming: Naming, mailbox: &Mailbox) {
        let (mut is_last, mut progress_due) = (false, 0);
        while !is_last {
            let (mut now, mut sync) = (clock::now(), None);
            while let Ok((time, hint)) = self.hints.try_recv() {
                match hint {
                    Hint::Stop => (is_last, now) = (true, clock::now()),
                    Hint::Sync(number) => (sync, now) = (Some(number), clock::now()),
                    Hint::Rest(is_resting) => self.rest(is_resting),
                    // When storage is behind, these would pile up.
                    Hint::TimerSample { .. } if mailbox.is_full() => {
                        mailbox.post(&mut vec![News::LostSamples(1)])
                    }
                    hint => self.waiting.push_back((time, hint)),
                }
            }
            if is_last || sync.is_some() || !mailbox.is_full() {
                self.drain(now);
                let Follower { observer, polling, resting } = &mut self.follower;
                polling.iter_mut().for_each(|it| it.look(observer, now));
                if resting.is_some_and(|due| due <= now) {
                    *resting = Some(now + SWEEP_NS);
                    observer.distrust(now);
                }
                observer.read_waits();
                if is_last || sync.is_some() || now >= progress_due {
                    observer.report_progress(now, is_last);
                    progress_due = now + PROGRESS_NS;
                }
                let paths = &mut observer.unwinder.paths;
                paths.news.push(News::Horizon(now));
                mailbox.post(&mut paths.news);
                naming.request(std::mem::take(&mut paths.unnamed), sync);
            }
            if !is_last {
                let pause = uneven_pause(now);
                let mut ready = [const { std::mem::MaybeUninit::uninit() }; 64];
                let _ = epoll::wait(
                    alarms,
                    &mut ready,
                    Some(if self.follower.resting.is_some() { &RESTING_ROUND } else { &pause }),
                );
            }
        }
        if self.session.take().is_some_and(|it| it.has_untold_losses()) {
            mailbox.gap("Some samples were lost without being counted, as a CPU's buffer was full when the program last ran there. Lower --frequency, or leave the recorder a free CPU".into());
        }
        gaps(&self.follower.observer).for_each(|gap| mailbox.gap(gap));
        naming.finish(mailbox);
    }
}

impl Follower {
    fn look_at(&mut self, task: Task) {
        if let Some((state, _)) = polling::look_at(task) {
            let now = clock::now();
            self.observer.rename(task, task.name(), now);
            self.observer.switch(task.tid, Some(state), now);
        }
    }

    /// Stands in for the kernel's record of a `fork` or an `exec`.
    fn start_image(&mut self, pid: u32, forked_from: Option<u32>, time: u64) {
        let task = Task::main(pid);
        let kind = match forked_from {
            Some(_) if self.observer.knows(task) => return,
            Some(parent) => RecordKind::Start { parent: Task::main(parent) },
            None => RecordKind::Name { name: task.name(), is_exec: true },
        };
        self.observer.take(Record { task, time, kind });
    }

    fn hint(&mut self, time: u64, hint: Hint) {
        match (hint, &mut self.polling) {
            (Hint::Trampolines(pid, code), _) => self.observer.add_trampolines(pid, *code),
            (Hint::Image { pid, forked_from }, Some(polling)) => {
                polling.watch(pid);
                self.start_image(pid, forked_from, time);
            }
            (Hint::Image { pid, forked_from }, None) if self.observer.is_polled => {
                self.start_image(pid, forked_from, time);
            }
            (Hint::Launch(Launch { task, key, state, frames, .. }), _) => {
                let taken = thread_state(&state).map(|(registers, stack)| Taken {
                    tid: task.tid,
                    time,
                    registers,
                    stack,
                    is_in_kernel: false,
                });
                self.observer.launch(task, key, taken, &frames);
            }
            (Hint::TimerSample { task, payload, .. }, Some(polling)) => {
                polling.watch(task.pid);
                let kind = timer_sample(&payload);
                kind.into_iter().for_each(|kind| self.observer.take(Record { task, time, kind }));
            }
            _ => {}
        }
    }
}

/// The registers and the stack that the agent has copied.
fn thread_state(bytes: &[u8]) -> Option<(Registers, &[u8])> {
    let (registers, stack) = bytes.split_at_checked(8 * Registers::COUNT)?;
    Some((arch::registers(registers, arch::SIGNAL_ORDER)?, stack))
}

fn timer_sample(payload: &[u8]) -> Option<RecordKind<'_>> {
    let (weight, rest) = payload.split_first_chunk()?;
    let (registers, stack) = thread_state(rest)?;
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
            "Some waits have no stacks, deep stacks are truncated, and any Python frames are missing: reading the program's memory is \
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
