//! The markers and the calls by which a process opens windows.

use kymo_abi::record::{Marker, MarkerKind, Message};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::windows::Trigger;

pub struct Sent {
    pub ticks: u64,
    pub message: Message,
    pub payload: Vec<u8>,
}

#[derive(Default)]
pub struct Marked {
    /// By thread and domain: the depth within a range that matches.
    pushed: FxHashMap<(u32, u64), usize>,
    started: FxHashSet<u64>,
    is_profiling: bool,
}

impl Marked {
    /// Adds the ticks of each change in the number that are open, and returns that number.
    pub fn follow(
        &mut self,
        mut messages: Vec<Sent>,
        trigger: &Trigger,
        found: &mut Vec<(u64, isize)>,
    ) -> usize {
        messages.sort_by_key(|it| it.ticks);
        for sent in messages {
            let before = self.open() as isize;
            let ticks = self.take(&sent, trigger).unwrap_or(sent.ticks);
            found.extend(
                Some((ticks, self.open() as isize - before)).filter(|(_, change)| *change != 0),
            );
        }
        self.open()
    }

    fn open(&self) -> usize {
        self.pushed.len() + self.started.len() + usize::from(self.is_profiling)
    }

    /// Returns a marker's own ticks, which are its range's.
    fn take(&mut self, sent: &Sent, trigger: &Trigger) -> Option<u64> {
        if sent.message == Message::ProfilerSwitch {
            self.is_profiling = matches!(trigger, Trigger::ProfilerCalls) && sent.payload == [1];
            return None;
        }
        let (pattern, (marker, texts)) = (trigger.region()?, Marker::decode(&sent.payload)?);
        let (matches, place) =
            (|| pattern.matches_function(&kymo_gpu::marker_name(texts)), (marker.tid, marker.key));
        match (marker.kind, self.pushed.get_mut(&place)) {
            (MarkerKind::Push, Some(depth)) => *depth += 1,
            (MarkerKind::Push, None) if matches() => _ = self.pushed.insert(place, 0),
            (MarkerKind::Pop, Some(0)) => _ = self.pushed.remove(&place),
            (MarkerKind::Pop, Some(depth)) => *depth -= 1,
            (MarkerKind::Start, _) if matches() => _ = self.started.insert(marker.key),
            (MarkerKind::End, _) => _ = self.started.remove(&marker.key),
            _ => {}
        }
        Some(marker.ticks)
    }
}
