//! One process image, from its start to its exit or `exec`.
//!
//! Entries and exits concern only their own thread, and are taken ring by ring. Messages and stack
//! switches can concern others, as fibers move, so those are taken in order of time across rings.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use kymo_store::{Ending, Lap, NameId, Nanos, ProcessId};
use rustc_hash::FxHashSet;

use crate::process::left_out;
use crate::rings::IdleImage;
use crate::rings::Shared;
use crate::rings::Sink;
use crate::rings::Threads;
use crate::rings::ordered::State;
use crate::rings::reader::Reader;
use crate::rings::reader::must_wait;
use crate::rings::shadow_stack::ShadowStack;
use crate::rings::trigger_search::Marked;
use crate::session::schedule::Trigger;
use crate::sources::functions::Account;
use crate::sources::gpu::decoding::Gpu;

pub struct Image {
    shared: Shared,
    readers: Vec<Reader>,
    state: State,
    marked: Marked,
    pub account: Account,
}

impl Image {
    pub fn new(
        shared: Shared,
        process: ProcessId,
        pid: u32,
        is_fork: bool,
        root: (NameId, u64),
    ) -> Self {
        let state = State::new(process, pid, is_fork, root);
        Self {
            shared,
            readers: Vec::new(),
            state,
            marked: Marked::default(),
            account: Account::default(),
        }
    }

    /// The image that an idle one becomes by joining. Its root region goes on.
    pub fn continuing(
        mut idle: IdleImage,
        shared: Shared,
        process: ProcessId,
        threads: &mut Threads,
        sink: &mut Sink,
    ) -> Self {
        idle.open_root(threads, sink);
        let mut image = Self::new(shared, process, idle.pid, idle.is_fork, idle.root);
        image.state.idle_main_stack = idle.main_stack;
        image
    }

    /// Takes what has been written, and says whether any ring had much.
    pub fn drain(&mut self, threads: &mut Threads, sink: &mut Sink) -> bool {
        self.shared.header().heartbeat.fetch_add(1, Relaxed);
        // Whatever led to a record from before this instant was committed before the heads are read.
        let horizon = kymo_abi::ticks();
        self.add_readers();
        let mut is_busy = false;
        for (index, reader) in self.readers.iter_mut().enumerate() {
            let ring = self.shared.ring(index);
            reader.head = ring.head();
            let unread = reader.head.wrapping_sub(reader.tail);
            if unread > ring.capacity() {
                reader.discard(ring, sink);
            }
            is_busy |= unread >= ring.capacity() / 16;
        }

        let mut waiting = BinaryHeap::new();
        for (index, reader) in self.readers.iter_mut().enumerate() {
            let stop =
                reader.take_calls(self.shared.ring(index), horizon, &mut self.state.mpi, sink);
            waiting.extend(stop.map(|ticks| Reverse((ticks, index))));
        }
        while let Some(Reverse((ticks, index))) = waiting.pop() {
            if must_wait(ticks > horizon, ticks) {
                continue;
            }
            let (reader, ring) = (&mut self.readers[index], self.shared.ring(index));
            self.state
                .take_ordered(reader, ring, sink.clock.time(ticks), threads, sink);
            waiting.extend(
                reader
                    .take_calls(ring, horizon, &mut self.state.mpi, sink)
                    .map(|it| Reverse((it, index))),
            );
        }
        for (index, reader) in self.readers.iter_mut().enumerate() {
            self.shared.ring(index).release(reader.tail);
            let laps = reader
                .owner
                .as_mut()
                .and_then(|(_, stack)| stack.regions.laps.as_mut());
            match (laps, &mut sink.budget) {
                (Some(laps), Some(budget)) => budget.charge(&mut self.account, index, laps),
                (laps, _) => laps.into_iter().for_each(Vec::clear),
            }
        }
        self.state
            .unwanted
            .drain(..)
            .for_each(|it| self.shared.header().switch_off(it));
        is_busy
    }

    /// As [`Reader::find_crossings`], and for markers too. Returns how many regions are then open.
    pub fn find_crossings(
        &mut self,
        (trigger, ids): (&Trigger, &[u32]),
        horizon: u64,
        found: &mut Vec<(u64, isize)>,
    ) -> usize {
        self.add_readers();
        let (mut inside, mut messages) = (0, Vec::new());
        for (index, reader) in self.readers.iter_mut().enumerate() {
            inside += reader.find_crossings(
                self.shared.ring(index),
                (trigger, ids),
                horizon,
                found,
                &mut messages,
            );
        }
        inside + self.marked.follow(messages, trigger, found)
    }

    fn add_readers(&mut self) {
        self.readers
            .resize_with(self.shared.map_claimed_rings(), Reader::default);
    }

    fn stacks(&self) -> impl Iterator<Item = &ShadowStack> {
        self.readers
            .iter()
            .filter_map(|reader| Some(&reader.owner.as_ref()?.1))
    }

