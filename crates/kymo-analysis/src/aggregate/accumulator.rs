//! The [`Accumulator`] trait, which is how anything is computed from the events of a run (a stored
//! recording).
//!
//! An accumulator sees each event once, and keeps sums whose size does not grow with the length of
//! the run. Its result can be merged with another of its kind. So the threads, the ranks or the
//! parts of a run can be summed up apart, stored, and added up later. A part is one recorder's share
//! of a run.
//!
//! To add an accumulator, write a file in `accumulators/` and list it in `accumulators/mod.rs`.

use kymo_store::{
    Arguments, CollectiveEvent, Ending, GpuEvent, NameId, Nanos, Note, PcSample, ProcessId,
    Reading, Region, Run, Sample, StateSpan, ThreadId, Work,
};

use crate::id_map::IdMap;
use crate::stacks::site_reader::KnownSite;

/// A region (a timed interval, such as a traced call) is *long* from this duration on.
pub const LONG_REGION: Nanos = Nanos::from_micros(10);

/// Reads events, and adds them up to a result that can be merged.
///
/// Every method for an event does nothing by default. Calls are dispatched statically, so the
/// methods that an accumulator leaves out cost nothing.
pub trait Accumulator<'a> {
    /// The result, which becomes a field of the `Summary` and is cached with it.
    type Output;

    /// Makes an accumulator that has seen nothing of `run`.
    fn new(run: &'a Run) -> Self;

    /// Takes a sample of a running thread, with what its stack means.
    fn sample(&mut self, _: &Sample, _: KnownSite) {}
    /// Takes a time that a thread spent in one state, with what its stack means if it has one.
    fn span(&mut self, _: &StateSpan, _: Option<KnownSite>) {}
    /// Takes the reading of a counter.
    fn reading(&mut self, _: &Reading) {}
    /// Takes a note, such as a message or a lock's address, on a thread's innermost open region.
    fn note(&mut self, _: ThreadId, _region: NameId, _: Note) {}
    /// Takes a region that has ended, if it is long, is unfinished, has a note, or belongs to a rank
    /// of a parallel job. A run can have billions of others, and only the call tree counts those.
    fn region(&mut self, _: &EndedRegion) {}
    /// Takes the arguments or the hardware counters of the GPU event that comes next.
    fn arguments(&mut self, _: Arguments) {}
    /// Takes work on a GPU, a call that starts some, or a range that the program has marked.
    fn gpu(&mut self, _: &ProcessGpuEvent) {}
    /// Takes a sample of the instruction that a GPU was running.
    fn pc_sample(&mut self, _: &PcSample) {}
    /// Takes a call of NCCL or RCCL, or a kernel that carried one.
    fn collective(&mut self, _: ProcessId, _: &CollectiveEvent) {}

    /// Returns the result, after the last event.
    fn finish(self) -> Self::Output;

    /// Adds `other` to `into`, as if one accumulator had seen the events of both. `ids` translates
    /// every id and time in `other`.
    ///
    /// The events of one thread are never split between the two, nor is the GPU work of one process.
    fn merge(into: &mut Self::Output, other: Self::Output, ids: &IdMap);
}

/// A region that has ended, with what is known of its place.
#[derive(Clone, Copy)]
pub struct EndedRegion {
    /// The thread that it ran on.
    pub thread: ThreadId,
    /// Its name, its times and how it ended.
    pub region: Region,
    /// Whether it lies inside no other region of its name. Only such regions add to a name's total.
    pub is_outermost: bool,
}

impl EndedRegion {
    /// How long the region lasted.
    pub fn duration(&self) -> Nanos {
        self.region.end - self.region.start
    }

    /// Whether the region lasted for [`LONG_REGION`] or more.
    pub fn is_long(&self) -> bool {
        self.duration() >= LONG_REGION
    }
}

/// A GPU event, with what is known of its place.
pub struct ProcessGpuEvent<'e> {
    /// The process that it belongs to.
    pub process: ProcessId,
    /// The event itself.
    pub event: &'e GpuEvent,
    /// Whether it lies inside no marked range of its own name.
    pub is_outermost: bool,
}

impl ProcessGpuEvent<'_> {
    /// The nanoseconds that the event adds to its name's total, in which recursion counts once.
    pub fn total_ns(&self) -> u64 {
        if self.is_outermost {
            self.event.duration().0
        } else {
            0
        }
    }

    /// The event as a region, if it is a call or a marked range on a known thread.
    pub fn as_region(&self) -> Option<EndedRegion> {
        let GpuEvent {
            name,
            start,
            end,
            origin,
            work,
            ..
        } = *self.event;
        if !matches!(work, Work::Call | Work::Range(_)) {
            return None;
        }
        Some(EndedRegion {
            thread: origin.thread?,
            region: Region {
                name,
                start,
                end,
                is_call: true,
                ending: Ending::Returned,
            },
            is_outermost: self.is_outermost,
        })
    }
}

/// Declares the struct of all results and the accumulator that fills it, from a list of
/// `field: Accumulator => Output` lines. That accumulator hands each event to every listed one.
macro_rules! accumulator_list {
    (
        $(#[$results_doc:meta])* pub struct $results:ident;
        $(#[$all_doc:meta])* pub struct $all:ident<$run:lifetime>;
        $($(#[$doc:meta])* $visibility:vis $field:ident: $accumulator:ty => $output:ty,)*
    ) => {
        $(#[$results_doc])*
        #[derive(serde::Serialize, serde::Deserialize)]
        pub struct $results {
            $($(#[$doc])* $visibility $field: $output,)*
        }

        $(#[$all_doc])*
        pub struct $all<$run> {
            $(pub $field: $accumulator,)*
        }

        impl<$run> $crate::aggregate::accumulator::Accumulator<$run> for $all<$run> {
            type Output = $results;

            fn new(run: &$run kymo_store::Run) -> Self {
                Self { $($field: <$accumulator>::new(run),)* }
            }

            fn sample(&mut self, sample: &kymo_store::Sample, known: $crate::stacks::site_reader::KnownSite) {
                $(self.$field.sample(sample, known);)*
            }

            fn span(&mut self, span: &kymo_store::StateSpan, known: Option<$crate::stacks::site_reader::KnownSite>) {
                $(self.$field.span(span, known);)*
            }

            fn reading(&mut self, reading: &kymo_store::Reading) {
                $(self.$field.reading(reading);)*
            }

            fn note(&mut self, thread: kymo_store::ThreadId, region: kymo_store::NameId, note: kymo_store::Note) {
                $(self.$field.note(thread, region, note);)*
            }

            #[inline(always)]
            fn region(&mut self, ended: &$crate::aggregate::accumulator::EndedRegion) {
                $(self.$field.region(ended);)*
            }

            fn arguments(&mut self, arguments: kymo_store::Arguments) {
                $(self.$field.arguments(arguments);)*
            }

            fn gpu(&mut self, gpu: &$crate::aggregate::accumulator::ProcessGpuEvent) {
                $(self.$field.gpu(gpu);)*
            }

            fn pc_sample(&mut self, sample: &kymo_store::PcSample) {
                $(self.$field.pc_sample(sample);)*
            }

            fn collective(&mut self, process: kymo_store::ProcessId, event: &kymo_store::CollectiveEvent) {
                $(self.$field.collective(process, event);)*
            }

            fn finish(self) -> $results {
                $results { $($field: self.$field.finish(),)* }
            }

            fn merge(into: &mut $results, other: $results, ids: &$crate::id_map::IdMap) {
                $(<$accumulator>::merge(&mut into.$field, other.$field, ids);)*
            }
        }
    };
}

pub(crate) use accumulator_list;
