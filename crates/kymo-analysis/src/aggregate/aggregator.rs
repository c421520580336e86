//! The one pass over the events of a run (a stored recording) that makes its [`Summary`].
//!
//! The [`Aggregator`] receives the events from the store, adds what several accumulators need to
//! know of them, and hands them to all accumulators.
//!
//! [`Aggregator::enter`] and [`Aggregator::exit`] run for every region (every traced call), of which
//! there can be billions. For a short region they do no more than update the call tree.

use kymo_store::{
    Arguments, CollectiveEvent, Ending, GpuEvent, NameId, Nanos, Note, Observer, PcSample,
    ProcessId, Reading, Region, Result, Run, Sample, StateSpan, ThreadId, TimeRange, Visitor, Work,
};

use super::accumulator::{Accumulator, EndedRegion, LONG_REGION, ProcessGpuEvent};
use super::accumulators::calls::{Frame, ThreadCalls};
use super::accumulators::{AllAccumulators, Summary};
use crate::stacks::site_reader::SiteReader;

impl Summary {
    /// Sums up the time `range` of `run`. `progress` is given the size of each chunk that is read.
    pub fn of(run: &Run, range: TimeRange, progress: &mut dyn FnMut(u64)) -> Result<Self> {
        let mut aggregator = Aggregator {
            run,
            sites: SiteReader::new(run),
            accumulators: AllAccumulators::new(run),
        };
        run.replay(range, &mut aggregator, progress)?;
        let mut summary = aggregator.accumulators.finish();
        summary.stacks.sites = aggregator.sites.sites;
        summary.time_span.limit_to(range);
        Ok(summary)
    }
}

struct Aggregator<'a> {
    run: &'a Run,
    sites: SiteReader<'a>,
    accumulators: AllAccumulators<'a>,
}

/// What is kept for a thread while it has open regions.
struct ThreadState {
    id: ThreadId,
    /// Whether its process is a rank of a parallel job.
    has_rank: bool,
    /// Whether the accumulators get its next region to end even if that is short.
    is_watched: bool,
    calls: ThreadCalls,
}

impl Aggregator<'_> {
    /// Hands a region to all accumulators. It is out of line to keep the loop over regions small.
    #[inline(never)]
    fn share_region(
        &mut self,
        thread: &mut ThreadState,
        parent: Frame,
        frame: Frame,
        region: Region,
    ) {
        let calls = &mut self.accumulators.calls;
        let ended = EndedRegion {
            thread: thread.id,
            region,
            is_outermost: calls.is_outermost(parent, frame),
        };
        if ended.is_long() {
            calls.add_long_instance(&mut thread.calls, parent, region);
        }
        self.accumulators.region(&ended);
        thread.is_watched = thread.has_rank;
    }
}

impl Observer for Aggregator<'_> {
    fn sample(&mut self, sample: &Sample) {
        let site = self.sites.site_of(sample.stack);
        self.accumulators.sample(sample, site);
    }

    fn span(&mut self, span: &StateSpan) {
        let site = span.stack.map(|stack| self.sites.site_of(stack));
        self.accumulators.span(span, site);
    }

    fn reading(&mut self, reading: &Reading) {
        self.accumulators.reading(reading);
    }
}

impl Visitor for Aggregator<'_> {
    type Thread = ThreadState;
    type Frame = Frame;

    fn thread(&mut self, id: ThreadId) -> ThreadState {
        let has_rank = self.run.process_of(id).rank.is_some();
        ThreadState {
            id,
            has_rank,
            is_watched: has_rank,
            calls: ThreadCalls::default(),
        }
    }

    #[inline(always)]
    fn enter(
        &mut self,
        thread: &mut ThreadState,
        parent: Frame,
        name: NameId,
        _: Nanos,
        _: bool,
    ) -> Frame {
        self.accumulators
            .calls
            .enter(&mut thread.calls, parent, name)
    }

    #[inline(always)]
    fn exit(&mut self, thread: &mut ThreadState, parent: Frame, frame: Frame, region: Region) {
        self.accumulators
            .calls
            .exit(&mut thread.calls, parent, frame, region);
        if thread.is_watched
            || region.end - region.start >= LONG_REGION
            || region.ending == Ending::Unfinished
        {
            self.share_region(thread, parent, frame, region);
        }
    }

    fn note(&mut self, thread: &mut ThreadState, frame: Frame, note: Note) {
        thread.is_watched = true;
        self.accumulators.note(thread.id, frame.name, note);
    }

    fn arguments(&mut self, arguments: Arguments) {
        self.accumulators.arguments(arguments);
    }

    fn gpu(&mut self, process: ProcessId, event: &GpuEvent) {
        // A projection only draws a marked range again, on a stream's timeline.
        if matches!(event.work, Work::Projection { .. }) {
            return;
        }
        let is_outermost = !self.run.is_recursive(event);
        self.accumulators.gpu(&ProcessGpuEvent {
            process,
            event,
            is_outermost,
        });
    }

    fn pc_sample(&mut self, _: ProcessId, sample: &PcSample) {
        self.accumulators.pc_sample(sample);
    }

    fn collective(&mut self, process: ProcessId, event: &CollectiveEvent) {
        self.accumulators.collective(process, event);
    }
}
