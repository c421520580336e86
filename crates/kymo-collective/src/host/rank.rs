//! One rank's process.

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getppid, set_parent_process_death_signal};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::{Deserialize, Serialize};

use super::board::Board;
use super::link::{Link, TimedOut};
use super::memory::Buffers;
use super::{receive, send};
use crate::schedule::{Step, steps};
use crate::{GUARD_BYTES, Measurement, Operation, Room, Trial, pattern};

/// How long a rank with a CPU of its own waits without a nap, which would add to the time.
const SPIN: Duration = Duration::from_millis(200);
/// Checks show a sign of life after this many bytes.
const CHECK_PIECE: usize = 16 << 20;

#[derive(Serialize, Deserialize)]
pub enum Order {
    Prepare,
    /// With a new stamp.
    SelfTest(u64),
    Measure(Operation, Trial),
    Leave,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// The stamp of this rank did not come.
    Missed(u32),
    Measured(Measurement),
    TimedOut,
}

pub fn run(
    (rank, parent): (u32, Pid),
    socket: &UnixStream,
    (room, file): (Room, &File),
    board: &Board,
    timeout: Duration,
) -> ! {
    let serve = || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        let name = format!("rank {rank}");
        rustix::thread::set_name(&std::ffi::CString::new(name.clone())?)?;
        let _region = kymo_api::region(&name);
        let mut link = Link::new(rank, Buffers::map(room, file)?, board, timeout);
        link.spin = if take_cpu(rank, room.ranks) {
            SPIN
        } else {
            Duration::ZERO
        };
        let mut it = Rank { link, checks: 0 };
        while getppid() == Some(parent) {
            let order = receive(socket)?;
            send(socket, &it.obey(&order).unwrap_or(Reply::TimedOut))?;
            if let Order::Leave = order {
                break;
            }
        }
        // Its end must not look like a failure, while others have yet to reply.
        let _ = receive::<Order>(socket);
        std::io::Result::Ok(())
    };
    let result = catch_unwind(AssertUnwindSafe(serve));
    if let Ok(Err(error)) = &result {
        eprintln!("kymo: rank {rank}: {error}");
    }
    // SAFETY: nothing of the parent's, such as its buffered output, may be finished here.
    unsafe { libc::_exit(i32::from(!matches!(result, Ok(Ok(()))))) }
}

/// Says whether every rank can have one.
fn take_cpu(rank: u32, ranks: u32) -> bool {
    let allowed = sched_getaffinity(None)
        .ok()
        .filter(|it| it.count() >= ranks);
    let cpu = allowed.and_then(|all| {
        (0..CpuSet::MAX_CPU)
            .filter(|it| all.is_set(*it))
            .nth(rank as usize)
    });
    cpu.is_some_and(|cpu| {
        let mut own = CpuSet::new();
        own.set(cpu);
        sched_setaffinity(None, &own).is_ok()
    })
}

struct Rank<'a> {
    link: Link<'a>,
    /// How many there have been. Each has other data.
    checks: u64,
}

