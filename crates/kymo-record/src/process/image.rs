//! [`Image`]: one profiled process from its start or an `exec` to the next `exec` or its end, with the
//! ring buffers into which its threads write their events.
//!
//! Entries and exits concern only their own thread, and are taken ring by ring. Messages and switches of
//! stacks can concern other threads, so those are taken in order of time across the rings.
//!
//! A *part* is all that one recorder stores of a recording, in a folder of its own.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::Ordering::Relaxed;

use kymo_abi::shared::Header;
use kymo_store::{Ending, NameId, Nanos, PartWriter, RegionDuration};
use rustc_hash::FxHashSet;

use super::left_out;
use super::messages::{ImageState, MessageHandler, MpiRank, Sender};
use super::ordered::{self, MainThread};
use super::threads::Threads;
use crate::ipc::process_table::ExitCall;
use crate::recording::Recording;
use crate::rings::fibers::Fibers;
use crate::rings::handler::ImageId;
use crate::rings::memory::{RingMemory, is_in_future};
use crate::rings::reader::RingReader;
use crate::rings::shadow_stack::ShadowStack;
use crate::rings::trigger_markers::{Crossing, MarkerSearch};
use crate::rings::trigger_search::TriggerQuery;

/// A ring that was filled to one part in this many since the last round is likely to have more soon.
const BUSY_FRACTION: u64 = 16;

/// A running program that has shared its rings with the recorder.
pub struct Image {
    memory: RingMemory,
    /// A reader for each ring that a thread has claimed.
    readers: Vec<RingReader>,
    state: ImageState,
    main_thread: MainThread,
    markers: MarkerSearch,
}

impl Image {
    /// An image whose rings have not been read yet.
    pub(super) fn new(id: ImageId, pid: u32, memory: RingMemory, main_thread: MainThread) -> Self {
        let state = ImageState {
            id,
            pid,
            fibers: Fibers::default(),
            mutes_new_threads: false,
            mpi_rank: None,
        };
        Self {
            memory,
            readers: Vec::new(),
            state,
            main_thread,
            markers: MarkerSearch::default(),
        }
    }

    /// The key under which sources keep their state for this image.
    pub fn id(&self) -> ImageId {
        self.state.id
    }

    /// Takes what has been written, and returns whether more is likely to be waiting already.
    pub(super) fn drain(
        &mut self,
        threads: &mut Threads,
        recording: &mut Recording,
        handler: &mut impl MessageHandler,
    ) -> bool {
        self.memory.header().heartbeat.fetch_add(1, Relaxed);
        // Whatever led to a record from before this instant was committed before the heads are read.
        let horizon = kymo_abi::ticks();
        let is_busy = self.read_heads(recording);
        self.take_records(horizon, threads, recording, handler);
        for (index, reader) in self.readers.iter_mut().enumerate() {
            self.memory.ring(index).release(reader.tail);
            if let Some(owner) = &mut reader.owner
                && let Some(ended) = &mut owner.stack.regions.ended_regions
            {
                handler.regions_ended(self.state.id, index, ended);
                ended.clear();
            }
        }
        is_busy
    }

    /// Notes how far each ring has been written, and returns whether any has much to read.
    fn read_heads(&mut self, recording: &mut Recording) -> bool {
        self.add_readers();
        let mut is_busy = false;
        for (index, reader) in self.readers.iter_mut().enumerate() {
            let ring = self.memory.ring(index);
            reader.head = ring.head();
            let unread = reader.head.wrapping_sub(reader.tail);
            if unread > ring.capacity() {
                reader.discard(ring, recording);
            }
            is_busy |= unread >= ring.capacity() / BUSY_FRACTION;
        }
        is_busy
    }

    fn add_readers(&mut self) {
        let count = self.memory.map_claimed_rings();
        self.readers
            .resize_with(count, || RingReader::new(self.state.id));
    }

    /// Reads each ring up to its head, or to its first record after `horizon` that must be ordered.
    fn take_records(
        &mut self,
        horizon: u64,
        threads: &mut Threads,
        recording: &mut Recording,
        handler: &mut impl MessageHandler,
    ) {
        // The ticks of the record at which each ring has stopped, with the ring's index.
        let mut stopped = BinaryHeap::new();
        for (index, reader) in self.readers.iter_mut().enumerate() {
            let ring = self.memory.ring(index);
            if let Some(ticks) = reader.take_own_records(ring, horizon, recording, handler) {
                stopped.push(Reverse((ticks, index)));
            }
        }
        while let Some(Reverse((ticks, index))) = stopped.pop() {
            if ticks > horizon && !is_in_future(ticks) {
                continue;
            }
            let (ring, time) = (self.memory.ring(index), recording.clock.time(ticks));
            let mut sender = Sender {
                image: &mut self.state,
                header: self.memory.header(),
                threads,
                ring: index,
                reader: &mut self.readers[index],
            };
            ordered::take_record(
                ring,
                time,
                &mut sender,
                &mut self.main_thread,
                recording,
                handler,
            );
            if let Some(ticks) = sender
                .reader
                .take_own_records(ring, horizon, recording, handler)
            {
                stopped.push(Reverse((ticks, index)));
            }
        }
    }

