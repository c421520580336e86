//! The steps that one process's GPU events go through once they are decoded, whichever vendor they
//! come from.
//!
//! API calls and marked ranges are written at once. *Work*, which is what a call makes the GPU do,
//! first waits for its hardware counters, and then for the call that launched it.

use kymo_store::{
    AttachedValues, Category, Gap, GpuEvent, GpuStream, NameId, Nanos, PartWriter, PcStream,
    ProcessId,
};

use crate::collectives::tracker::CollectiveTracker;
use crate::context::Context;
use crate::counts::collector::CountCollector;
use crate::launches::matcher::{LaunchMatcher, WorkOutput};
use crate::markers::ranges::MarkedRanges;
use crate::memory::MemoryInUse;

/// Where the vendors' decoders put the events of one process.
pub struct ProcessEvents {
    pub process: ProcessId,
    /// The encoder of the process's GPU events. It has nothing to do with a GPU's streams.
    pub stream: GpuStream,
    pub launches: LaunchMatcher,
    pub ranges: MarkedRanges,
    pub collectives: CollectiveTracker,
    pub memory: MemoryInUse,
    pub counts: CountCollector,
    pub pc_samples: PcStream,
    /// Whether kernels are named by their mangled symbols.
    pub keeps_symbols: bool,
    /// How many operations were left out, as they came without times.
    pub unfinished_work: u64,
}

impl ProcessEvents {
    pub fn new(process: ProcessId) -> Self {
        Self {
            process,
            stream: GpuStream::new(process),
            launches: LaunchMatcher::default(),
            ranges: MarkedRanges::default(),
            collectives: CollectiveTracker::new(process),
            memory: MemoryInUse::new(process),
            counts: CountCollector::default(),
            pc_samples: PcStream::new(process),
            keeps_symbols: false,
            unfinished_work: 0,
        }
    }

    /// Defines the name of a kernel, given its symbol and the demangled form of that.
    pub fn name_kernel(
        &mut self,
        category: Category,
        symbol: &str,
        demangled: &str,
        part: &mut PartWriter,
    ) -> NameId {
        let shown = if self.keeps_symbols {
            symbol
        } else {
            demangled
        };
        let name = part.name(category, shown);
        self.collectives.note_kernel_name(name, demangled);
        name
    }

    /// Writes an API call that the thread `tid` has made, and remembers it for its work.
    pub fn add_call(
        &mut self,
        mut call: GpuEvent,
        tid: u32,
        arguments: Option<AttachedValues>,
        context: &mut impl Context,
    ) {
        let thread = context.thread(tid, call.start);
        call.origin.thread = Some(thread);
        self.launches
            .add_call(&call, self.ranges.innermost_at(thread, call.start));
        let part = context.part();
        if part.gate().admits(call.start) {
            self.stream.push_with(&call, arguments.as_ref(), part);
        }
    }

    /// Passes the work that has its counters, or needs none, on to wait for its call.
    pub fn match_counted_work(&mut self, part: &mut PartWriter) {
        let mut output = WorkOutput {
            stream: &mut self.stream,
            collectives: &mut self.collectives,
            part,
        };
        for work in self.counts.ready.drain(..) {
            self.launches.add_work(work.event, work.counts, &mut output);
        }
    }

    /// Writes what is ready, or has waited long enough.
    pub fn flush(&mut self, part: &mut PartWriter) {
        self.counts.flush(part);
        self.match_counted_work(part);
        self.pc_samples.flush(part);
        self.launches.flush(&mut WorkOutput {
            stream: &mut self.stream,
            collectives: &mut self.collectives,
            part,
        });
        self.ranges.forget_idle_threads();
        self.stream.flush(part);
        self.collectives.flush(part);
        self.memory.flush(part);
    }

    /// Writes the rest and the gaps, for a process that has ended at `time`.
    pub fn finish(mut self, time: Nanos, part: &mut PartWriter) {
        self.counts.finish(part);
        self.match_counted_work(part);
        self.launches.finish(&mut WorkOutput {
            stream: &mut self.stream,
            collectives: &mut self.collectives,
            part,
        });
        self.collectives.finish(part);
        self.ranges.finish(time, &mut self.stream, part);
        self.flush(part);

        let count = self.unfinished_work;
        if count > 0 {
            let text = format!(
                "{count} GPU operations had not finished when their recording ended, so they have \
                 no times. Synchronise before exiting"
            );
            part.add_gap(Gap::counted("gpu_work_unfinished", count, text));
        }
        self.launches.store_gaps(part);
        self.collectives.store_gaps(part);
        self.ranges.store_gaps(part);
    }
}
