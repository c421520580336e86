//! Chooses the messages and collectives whose times are stored for aligning the clocks of hosts.
//!
//! All ranks must choose the same ones without asking each other. So they go by each one's number
//! in its channel: ever more sparsely as the numbers grow, and the last.

use rustc_hash::FxHashMap;

use crate::{PartWriter, SyncPoint, TimeRange, fingerprint};

/// Each doubling of a channel's count adds two to the power of this many sync points.
const DENSITY: u32 = 3;
/// How many of a channel's last messages are chosen too.
const LAST: usize = 8;
const MAX_CHANNELS: usize = 64;

/// A series of messages or collectives that two or more ranks number alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SyncChannel {
    /// MPI's messages from one rank to another.
    Messages {
        /// The sender's rank.
        from: u32,
        /// The receiver's rank.
        to: u32,
        /// Whether this is the sender's side.
        is_sender: bool,
    },
    /// The collectives of an MPI communicator.
    Communicator(u32),
    /// The kernels of collectives. The number stands for their communicator.
    GpuCollectives(u64),
    /// The kernels of messages.
    GpuMessages {
        /// Stands for the communicator, the sender and the receiver.
        route: u64,
        /// Whether this is the sender's side.
        is_sender: bool,
    },
}

/// The times of one message or collective, with its number in its channel.
#[derive(Clone, Copy)]
struct Numbered {
    /// The number, from 1.
    number: u64,
    times: TimeRange,
}

/// What has been seen of one channel.
struct Series {
    channel: SyncChannel,
    count: u64,
    /// The last ones, by `count` modulo its length.
    last: [Option<Numbered>; LAST],
}

/// A channel that has been looked up, which spares each message the search.
#[derive(Clone, Copy)]
pub struct SyncChannelId(u32);

/// The choice of clock sync points for one process.
#[derive(Default)]
pub struct SyncPointSelector {
    ids: FxHashMap<SyncChannel, SyncChannelId>,
    all: Vec<Series>,
}

/// Whether to store the message with this number: all up to 16, every second up to 32, and so on.
fn is_chosen(number: u64) -> bool {
    number.trailing_zeros() + DENSITY >= number.ilog2()
}

fn sync_point(channel: SyncChannel, message: Numbered) -> SyncPoint {
    // These three numbers identify the channel alike on all its ranks.
    let (identity, is_sender) = match channel {
        SyncChannel::Messages {
            from,
            to,
            is_sender,
        } => ([0, from.into(), to.into()], Some(is_sender)),
        SyncChannel::Communicator(id) => ([1, id.into(), 0], None),
        SyncChannel::GpuCollectives(id) => ([2, id, 0], None),
        SyncChannel::GpuMessages { route, is_sender } => ([3, route, 0], Some(is_sender)),
    };
    SyncPoint {
        key: fingerprint(&[fingerprint(&identity), message.number]),
        arrived: (is_sender != Some(false)).then_some(message.times.from),
        left: (is_sender != Some(true)).then_some(message.times.to),
    }
}

impl Series {
    #[inline(always)]
    fn add(&mut self, next: Numbered, part: &mut PartWriter) {
        self.count += 1;
        self.last[self.count as usize % LAST] = Some(next);
        if is_chosen(next.number) {
            part.add_sync_point(sync_point(self.channel, next));
        }
    }
}

impl SyncPointSelector {
    /// Looks `channel` up, or starts its series. `None` if there are too many.
    pub fn series(&mut self, channel: SyncChannel) -> Option<SyncChannelId> {
        if self.all.len() >= MAX_CHANNELS && channel != SyncChannel::Communicator(0) {
            return self.ids.get(&channel).copied();
        }
        Some(*self.ids.entry(channel).or_insert_with(|| {
            self.all.push(Series {
                channel,
                count: 0,
                last: Default::default(),
            });
            SyncChannelId(self.all.len() as u32 - 1)
        }))
    }

    /// Takes the start and the end of the next one of a channel that misses none.
    pub fn add(&mut self, channel: SyncChannel, times: TimeRange, part: &mut PartWriter) {
        if let Some(id) = self.series(channel) {
            self.add_to(id, times, part);
        }
    }

    /// Adds a sync point to a channel that has been looked up already.
    #[inline(always)]
    pub fn add_to(
        &mut self,
        SyncChannelId(id): SyncChannelId,
        times: TimeRange,
        part: &mut PartWriter,
    ) {
        if let Some(series) = self.all.get_mut(id as usize) {
            series.add(
                Numbered {
                    number: series.count + 1,
                    times,
                },
                part,
            );
        }
    }

    /// Adds a sync point whose `number`, from 1, the caller knows, so that some may be missed.
    pub fn add_numbered(
        &mut self,
        channel: SyncChannel,
        number: u64,
        times: TimeRange,
        part: &mut PartWriter,
    ) {
        if let Some(SyncChannelId(id)) = self.series(channel).filter(|_| number > 0) {
            self.all[id as usize].add(Numbered { number, times }, part);
        }
    }

    /// Stores the last ones of each channel, which bound a clock's drift best.
    pub fn finish(&mut self, part: &mut PartWriter) {
        for Series { channel, last, .. } in std::mem::take(self).all {
            for message in last.into_iter().flatten() {
                if !is_chosen(message.number) {
                    part.add_sync_point(sync_point(channel, message));
                }
            }
        }
    }
}
