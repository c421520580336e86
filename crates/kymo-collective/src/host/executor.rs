//! Takes the steps of one rank's schedule in shared memory: copies, signals, waits, and the
//! low-latency exchange through scratch buffers. A host has no copy engine, so the rank's own core
//! does those copies too. This is the code that the benchmark times.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use crate::host::board::{Board, LINE_BYTES, SCRATCH_LINES};
use crate::host::buffers::Buffers;
use crate::operation::BufferOffsets;
use crate::schedule::{Origin, Step};

/// A published message is cut into pieces of a quarter of a scratch buffer, so that the root can
/// write one while its readers copy another.
const PIECE_BYTES: usize = SCRATCH_LINES as usize / 4 * LINE_BYTES;
/// A waiting rank looks this often between two readings of the clock.
const SPINS_PER_ROUND: u32 = 128;
/// A waiting rank gives its CPU up for this long at a time.
const NAP: Duration = Duration::from_micros(20);
/// A longer pause was the rank's own, as when the whole job is stopped, and counts as only this.
const MAX_COUNTED_PAUSE: Duration = Duration::from_millis(100);

/// The error of a rank that has waited too long for another.
pub struct TimedOut;

/// How a rank waits for another.
#[derive(Clone, Copy)]
pub struct Waiting {
    /// How long the rank spins before it starts to nap.
    pub spin: Duration,
    pub timeout: Duration,
}

/// What a rank remembers about one other rank.
#[derive(Clone, Default)]
struct PeerState {
    signals_sent: u64,
    signals_awaited: u64,
    /// The position up to which the peer's scratch buffer is known to be free.
    scratch_free_until: u64,
}

/// One rank's access to the others.
pub struct Executor<'a> {
    pub rank: u32,
    pub buffers: Buffers,
    board: &'a Board,
    waiting: Waiting,
    peers: Vec<PeerState>,
    /// The scratch lines used so far, over all laps. Every rank has the same count.
    scratch_position: u64,
}

impl<'a> Executor<'a> {
    pub fn new(rank: u32, buffers: Buffers, board: &'a Board, waiting: Waiting) -> Self {
        let peers = vec![PeerState::default(); buffers.size.ranks as usize];
        Self {
            rank,
            buffers,
            board,
            waiting,
            peers,
            scratch_position: 0,
        }
    }

    /// Takes the steps of one operation.
    #[inline]
    pub fn run(&mut self, steps: &[Step], offsets: BufferOffsets) -> Result<(), TimedOut> {
        for step in steps {
            match *step {
                Step::Store(copy) | Step::Put(copy) => {
                    let to = self
                        .buffers
                        .output(copy.peer, offsets.output + copy.to, copy.bytes);
                    let from = self.own_address(copy.from, offsets, copy.bytes);
                    // SAFETY: both are mapped, and the schedule's signals keep other ranks off
                    // them.
                    unsafe { to.copy_from_nonoverlapping(from, copy.bytes as usize) };
                    self.heartbeat();
                }
                Step::Signal(peer) => self.signal(peer),
                Step::Await(peer) => self.await_signal(peer)?,
                Step::Publish { from, bytes } => {
                    let from = self.own_address(from, offsets, bytes);
                    // SAFETY: the bytes are mapped, and in this tier only their own rank uses them.
                    self.publish(unsafe { std::slice::from_raw_parts(from, bytes as usize) })?;
                }
                Step::Collect { bytes } => {
                    let to = self.buffers.output(self.rank, offsets.output, bytes);
                    // SAFETY: the bytes are mapped, and in this tier only their own rank uses them.
                    self.collect(unsafe { std::slice::from_raw_parts_mut(to, bytes as usize) })?;
                }
            }
        }
        Ok(())
    }

    /// The address of some bytes in this rank's own buffers. Panics unless they are all mapped.
    #[inline(always)]
    pub fn own_address(&self, start: Origin, offsets: BufferOffsets, bytes: u64) -> *mut u8 {
        match start {
            Origin::Input(at) => self.buffers.input(self.rank, offsets.input + at, bytes),
            Origin::Output(at) => self.buffers.output(self.rank, offsets.output + at, bytes),
        }
    }

    /// Waits until all ranks have come here.
    pub fn barrier(&mut self) -> Result<(), TimedOut> {
        for peer in self.other_ranks() {
            self.signal(peer);
        }
        for peer in self.other_ranks() {
            self.await_signal(peer)?;
        }
        Ok(())
    }

    /// Shows the parent process that this rank is alive.
    #[inline(always)]
    pub fn heartbeat(&self) {
        // The counter has one writer, and so needs no atomic increment.
        let counter = self.board.heartbeat(self.rank);
        counter.store(counter.load(Relaxed) + 1, Relaxed);
    }

