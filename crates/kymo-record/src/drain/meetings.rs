//! Chooses the messages and collectives by which clocks are aligned. Every rank chooses the same
//! ones without asking the others: by their numbers, ever more sparsely, and the last.

use kymo_store::{Meeting, PartWriter, fingerprint};
use rustc_hash::FxHashMap;

/// Each doubling of the count gives two to the power of this.
const DENSITY: u32 = 3;
const LAST: usize = 8;
const MAX_CHANNELS: usize = 64;

/// A series that two or more ranks count alike.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Channel {
    /// With the sender and the receiver, and whether this is the sender's side.
    Messages([u32; 2], bool),
    Communicator(u32),
    GpuCollectives(u64),
}

struct Series {
    channel: Channel,
    count: u64,
    /// The times of the last ones, by their numbers modulo its length.
    last: [[u64; 2]; LAST],
}

#[derive(Clone, Copy)]
pub struct SeriesId(u32);

#[derive(Default)]
pub struct Meetings {
    ids: FxHashMap<Channel, SeriesId>,
    all: Vec<Series>,
}

fn is_chosen(number: u64) -> bool {
    number.trailing_zeros() + DENSITY >= number.ilog2()
}

fn meeting(channel: Channel, number: u64, [start, end]: [u64; 2]) -> Meeting {
    let (words, is_sender) = match channel {
        Channel::Messages([from, to], is_sender) => ([0, from.into(), to.into()], Some(is_sender)),
        Channel::Communicator(id) => ([1, id.into(), 0], None),
        Channel::GpuCollectives(kind) => ([2, kind, 0], None),
    };
    let key = fingerprint(&[fingerprint(&words), number]);
    Meeting {
        key,
        arrived: (is_sender != Some(false)).then_some(start),
        left: (is_sender != Some(true)).then_some(end),
    }
}

impl Meetings {
    /// `None` if there are too many.
    pub fn series(&mut self, channel: Channel) -> Option<SeriesId> {
        if self.all.len() >= MAX_CHANNELS && channel != Channel::Communicator(0) {
            return self.ids.get(&channel).copied();
        }
        Some(*self.ids.entry(channel).or_insert_with(|| {
            self.all.push(Series { channel, count: 0, last: Default::default() });
            SeriesId(self.all.len() as u32 - 1)
        }))
    }

    pub fn add(&mut self, channel: Channel, times: [u64; 2], part: &mut PartWriter) {
        if let Some(id) = self.series(channel) {
            self.add_to(id, times, part);
        }
    }

    #[inline(always)]
    pub fn add_to(&mut self, SeriesId(id): SeriesId, times: [u64; 2], part: &mut PartWriter) {
        let Some(series) = self.all.get_mut(id as usize) else { return };
        series.count += 1;
        series.last[series.count as usize % LAST] = times;
        if is_chosen(series.count) {
            part.meeting(meeting(series.channel, series.count, times));
        }
    }

    pub fn finish(&mut self, part: &mut PartWriter) {
        for Series { channel, count, last } in std::mem::take(self).all {
            for number in (1..=count).rev().take(LAST).filter(|it| !is_chosen(*it)) {
                part.meeting(meeting(channel, number, last[number as usize % LAST]));
            }
        }
    }
}
