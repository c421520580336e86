//! The life of one rank process of the host transport. After the fork, it takes a CPU and obeys the
//! parent's orders: to prepare its buffers, to test its connections, and to time and check
//! operations.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getppid, set_parent_process_death_signal};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::group::{GUARD_BYTES, GroupSize};
use crate::host::board::Board;
use crate::host::buffers::{Buffers, STAMP_BYTES};
use crate::host::executor::{Executor, TimedOut, Waiting};
use crate::host::pattern;
use crate::host::protocol::{Order, Reply, receive, send};
use crate::operation::{BufferOffsets, Operation};
use crate::schedule::{Origin, Step, steps};
use crate::trial::{Measurement, Trial};

/// How long a rank with a CPU of its own waits without a nap, which would add to the time.
const SPIN_ON_OWN_CPU: Duration = Duration::from_millis(200);
/// Checks give a heartbeat after this many bytes.
const CHECK_PIECE_BYTES: usize = 16 << 20;

/// What a newly forked rank process is given.
pub struct RankProcess<'a> {
    pub rank: u32,
    pub parent: Pid,
    /// The connection to the parent.
    pub socket: &'a UnixStream,
    pub size: GroupSize,
    /// The file that holds all ranks' buffers.
    pub buffer_file: &'a File,
    pub board: &'a Board,
    pub timeout: Duration,
}

impl RankProcess<'_> {
    /// Obeys orders until the last, and then ends the process.
    pub fn run(&self) -> ! {
        // A panic must not unwind into this process's copy of the parent's frames.
        let status = match catch_unwind(AssertUnwindSafe(|| self.serve())) {
            Ok(Ok(())) => 0,
            Ok(Err(error)) => {
                eprintln!("kymo: rank {}: {error}", self.rank);
                1
            }
            Err(_) => 1,
        };
        // SAFETY: `_exit` is always sound. It finishes nothing of the parent's, such as its output.
        unsafe { libc::_exit(status) }
    }

    fn serve(&self) -> io::Result<()> {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        let name = format!("rank {}", self.rank);
        rustix::thread::set_name(&CString::new(name.clone())?)?;
        let _region = kymo_api::region(&name);

        let buffers = Buffers::map(self.size, self.buffer_file)?;
        let has_own_cpu = bind_to_own_cpu(self.rank, self.size.ranks);
        let spin = if has_own_cpu {
            SPIN_ON_OWN_CPU
        } else {
            Duration::ZERO
        };
        let waiting = Waiting {
            spin,
            timeout: self.timeout,
        };
        let mut rank = Rank {
            executor: Executor::new(self.rank, buffers, self.board, waiting),
            checks_done: 0,
        };

        // The parent may have died before its death was set to signal this process.
        while getppid() == Some(self.parent) {
            let order = receive(self.socket)?;
            send(self.socket, &rank.obey(&order).unwrap_or(Reply::TimedOut))?;
            if let Order::Leave = order {
                break;
            }
        }
        // Wait for the socket to close. An earlier end would look like a failure, while other ranks
        // have yet to reply.
        let _ = receive::<Order>(self.socket);
        Ok(())
    }
}

/// Binds the process to the `rank`th allowed CPU if every rank can have one, and says whether it
/// did.
fn bind_to_own_cpu(rank: u32, ranks: u32) -> bool {
    let Ok(allowed) = sched_getaffinity(None) else {
        return false;
    };
    let cpus: Vec<usize> = (0..CpuSet::MAX_CPU)
        .filter(|cpu| allowed.is_set(*cpu))
        .collect();
    if cpus.len() < ranks as usize {
        return false;
    }
    let mut own = CpuSet::new();
    own.set(cpus[rank as usize]);
    sched_setaffinity(None, &own).is_ok()
}

/// A rank that is ready for orders.
struct Rank<'a> {
    executor: Executor<'a>,
    /// Part of the seed of each check, so that no check passes on the data of an earlier one.
    checks_done: u64,
}