    pub fn other_ranks(&self) -> impl Iterator<Item = u32> + use<> {
        let own = self.rank;
        (0..self.buffers.size.ranks).filter(move |rank| *rank != own)
    }

    #[inline(always)]
    fn signal(&mut self, peer: u32) {
        let sent = &mut self.peers[peer as usize].signals_sent;
        *sent += 1;
        self.board.signals(self.rank, peer).store(*sent, Release);
    }

    #[inline(always)]
    fn await_signal(&mut self, peer: u32) -> Result<(), TimedOut> {
        self.peers[peer as usize].signals_awaited += 1;
        let wanted = self.peers[peer as usize].signals_awaited;
        let received = self.board.signals(peer, self.rank);
        self.wait_until(|| received.load(Acquire) >= wanted)
    }

    #[inline(always)]
    fn wait_until(&self, mut is_ready: impl FnMut() -> bool) -> Result<(), TimedOut> {
        if is_ready() {
            Ok(())
        } else {
            self.spin_until(&mut is_ready)
        }
    }

    #[inline(never)]
    fn spin_until(&self, mut is_ready: impl FnMut() -> bool) -> Result<(), TimedOut> {
        let mut waited = Duration::ZERO;
        // Most waits end in the first round, and should not pay for reading the clock.
        let mut last_round = None;
        while waited < self.waiting.timeout {
            for _ in 0..SPINS_PER_ROUND {
                std::hint::spin_loop();
                if is_ready() {
                    return Ok(());
                }
            }
            self.heartbeat();
            if waited >= self.waiting.spin {
                std::thread::sleep(NAP);
            }
            let now = Instant::now();
            if let Some(before) = last_round.replace(now) {
                waited += MAX_COUNTED_PAUSE.min(now - before);
            }
        }
        Err(TimedOut)
    }

    /// Takes the next scratch lines for a piece of this many bytes. A piece never wraps around.
    #[inline(always)]
    fn claim_lines(&mut self, bytes: usize) -> Range<usize> {
        let lines = bytes.div_ceil(LINE_BYTES) as u64;
        if self.scratch_position % SCRATCH_LINES + lines > SCRATCH_LINES {
            self.scratch_position = self.scratch_position.next_multiple_of(SCRATCH_LINES);
        }
        let first = self.scratch_position % SCRATCH_LINES;
        self.scratch_position += lines;
        first as usize..(first + lines) as usize
    }

    /// Lets roots reuse all lines of this rank's scratch buffer that were claimed so far.
    fn release_lines(&self) {
        self.board
            .consumed_lines(self.rank)
            .store(self.scratch_position, Release);
        self.heartbeat();
    }

    /// Waits until a peer has read what the last lap left in the lines just claimed.
    #[inline(always)]
    fn await_free_lines(&mut self, peer: u32) -> Result<(), TimedOut> {
        let mut free_until = self.peers[peer as usize].scratch_free_until;
        if free_until < self.scratch_position {
            self.wait_until(|| {
                free_until = self.board.consumed_lines(peer).load(Acquire) + SCRATCH_LINES;
                free_until >= self.scratch_position
            })?;
            self.peers[peer as usize].scratch_free_until = free_until;
        }
        Ok(())
    }

    /// Writes `data` to every other rank's scratch buffer. The root may run ahead of its readers,
    /// as far as their buffers reach.
    fn publish(&mut self, data: &[u8]) -> Result<(), TimedOut> {
        for piece in data.chunks(PIECE_BYTES) {
            let claimed = self.claim_lines(piece.len());
            for peer in self.other_ranks() {
                self.await_free_lines(peer)?;
                let lines = &self.board.scratch(peer)[claimed.clone()];
                for (line, bytes) in lines.iter().zip(piece.chunks(LINE_BYTES)) {
                    line.write(bytes);
                }
                // Only the last line is flagged, with the position after it. A reader that
                // followed line by line would fight the writer for each.
                if let Some(last) = lines.last() {
                    last.flag.store(self.scratch_position, Release);
                }
            }
            self.release_lines();
        }
        Ok(())
    }

    /// Fills `data` from this rank's scratch buffer, as the root's pieces arrive.
    fn collect(&mut self, data: &mut [u8]) -> Result<(), TimedOut> {
        for piece in data.chunks_mut(PIECE_BYTES) {
            let lines = &self.board.scratch(self.rank)[self.claim_lines(piece.len())];
            if let Some(last) = lines.last() {
                self.wait_until(|| last.flag.load(Acquire) == self.scratch_position)?;
            }
            for (line, bytes) in lines.iter().zip(piece.chunks_mut(LINE_BYTES)) {
                line.read(bytes);
            }
            self.release_lines();
        }
        Ok(())
    }
}
