//! Ties device work to the call that started it. Either record can arrive first.

use std::collections::{BTreeMap, VecDeque};

use kymo_store::{GpuEvent, GpuStream, PartWriter, ThreadId, Work};

/// Far more than a device's queues hold, so the oldest call is no longer needed.
const MAX_CALLS: usize = 1 << 17;
const MAX_WAITING: usize = 1 << 17;
/// How many flushes work waits for a call that has not returned.
const MAX_AGE: u32 = 50;

#[derive(Clone, Copy)]
struct Call {
    thread: ThreadId,
    start: u64,
}

#[derive(Default)]
pub struct Launches {
    calls: BTreeMap<u64, Call>,
    waiting: VecDeque<(GpuEvent, u32)>,
    /// Work whose call was never seen.
    pub unlinked: u64,
    /// Work that seemed to start before its call, as the device's clock is only estimated.
    pub shifted: u64,
    pub largest_shift: u64,
}

impl Launches {
    /// Takes any event, and writes those that are ready.
    pub fn add(&mut self, event: GpuEvent, stream: &mut GpuStream, part: &mut PartWriter) {
        if let Work::Call(call) = event.work {
            let call = Call { thread: call.thread, start: event.start };
            let known = self.calls.entry(event.correlation).or_insert(call);
            known.start = known.start.min(event.start);
            if self.calls.len() > MAX_CALLS {
                self.calls.pop_first();
            }
            if part.gate().admits(event.start) {
                stream.push(&event, part);
            }
            return;
        }
        self.waiting.push_back((event, 0));
        self.release(|_, waiting| waiting > MAX_WAITING, stream, part);
    }

    /// Passes on what has found its call or waited long enough, or with `all` everything.
    pub fn flush(&mut self, all: bool, stream: &mut GpuStream, part: &mut PartWriter) {
        self.waiting.iter_mut().for_each(|(_, age)| *age += 1);
        self.release(|age, _| all || age > MAX_AGE, stream, part);
    }

    /// Work leaves in the order in which it came. It is recorded if its call is.
    fn release(
        &mut self,
        is_due: impl Fn(u32, usize) -> bool,
        stream: &mut GpuStream,
        part: &mut PartWriter,
    ) {
        while let Some(&(mut event, age)) = self.waiting.front() {
            let call = self.calls.get(&event.correlation).copied();
            let is_recorded = part.gate().admits(call.map_or(event.start, |call| call.start));
            match call {
                _ if !is_recorded && (call.is_some() || age > 1) => {}
                Some(call) => self.link(&mut event, call),
                None if is_due(age, self.waiting.len()) => self.unlinked += u64::from(is_recorded),
                None => break,
            }
            self.waiting.pop_front();
            if is_recorded {
                stream.push(&event, part);
            }
        }
    }

    fn link(&mut self, event: &mut GpuEvent, call: Call) {
        match &mut event.work {
            Work::Dispatch(dispatch) => dispatch.launcher = Some(call.thread),
            Work::Copy(copy) => copy.launcher = Some(call.thread),
            Work::Call(_) => {}
        }
        if event.start < call.start {
            let shift = call.start - event.start;
            (event.start, event.end) = (call.start, event.end + shift);
            self.shifted += 1;
            self.largest_shift = self.largest_shift.max(shift);
        }
    }
}