    /// Looks ahead for where threads enter or leave the region that opens recording windows. Returns how
    /// many instances of that are open at the query's horizon.
    pub fn find_crossings(&mut self, query: &TriggerQuery, crossings: &mut Vec<Crossing>) -> usize {
        self.add_readers();
        let mut open_count = 0;
        let mut markers = Vec::new();
        for (index, reader) in self.readers.iter_mut().enumerate() {
            let (ring, stack) = (
                self.memory.ring(index),
                reader.owner.as_ref().map(|owner| &owner.stack),
            );
            reader
                .search
                .advance(ring, reader.tail, stack, query, crossings, &mut markers);
            open_count += reader.search.open_count();
        }
        self.markers.follow(markers, query.trigger, crossings);
        open_count + self.markers.open_count()
    }

    fn stacks(&self) -> impl Iterator<Item = &ShadowStack> {
        self.readers
            .iter()
            .filter_map(|reader| Some(&reader.owner.as_ref()?.stack))
    }

    /// The regions that are running, as if they ended at `time`.
    pub fn open_regions(&self, time: u64) -> impl Iterator<Item = RegionDuration> {
        self.stacks()
            .flat_map(move |stack| stack.regions.open_durations(Nanos(time)))
    }

    /// The names of the open regions, with those on stacks that are not running.
    pub fn open_names(&self) -> FxHashSet<NameId> {
        self.stacks()
            .flat_map(ShadowStack::open_names)
            .chain(self.state.fibers.open_names())
            .collect()
    }

    /// Ends the open regions of these names, whose exits will not be recorded.
    pub fn give_up(&mut self, names: &[NameId], time: u64) {
        for reader in &mut self.readers {
            if let Some(owner) = &mut reader.owner {
                owner.stack.give_up(names, time);
            }
            reader.named.give_up(names);
        }
        self.state.fibers.give_up(names);
    }

    /// What MPI has said of the process, once it has started.
    pub(super) fn mpi_rank(&self) -> Option<MpiRank> {
        self.state.mpi_rank
    }

    /// The flags and counts that the program and the recorder exchange.
    pub fn header(&self) -> &Header {
        self.memory.header()
    }

    /// Tells the program whether no recording window is open or near, so that costly tools can pause.
    pub fn set_paused(&self, is_paused: bool) {
        self.header().resting.store(is_paused.into(), Relaxed);
    }

    /// Asks the program's threads to wake the recorder when their rings fill, or tells them not to.
    pub fn set_asleep(&self, is_asleep: bool) {
        self.header().asleep.store(is_asleep.into(), Relaxed);
    }

    /// Tells the program's threads whether the user has just asked it to end, so that they stop waiting.
    pub fn set_interrupted(&self, is_interrupted: bool) {
        self.header()
            .interrupted
            .store(is_interrupted.into(), Relaxed);
    }

    /// Tells the program that no more records are wanted.
    pub fn close(&self) {
        self.header().closed.store(1, Relaxed);
    }

    /// The program's call of `exit`, once it has made that.
    pub(super) fn exit_call(&self) -> Option<ExitCall> {
        ExitCall::read(&self.header().exit_code, &self.header().exit_ticks)
    }

    /// How much of the process's address space the header and the rings take.
    pub(super) fn shared_bytes(&self) -> u64 {
        self.memory.bytes_in_process()
    }

    /// How many events the program has dropped.
    pub fn lost_events(&self) -> u64 {
        self.memory.lost_events()
    }

    /// For how many ticks the program's threads have waited for room in their rings.
    pub fn wait_ticks(&self) -> u64 {
        self.header().wait_ticks.load(Relaxed)
    }

    /// Writes the regions that have been drained.
    pub(super) fn flush(&mut self, part: &mut PartWriter) {
        for owner in self
            .readers
            .iter_mut()
            .filter_map(|reader| reader.owner.as_mut())
        {
            owner.stack.regions.flush(part);
        }
        if let Some(stack) = &mut self.main_thread.idle_stack {
            stack.regions.flush(part);
        }
    }

    /// Takes the last records, and ends the open regions at `time`.
    pub(super) fn finish(
        &mut self,
        time: u64,
        root_ending: Ending,
        threads: &mut Threads,
        recording: &mut Recording,
        handler: &mut impl MessageHandler,
    ) {
        // No record can be left for later, whatever is known of the recording windows.
        let settled_until = std::mem::replace(&mut recording.settled_until, u64::MAX);
        self.drain(threads, recording, handler);
        recording.settled_until = settled_until;
        for reader in &mut self.readers {
            reader.disown(time, root_ending, recording);
        }
        if let Some(mut stack) = self.main_thread.idle_stack.take() {
            stack.finish(time, root_ending);
            stack.regions.flush(&mut recording.part);
        }
        handler.image_ended(self.state.id, time, recording);
        left_out::store_gaps(self.header().left_out.load(Relaxed), &mut recording.part);
        let losses = &mut recording.ring_losses;
        losses.lost_events = losses.lost_events.saturating_add(self.lost_events());
        losses.wait_ticks = losses.wait_ticks.saturating_add(self.wait_ticks());
    }

    /// Stops recording a program that runs on, and gives back the memory of its rings.
    pub(super) fn abandon(
        mut self,
        time: u64,
        threads: &mut Threads,
        recording: &mut Recording,
        handler: &mut impl MessageHandler,
    ) {
        self.close();
        self.finish(time, Ending::Unfinished, threads, recording, handler);
        self.memory.free_rings();
    }
}