impl Rank<'_> {
    fn ranks(&self) -> u32 {
        self.executor.buffers.size.ranks
    }

    fn obey(&mut self, order: &Order) -> Result<Reply, TimedOut> {
        match *order {
            Order::Prepare => self.prepare().map(|()| Reply::Done),
            Order::SelfTest { stamp } => self.self_test(stamp),
            Order::Measure(operation, trial) => self.measure(operation, trial).map(Reply::Measured),
            Order::Leave => Ok(Reply::Done),
        }
    }

    fn prepare(&mut self) -> Result<(), TimedOut> {
        let executor = &mut self.executor;
        // A page lies near the CPU that touches it first, so each rank starts with its own.
        executor
            .buffers
            .touch(executor.rank, || executor.heartbeat());
        executor.barrier()?;
        for peer in executor.other_ranks() {
            executor.buffers.touch(peer, || executor.heartbeat());
        }
        Ok(())
    }

    /// Where the rank `from` writes its stamp, in the output buffer of the rank `to`.
    fn stamp_slot(&self, from: u32, to: u32) -> *mut u64 {
        self.executor
            .buffers
            .output(to, STAMP_BYTES * u64::from(from), STAMP_BYTES)
            .cast()
    }

    fn self_test(&mut self, stamp: u64) -> Result<Reply, TimedOut> {
        let rank = self.executor.rank;
        for peer in 0..self.ranks() {
            // SAFETY: the slot is mapped and aligned, and before the barrier only this rank uses
            // it.
            unsafe { self.stamp_slot(rank, peer).write_volatile(stamp) };
        }
        self.executor.barrier()?;
        for peer in 0..self.ranks() {
            // SAFETY: the slot is mapped and aligned, and after the barrier only this rank uses it.
            if unsafe { self.stamp_slot(peer, rank).read_volatile() } != stamp {
                return Ok(Reply::MissedStamp { from: peer });
            }
        }
        Ok(Reply::Done)
    }

    fn measure(&mut self, operation: Operation, trial: Trial) -> Result<Measurement, TimedOut> {
        let steps = steps(operation, self.executor.rank, self.ranks());
        self.time(operation, &steps, trial.warm_ups, trial.is_blocking)?;
        let elapsed = self.time(operation, &steps, trial.repeats, trial.is_blocking)?;
        let mut wrong_elements = 0;
        for _ in 0..trial.checks {
            wrong_elements += self.check(operation, &steps, trial.element_bytes)?;
        }
        Ok(Measurement {
            seconds: elapsed.as_secs_f64() / trial.repeats as f64,
            wrong_elements,
            on_device: None,
        })
    }

    /// Times `count` operations, from one barrier to another.
    fn time(
        &mut self,
        operation: Operation,
        steps: &[Step],
        count: u64,
        is_blocking: bool,
    ) -> Result<Duration, TimedOut> {
        let ranks = self.ranks();
        let name = operation.region_name(ranks);
        let slots = self.executor.buffers.size.slots(&operation);
        self.executor.barrier()?;
        let start = Instant::now();
        for slot in (0..slots).cycle().take(count as usize) {
            let _region = kymo_api::region(&name);
            self.executor.run(steps, operation.offsets(slot, ranks))?;
            if is_blocking {
                self.executor.barrier()?;
            }
        }
        self.executor.barrier()?;
        Ok(start.elapsed())
    }

    /// Runs the steps on new data, and counts the wrong elements and the stray bytes after them.
    fn check(
        &mut self,
        operation: Operation,
        steps: &[Step],
        element_bytes: u64,
    ) -> Result<u64, TimedOut> {
        let _region = kymo_api::region("check");
        self.checks_done += 1;
        let rank = self.executor.rank;
        let contributors = operation.contributors(self.ranks());
        let place_of =
            |contributor: u32| u64::from(contributor - contributors.start) * operation.bytes;
        let result_bytes = operation.output_bytes(self.ranks());

        self.for_each_piece(Origin::Output(0), result_bytes + GUARD_BYTES, |_, piece| {
            piece.fill(0)
        });
        if contributors.contains(&rank) {
            let input = if operation.is_in_place {
                Origin::Output(place_of(rank))
            } else {
                Origin::Input(0)
            };
            self.for_each_piece(input, operation.bytes, |index, piece| {
                pattern::fill(piece, self.seed(rank, index));
            });
        }

        // No barrier surrounds the operation, as it must not need one.
        self.executor.run(steps, BufferOffsets::default())?;

        let mut wrong = 0;
        for contributor in contributors.clone() {
            self.for_each_piece(
                Origin::Output(place_of(contributor)),
                operation.bytes,
                |index, piece| {
                    wrong += pattern::count_wrong(
                        piece,
                        self.seed(contributor, index),
                        element_bytes as usize,
                    );
                },
            );
        }
        self.for_each_piece(Origin::Output(result_bytes), GUARD_BYTES, |_, guard| {
            wrong += guard.iter().filter(|byte| **byte != 0).count() as u64;
        });
        Ok(wrong)
    }

    /// A seed that differs for each check, contributing rank and piece.
    fn seed(&self, contributor: u32, piece: usize) -> u64 {
        (self.checks_done << 40) | (u64::from(contributor) << 30) | piece as u64
    }

    /// Gives `work` the numbered pieces of some of this rank's own bytes, with a heartbeat after
    /// each. Call it only between operations.
    fn for_each_piece(&self, start: Origin, bytes: u64, mut work: impl FnMut(usize, &mut [u8])) {
        let address = self
            .executor
            .own_address(start, BufferOffsets::default(), bytes);
        // SAFETY: the bytes are mapped, and no other rank writes to them outside an operation.
        let all = unsafe { std::slice::from_raw_parts_mut(address, bytes as usize) };
        for (index, piece) in all.chunks_mut(CHECK_PIECE_BYTES).enumerate() {
            work(index, piece);
            self.executor.heartbeat();
        }
    }
}