impl Rank<'_> {
    fn ranks(&self) -> u32 {
        self.link.buffers.room.ranks
    }

    fn obey(&mut self, order: &Order) -> Result<Reply, TimedOut> {
        match *order {
            Order::Prepare => {
                // A page lies near the CPU that touches it first.
                let touch = |link: &Link, rank| link.buffers.touch(rank, || link.beat());
                touch(&self.link, self.link.rank);
                self.link.barrier()?;
                (0..self.ranks())
                    .filter(|it| *it != self.link.rank)
                    .for_each(|it| touch(&self.link, it));
                Ok(Reply::Done)
            }
            Order::SelfTest(stamp) => self.self_test(stamp),
            Order::Measure(operation, trial) => self.measure(operation, trial).map(Reply::Measured),
            Order::Leave => Ok(Reply::Done),
        }
    }

    fn self_test(&mut self, stamp: u64) -> Result<Reply, TimedOut> {
        let (rank, ranks) = (self.link.rank, 0..self.ranks());
        let slot = |link: &Link, from: u32, to| {
            link.buffers
                .output(to, 8 * u64::from(from), 8)
                .cast::<u64>()
        };
        // SAFETY: each slot is mapped and aligned, and has one writer before the barrier and one reader after.
        unsafe {
            ranks
                .clone()
                .for_each(|peer| slot(&self.link, rank, peer).write_volatile(stamp));
            self.link.barrier()?;
            let missed = ranks
                .into_iter()
                .find(|peer| slot(&self.link, *peer, rank).read_volatile() != stamp);
            Ok(missed.map_or(Reply::Done, Reply::Missed))
        }
    }

    fn measure(&mut self, operation: Operation, trial: Trial) -> Result<Measurement, TimedOut> {
        let (steps, bytes) = (
            steps(operation, self.link.rank, self.ranks()),
            operation.output_bytes(self.ranks()),
        );
        let name = operation.name(self.ranks());
        let places = self.link.buffers.room.places(&operation);
        let repeat = |link: &mut Link, count| {
            link.barrier()?;
            let start = Instant::now();
            for place in (0..places).cycle().take(count as usize) {
                let _region = kymo_api::region(&name);
                link.run(&steps, [place * operation.bytes, place * bytes])?;
                if trial.is_blocking {
                    link.barrier()?;
                }
            }
            link.barrier().map(|()| start.elapsed())
        };
        repeat(&mut self.link, trial.warm_ups)?;
        let seconds = repeat(&mut self.link, trial.repeats)?.as_secs_f64() / trial.repeats as f64;
        let checks = (0..trial.checks).map(|_| self.check(operation, &steps, trial.element_bytes));
        Ok(Measurement {
            seconds,
            wrong_elements: checks.sum::<Result<_, _>>()?,
            on_device: None,
        })
    }

    /// Runs the steps on new data, and counts the wrong elements and the stray bytes after them.
    fn check(
        &mut self,
        operation: Operation,
        steps: &[Step],
        element_bytes: u64,
    ) -> Result<u64, TimedOut> {
        let _region = kymo_api::region("check");
        self.checks += 1;
        let (rank, part, checks) = (self.link.rank, operation.bytes, self.checks);
        let owners = operation.owners(self.ranks());
        let output = |link: &Link, owner: u32, bytes| {
            link.buffers
                .output(rank, u64::from(owner - owners.start) * part, bytes)
        };
        let seed = |owner: u32, piece: usize| checks << 40 | u64::from(owner) << 30 | piece as u64;
        let pieces =
            |link: &Link, start: *mut u8, bytes: u64, work: &mut dyn FnMut(usize, &mut [u8])| {
                // SAFETY: it is mapped and this rank's own, and no other writes to it outside an operation.
                let all = unsafe { std::slice::from_raw_parts_mut(start, bytes as usize) };
                all.chunks_mut(CHECK_PIECE)
                    .enumerate()
                    .for_each(|(index, it)| {
                        work(index, it);
                        link.beat();
                    });
            };

        let (link, whole) = (&mut self.link, part * owners.len() as u64 + GUARD_BYTES);
        pieces(
            link,
            output(link, owners.start, whole),
            whole,
            &mut |_, it| it.fill(0),
        );
        if owners.contains(&rank) {
            let input = if operation.is_in_place {
                output(link, rank, part)
            } else {
                link.buffers.input(rank, 0, part)
            };
            pieces(link, input, part, &mut |index, it| {
                pattern::fill(it, seed(rank, index))
            });
        }
        // No barrier surrounds it, as an operation must not need one.
        link.run(steps, [0, 0])?;
        let mut wrong = 0;
        for owner in owners.clone() {
            pieces(link, output(link, owner, part), part, &mut |index, it| {
                wrong += pattern::count_wrong(it, seed(owner, index), element_bytes as usize);
            });
        }
        pieces(
            link,
            output(link, owners.end, GUARD_BYTES),
            GUARD_BYTES,
            &mut |_, it| {
                wrong += it.iter().filter(|it| **it != 0).count() as u64;
            },
        );
        Ok(wrong)
    }
}
