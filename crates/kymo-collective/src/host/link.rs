//! Carries out one rank's steps. Its core is the copy engine too.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use super::board::{Board, LINE_BYTES, Line, SCRATCH_LINES};
use super::memory::Buffers;
use crate::schedule::{Source, Step, Transfer};

/// A message in a scratch buffer is cut into pieces of this size.
const PIECE_BYTES: usize = SCRATCH_LINES as usize / 4 * LINE_BYTES;
/// A waiting rank gives its CPU up for this long at a time.
const NAP: Duration = Duration::from_micros(20);
/// A longer pause was the rank's own, as when the whole job is stopped.
const LONGEST_NAP: Duration = Duration::from_millis(100);

pub struct TimedOut;

pub struct Link<'a> {
    pub rank: u32,
    pub buffers: Buffers,
    board: &'a Board,
    timeout: Duration,
    /// How long it waits before it naps.
    pub spin: Duration,
    /// By peer: the signals sent and awaited, and how far its scratch buffer is known to be free.
    peers: Vec<[u64; 3]>,
    /// All ranks go through their scratch buffers alike.
    position: u64,
}

impl<'a> Link<'a> {
    pub fn new(rank: u32, buffers: Buffers, board: &'a Board, timeout: Duration) -> Self {
        let peers = vec![[0; 3]; buffers.room.ranks as usize];
        Self {
            rank,
            buffers,
            board,
            timeout,
            spin: Duration::ZERO,
            peers,
            position: 0,
        }
    }

    #[inline(always)]
    pub fn beat(&self) {
        let pulse = self.board.pulse(self.rank);
        pulse.store(pulse.load(Relaxed) + 1, Relaxed);
    }

    #[inline(always)]
    fn until<T>(&self, mut found: impl FnMut() -> Option<T>) -> Result<T, TimedOut> {
        found().map_or_else(|| self.wait(&mut found), Ok)
    }

    #[inline(never)]
    fn wait<T>(&self, mut found: impl FnMut() -> Option<T>) -> Result<T, TimedOut> {
        let (mut waited, mut last) = (Duration::ZERO, None);
        while waited < self.timeout {
            for _ in 0..128 {
                std::hint::spin_loop();
                if let Some(it) = found() {
                    return Ok(it);
                }
            }
            self.beat();
            if waited >= self.spin {
                std::thread::sleep(NAP);
            }
            let now = Instant::now();
            waited += last
                .replace(now)
                .map_or(Duration::ZERO, |it| LONGEST_NAP.min(now - it));
        }
        Err(TimedOut)
    }

    /// The two numbers are added to the places in the input and the output buffers.
    #[inline]
    pub fn run(&mut self, steps: &[Step], [input, output]: [u64; 2]) -> Result<(), TimedOut> {
        for step in steps {
            let source = |from, bytes| match from {
                Source::Input(at) => self.buffers.input(self.rank, input + at, bytes),
                Source::Output(at) => self.buffers.output(self.rank, output + at, bytes),
            };
            match *step {
                Step::Store(Transfer {
                    from,
                    peer,
                    to,
                    bytes,
                })
                | Step::Put(Transfer {
                    from,
                    peer,
                    to,
                    bytes,
                }) => {
                    let to = self.buffers.output(peer, output + to, bytes);
                    // SAFETY: both are mapped, and the schedule's signals keep all other ranks off them.
                    unsafe { to.copy_from_nonoverlapping(source(from, bytes), bytes as usize) };
                    self.beat();
                }
                Step::Signal(peer) => self.signal(peer),
                Step::Await(peer) => self.await_signal(peer)?,
                Step::Publish(from, bytes) => {
                    // SAFETY: it is mapped, and only this rank uses it during this tier.
                    self.publish(unsafe {
                        std::slice::from_raw_parts(source(from, bytes), bytes as usize)
                    })?;
                }
                Step::Collect(bytes) => {
                    let to = self.buffers.output(self.rank, output, bytes);
                    // SAFETY: the same.
                    self.collect(unsafe { std::slice::from_raw_parts_mut(to, bytes as usize) })?;
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn signal(&mut self, peer: u32) {
        let [sent, ..] = &mut self.peers[peer as usize];
        *sent += 1;
        self.board.signals(self.rank, peer).store(*sent, Release);
    }

    #[inline(always)]
    fn await_signal(&mut self, peer: u32) -> Result<(), TimedOut> {
        self.peers[peer as usize][1] += 1;
        let (signals, wanted) = (
            self.board.signals(peer, self.rank),
            self.peers[peer as usize][1],
        );
        self.until(|| (signals.load(Acquire) >= wanted).then_some(()))
    }

    fn others(&self) -> impl Iterator<Item = u32> + use<> {
        let rank = self.rank;
        (0..self.buffers.room.ranks).filter(move |it| *it != rank)
    }

    pub fn barrier(&mut self) -> Result<(), TimedOut> {
        self.others().for_each(|peer| self.signal(peer));
        self.others().try_for_each(|peer| self.await_signal(peer))
    }

    /// The lines for a piece of this many bytes, which lie within one lap.
    #[inline(always)]
    fn claim(&mut self, bytes: usize) -> Range<usize> {
        let lines = bytes.div_ceil(LINE_BYTES) as u64;
        let fits = self.position % SCRATCH_LINES + lines <= SCRATCH_LINES;
        let start = if fits {
            self.position
        } else {
            self.position.next_multiple_of(SCRATCH_LINES)
        };
        self.position = start + lines;
        (start % SCRATCH_LINES) as usize..(start % SCRATCH_LINES + lines) as usize
    }

    fn release(&self) {
        self.board.consumed(self.rank).store(self.position, Release);
        self.beat();
    }

    /// A root may run ahead of its readers, as far as their buffers reach. Only a piece's last line is
    /// flagged, with the position after it: a reader that followed line by line would fight for each.
    fn publish(&mut self, data: &[u8]) -> Result<(), TimedOut> {
        for piece in data.chunks(PIECE_BYTES) {
            let places = self.claim(piece.len());
            for peer in self.others() {
                if self.peers[peer as usize][2] < self.position {
                    let free = || {
                        Some(self.board.consumed(peer).load(Acquire) + SCRATCH_LINES)
                            .filter(|it| *it >= self.position)
                    };
                    self.peers[peer as usize][2] = self.until(free)?;
                }
                let lines = &self.board.scratch(peer)[places.clone()];
                lines
                    .iter()
                    .zip(piece.chunks(LINE_BYTES))
                    .for_each(|(line, data)| line.write(data));
                lines
                    .last()
                    .inspect(|it| it.flag.store(self.position, Release));
            }
            self.release();
        }
        Ok(())
    }

    fn collect(&mut self, data: &mut [u8]) -> Result<(), TimedOut> {
        for piece in data.chunks_mut(PIECE_BYTES) {
            let lines = &self.board.scratch(self.rank)[self.claim(piece.len())];
            let has_come = |it: &&Line| it.flag.load(Acquire) == self.position;
            self.until(|| lines.last().filter(has_come))?;
            lines
                .iter()
                .zip(piece.chunks_mut(LINE_BYTES))
                .for_each(|(line, data)| line.read(data));
            self.release();
        }
        Ok(())
    }
}
