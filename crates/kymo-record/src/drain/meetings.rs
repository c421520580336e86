//! Chooses the messages and collectives by which clocks are aligned. Every rank chooses the same
//! ones without asking the others: by their numbers, ever more sparsely, and the last.

use std::collections::VecDeque;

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

#[derive(Default)]
struct Series {
    count: u64,
    /// Those that are not stored, with their numbers.
    last: VecDeque<(u64, [u64; 2])>,
}

#[derive(Default)]
pub struct Meetings(FxHashMap<Channel, Series>);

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
    #[inline]
    pub fn add(&mut self, channel: Channel, times: [u64; 2], part: &mut PartWriter) {
        let has_room = self.0.len() < MAX_CHANNELS || channel == Channel::Communicator(0);
        let Some(series) = (if has_room {
            Some(self.0.entry(channel).or_default())
        } else {
            self.0.get_mut(&channel)
        }) else {
            return;
        };
        series.count += 1;
        if series.count.trailing_zeros() + DENSITY >= series.count.ilog2() {
            part.meeting(meeting(channel, series.count, times));
        } else {
            series.last.drain(..usize::from(series.last.len() == LAST));
            series.last.push_back((series.count, times));
        }
    }

    pub fn finish(&mut self, part: &mut PartWriter) {
        for (channel, series) in self.0.drain() {
            series
                .last
                .into_iter()
                .for_each(|(number, times)| part.meeting(meeting(channel, number, times)));
        }
    }
}