    /// The regions that are running, as if they ended at `time`.
    pub fn open_laps(&self, time: u64) -> impl Iterator<Item = Lap> {
        self.stacks()
            .flat_map(move |stack| stack.regions.open_laps(Nanos(time)))
    }

    /// Those of suspended regions too.
    pub fn open_names(&self) -> FxHashSet<NameId> {
        self.stacks()
            .flat_map(ShadowStack::names)
            .chain(self.state.fibers.names())
            .collect()
    }

    /// Ends the open regions of these names, whose exits will not be recorded.
    pub fn give_up(&mut self, names: &[NameId], time: u64) {
        let stacks = self
            .readers
            .iter_mut()
            .filter_map(|reader| reader.owner.as_mut());
        stacks.for_each(|(_, stack)| stack.give_up(names, time));
        self.state.fibers.give_up(names);
        self.readers
            .iter_mut()
            .for_each(|reader| reader.runtime.give_up(names));
        let retired = self
            .state
            .python_names
            .extract_if(|_, name| names.contains(name));
        retired.for_each(|(number, _)| self.shared.header().switch_off(number));
    }

    /// Its rank and the number of ranks, once MPI has started.
    pub fn mpi_place(&self) -> Option<[u32; 2]> {
        self.state.mpi.place
    }

    pub fn has_gpu(&self) -> bool {
        self.state.gpu.as_ref().is_some_and(|it| it.has_started)
    }

    pub fn gpu(&mut self) -> Option<&mut Gpu> {
        self.state.gpu.as_mut()
    }

    pub fn set_resting(&self, is_resting: bool) {
        self.shared
            .header()
            .resting
            .store(is_resting.into(), Relaxed);
    }

    /// Asks writers to ring the doorbell when they have much, or tells them not to.
    pub fn set_asleep(&self, is_asleep: bool) {
        self.shared.header().asleep.store(is_asleep.into(), Relaxed);
    }

    /// Tells writers whether the user has just asked the program to end, so that they stop waiting.
    pub fn set_interrupted(&self, is_interrupted: bool) {
        self.shared
            .header()
            .interrupted
            .store(is_interrupted.into(), Relaxed);
    }

    /// Tells writers that nothing more is wanted.
    pub fn close(&self) {
        self.shared.header().closed.store(1, Relaxed);
    }

    /// As [`Self::finish`], for a process that runs on.
    pub fn abandon(mut self, time: u64, threads: &mut Threads, sink: &mut Sink) {
        self.close();
        self.finish(time, Ending::Unfinished, threads, sink);
        self.shared.free_rings();
    }

    /// The status and the time of a call to `exit`.
    pub fn exit(&self) -> Option<(i32, u64)> {
        let header = self.shared.header();
        let ticks = header.exit_ticks.load(Acquire);
        (ticks != 0).then(|| (header.exit_code.load(Relaxed) as i32, ticks))
    }

    /// How much of the process's address space the header and the rings take.
    pub fn shared_bytes(&self) -> u64 {
        self.shared.bytes_in_process()
    }

    /// The events lost, and the ticks spent waiting.
    pub fn losses(&self) -> (u64, u64) {
        (
            self.shared.lost(),
            self.shared.header().wait_ticks.load(Relaxed),
        )
    }

    pub fn flush(&mut self, sink: &mut Sink) {
        for (_, stack) in self
            .readers
            .iter_mut()
            .filter_map(|reader| reader.owner.as_mut())
        {
            stack.regions.flush(&mut sink.part);
        }
        if let Some(stack) = &mut self.state.idle_main_stack {
            stack.regions.flush(&mut sink.part);
        }
        if let Some(gpu) = &mut self.state.gpu {
            gpu.decoder.flush(&mut sink.part);
        }
    }

    /// Takes the last records, and ends the open regions at `time`.
    pub fn finish(&mut self, time: u64, root: Ending, threads: &mut Threads, sink: &mut Sink) {
        let settled_until = std::mem::replace(&mut sink.settled_until, u64::MAX);
        self.drain(threads, sink);
        sink.settled_until = settled_until;
        self.readers
            .iter_mut()
            .for_each(|reader| reader.disown(time, root, sink));
        if let Some(mut stack) = self.state.idle_main_stack.take() {
            stack.finish(time, root);
            stack.regions.flush(&mut sink.part);
        }
        self.state.mpi.meetings.finish(&mut sink.part);
        sink.ended_gpus
            .extend(self.state.gpu.take().map(|gpu| (gpu, time)));
        left_out::store_gaps(self.shared.header().left_out.load(Relaxed), &mut sink.part);
        let (lost, wait_ticks) = self.losses();
        sink.losses.lost_events = sink.losses.lost_events.saturating_add(lost);
        sink.losses.wait_ticks = sink.losses.wait_ticks.saturating_add(wait_ticks);
    }
}
