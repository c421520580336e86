//! The part of a replay that follows each thread's nested *regions*, such as its traced calls.
//!
//! A visitor always sees them balanced. Regions that are open when the replay's window begins are
//! entered there, and those that are open at its end, or before lost events, are ended there.

use super::Replay;
use crate::format::malformed::Malformed;
use crate::streams::regions::{Decoder, Extra, Open, OpenStack};
use crate::{Ending, Nanos, ThreadId, Visitor};

/// The regions that are open on one thread during a replay.
pub(super) struct OpenRegions<V: Visitor> {
    /// The regions, the outermost first, each with what the visitor keeps for it.
    open: Vec<Open<V::Frame>>,
    /// The visitor's state for the thread, once it has been shown the open regions.
    shown: Option<V::Thread>,
    /// The time of the thread's last event.
    time: u64,
    /// Whether events may have been lost since `time`, so that other regions may be open.
    pub is_stale: bool,
}

/// What the visitor keeps for the innermost of these regions.
fn innermost<T: Copy + Default>(open: &[Open<T>]) -> T {
    open.last().map(|region| region.data).unwrap_or_default()
}

impl<V: Visitor> Replay<'_, V> {
    /// Shows the visitor a thread's chunk, whose first event counts its time from `start`.
    pub(super) fn regions(
        &mut self,
        id: ThreadId,
        start: u64,
        bytes: &[u8],
    ) -> Result<(), Malformed> {
        let mut events = Decoder {
            bytes,
            names: &self.ids.names,
            time: start,
            lacks_name: false,
        };
        let carried = events.carried().ok_or(Malformed::Event)?;
        let mut stack = match self.threads.remove(&id) {
            Some(mut stack) if stack.is_stale => {
                self.catch_up(&mut stack, carried);
                stack
            }
            Some(stack) => stack,
            None => OpenRegions {
                open: carried,
                shown: None,
                time: 0,
                is_stale: false,
            },
        };
        events.time = events.time.max(stack.time);
        let result = self.apply_events(id, &mut stack, &mut events);
        stack.time = events.time;
        if !stack.open.is_empty() {
            self.threads.insert(id, stack);
        }
        result
    }

    fn apply_events(
        &mut self,
        id: ThreadId,
        stack: &mut OpenRegions<V>,
        events: &mut Decoder,
    ) -> Result<(), Malformed> {
        if stack.shown.is_none() {
            self.skip_to_window(stack, events)?;
            if events.bytes.is_empty() {
                return Ok(());
            }
        }
        let thread = Self::show(
            self.visitor,
            self.window.from,
            id,
            &mut stack.shown,
            &mut stack.open,
        );
        let open = OpenStack::in_buffer(&mut self.scratch, &stack.open, events);
        let until = self.window.to.0;
        let depth = Self::visit(
            self.visitor,
            thread,
            events,
            &self.ids.metrics,
            until,
            open.slots,
            open.depth,
        );
        // After bytes that cannot be decoded, the open regions are unknown, so they are dropped.
        stack.open = self.scratch[1..=depth.unwrap_or(0)].into();
        if events.lacks_name {
            return Err(Malformed::UndefinedId);
        }
        if !events.bytes.is_empty() {
            self.close(id, stack, until);
        }
        match depth {
            Some(_) => Ok(()),
            None => Err(Malformed::Event),
        }
    }

    /// Applies the events before the window, without showing them.
    fn skip_to_window(
        &mut self,
        stack: &mut OpenRegions<V>,
        events: &mut Decoder,
    ) -> Result<(), Malformed> {
        let open = OpenStack::in_buffer(&mut self.scratch, &stack.open, events);
        let depth = events.run(
            self.window.from.0,
            open,
            &mut (),
            |_, parent, _, _, _| parent,
            |_, _, _, _| (),
            |_, _| (),
        );
        stack.open = self.scratch[1..=depth.ok_or(Malformed::Event)?].into();
        if events.lacks_name {
            return Err(Malformed::UndefinedId);
        }
        Ok(())
    }

    /// The hot loop of a replay. As a function of its own, its arguments are known not to overlap.
    /// `slots` and `depth` are those of an [`OpenStack`], and the new depth is returned.
    #[inline(never)]
    fn visit(
        visitor: &mut V,
        thread: &mut V::Thread,
        events: &mut Decoder,
        metrics: &[usize],
        until: u64,
        slots: &mut [Open<V::Frame>],
        depth: usize,
    ) -> Option<usize> {
        events.run(
            until,
            OpenStack { slots, depth },
            &mut (visitor, thread),
            #[inline(always)]
            |(visitor, thread), parent, name, time, is_call| {
                visitor.enter(thread, parent, name, Nanos(time), is_call)
            },
            #[inline(always)]
            |(visitor, thread), parent, frame, region| visitor.exit(thread, parent, frame, region),
            |(visitor, thread), extra| match extra {
                Extra::Measure { index, increase } => {
                    if let Some(metric) = metrics.get(index) {
                        visitor.measure(thread, *metric, increase);
                    }
                }
                Extra::Note(frame, note) => visitor.note(thread, frame, note),
            },
        )
    }

    /// Returns the visitor's state for a thread. If that is not `shown` yet, the visitor is first
    /// told of the regions that are `open` at the time `from`, where the window begins.
    fn show<'s>(
        visitor: &mut V,
        from: Nanos,
        id: ThreadId,
        shown: &'s mut Option<V::Thread>,
        open: &mut [Open<V::Frame>],
    ) -> &'s mut V::Thread {
        shown.get_or_insert_with(|| {
            let mut thread = visitor.thread(id);
            let mut parent = V::Frame::default();
            let mut earliest = from.0;
            for region in open {
                region.is_call &= region.start >= from.0;
                region.start = region.start.max(earliest);
                earliest = region.start;
                region.data = visitor.enter(
                    &mut thread,
                    parent,
                    region.name,
                    Nanos(region.start),
                    region.is_call,
                );
                parent = region.data;
            }
            thread
        })
    }

    /// Brings a thread's open regions up to date after lost events. `carried` are those that its
    /// next chunk starts with. One that ended meanwhile ends, unfinished, where it was last seen.
    #[cold]
    fn catch_up(&mut self, stack: &mut OpenRegions<V>, carried: Vec<Open<V::Frame>>) {
        stack.is_stale = false;
        let Some(thread) = &mut stack.shown else {
            stack.open = carried;
            return;
        };
        let from = self.window.from.0;
        let still_open = std::iter::zip(&stack.open, &carried)
            .take_while(|(old, new)| old.name == new.name && old.start == new.start.max(from))
            .count();
        let last_seen = stack.time.clamp(from, self.window.to.0);
        while stack.open.len() > still_open
            && let Some(open) = stack.open.pop()
        {
            let region = open.ended(last_seen.max(open.start), Ending::Unfinished);
            self.visitor
                .exit(thread, innermost(&stack.open), open.data, region);
        }
        for mut open in carried.into_iter().skip(still_open) {
            let parent_start = stack.open.last().map_or(0, |parent| parent.start);
            open.start = open.start.max(last_seen).max(parent_start);
            let parent = innermost(&stack.open);
            open.data =
                self.visitor
                    .enter(thread, parent, open.name, Nanos(open.start), open.is_call);
            stack.open.push(open);
        }
    }

    /// Ends the regions that are still open after the last chunk.
    pub(super) fn close_all_threads(&mut self) {
        for (id, mut stack) in std::mem::take(&mut self.threads) {
            let end = if stack.is_stale {
                stack.time
            } else {
                stack.time.max(self.known_until)
            };
            if end > self.window.from.0 {
                self.close(id, &mut stack, end);
            }
        }
    }

    /// Ends a thread's open regions at `time`, or where the window ends.
    fn close(&mut self, id: ThreadId, stack: &mut OpenRegions<V>, time: u64) {
        let thread = Self::show(
            self.visitor,
            self.window.from,
            id,
            &mut stack.shown,
            &mut stack.open,
        );
        let ending = if time >= self.window.to.0 {
            Ending::Suspended
        } else {
            Ending::Unfinished
        };
        let end = time.min(self.window.to.0);
        while let Some(open) = stack.open.pop() {
            let region = open.ended(end.max(open.start), ending);
            self.visitor
                .exit(thread, innermost(&stack.open), open.data, region);
        }
    }
}
