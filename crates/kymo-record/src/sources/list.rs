//! [`Sources`]: the list of all *sources*, each of which records one kind of data. It hands each step of a
//! recording, and each message from a profiled process, to them in turn.

use std::io;

use kymo_config::Options;
use kymo_store::{NameId, PartWriter, RegionDuration};

use super::budget::Budget;
use super::causal::CausalSource;
use super::counters::CounterSource;
use super::functions::FunctionSource;
use super::gpu::GpuSource;
use super::mpi::MpiSource;
use super::python::PythonSource;
use super::runtimes::RuntimeSource;
use super::sampling::SamplingSource;
use super::source::{Losses, Source};
use super::va_api;
use crate::ipc::listener::AgentRequest;
use crate::process::messages::{BadMessage, Message, MessageHandler, Sender};
use crate::process::table::Processes;
use crate::recording::Recording;
use crate::rings::handler::{CallHandler, CallTracker, ImageId};

/// One source of each kind. Those in named fields are also used directly: by the loop that drains the
/// programs' buffers, which must make no virtual calls, or by the code that opens recording windows.
pub struct Sources {
    pub sampling: SamplingSource,
    pub gpu: GpuSource,
    pub functions: FunctionSource,
    python: PythonSource,
    mpi: MpiSource,
    others: Vec<Box<dyn Source>>,
    runtimes: RuntimeSource,
    /// The limit on the cost of tracing, if the user has set one.
    budget: Option<Budget>,
}

impl Sources {
    /// Prepares to record the process `attached`, or else the next child of the calling thread. No thread
    /// is started yet.
    pub fn new(options: &Options, attached: Option<u32>) -> io::Result<Self> {
        let functions = FunctionSource::new(options);
        let others: Vec<Box<dyn Source>> = vec![
            Box::new(CounterSource::new(options)),
            Box::new(CausalSource::new(options, functions.planner())?),
            Box::new(va_api::VaApiSource),
        ];
        let mut sources = Self {
            sampling: SamplingSource::new(options, attached),
            gpu: GpuSource::new(options),
            functions,
            python: PythonSource::new(options),
            mpi: MpiSource::default(),
            others,
            runtimes: RuntimeSource::new(options),
            budget: options.budget.map(|share| Budget::new(share, options)),
        };
        let libraries = sources
            .all()
            .flat_map(|source| source.libraries())
            .copied()
            .collect();
        sources.runtimes.libraries = libraries;
        Ok(sources)
    }

    /// Every source. Sampling is first, as its events define the processes that the others' refer to. The
    /// runtimes are last, as they take the names of all libraries that no other source has taken.
    pub fn all(&mut self) -> impl DoubleEndedIterator<Item = &mut dyn Source> {
        let first: [&mut dyn Source; 5] = [
            &mut self.sampling,
            &mut self.gpu,
            &mut self.functions,
            &mut self.python,
            &mut self.mpi,
        ];
        let others = self
            .others
            .iter_mut()
            .map(|source| &mut **source as &mut dyn Source);
        first
            .into_iter()
            .chain(others)
            .chain([&mut self.runtimes as &mut dyn Source])
    }

    /// Tells every source of the processes and programs that have appeared since the last call.
    pub fn announce_changes(&mut self, processes: &mut Processes, recording: &mut Recording) {
        for change in processes.take_changes() {
            for source in self.all() {
                source.process_changed(&change, recording);
            }
        }
    }

    /// Has every source store the events that it has fetched.
    pub fn store_events(&mut self, processes: &mut Processes, recording: &mut Recording) {
        for index in 0..self.all().count() {
            if let Some(source) = self.all().nth(index) {
                source.store_events(processes, recording);
            }
            self.announce_changes(processes, recording);
        }
    }

    /// Offers a profiled process's request to each source, until one takes it.
    pub fn take_request(&mut self, mut request: AgentRequest, recording: &mut Recording) {
        for source in self.all() {
            match source.take_request(request, recording) {
                Some(declined) => request = declined,
                None => return,
            }
        }
    }

    /// How much all sources together have lost so far.
    pub fn losses(&mut self) -> Losses {
        let mut sum = Losses::default();
        for source in self.all() {
            let Losses { events, samples } = source.losses();
            sum.events = sum.events.saturating_add(events);
            sum.samples = sum.samples.saturating_add(samples);
        }
        sum
    }

    /// Stops tracing the functions that make a process overspend its budget. All that the processes wrote
    /// before `now` must have been drained.
    pub fn keep_budget(&mut self, now: u64, processes: &mut Processes, recording: &mut Recording) {
        let Some(budget) = &mut self.budget else {
            return;
        };
        if let Err(gap) = budget.keep(
            now,
            &mut self.functions,
            &mut self.python,
            processes,
            &mut recording.part,
        ) {
            recording.part.add_gap(gap);
            self.budget = None;
        }
        // A function's entry is unpatched before its exits, which then have no match.
        if self.functions.names.has_retired() {
            recording.ring_losses.omits_entries = true;
        }
    }
}

impl CallHandler for Sources {
    #[inline(always)]
    fn known_functions(&self) -> &[NameId] {
        self.functions.names.by_probe_id()
    }

    #[inline]
    fn function_name(&mut self, probe_id: u32, part: &mut PartWriter) -> Option<NameId> {
        self.functions.names.name(probe_id, part)
    }

    #[inline]
    fn call_tracker(&mut self, image: ImageId) -> &mut impl CallTracker {
        self.mpi.tracker(image)
    }

    fn regions_ended(&mut self, image: ImageId, ring: usize, ended: &[RegionDuration]) {
        if let Some(budget) = &mut self.budget {
            budget.charge(image, ring, ended);
        }
    }
}

impl MessageHandler for Sources {
    fn message(
        &mut self,
        message: Message,
        sender: &mut Sender,
        recording: &mut Recording,
    ) -> Result<(), BadMessage> {
        for source in self.all() {
            let result = source.message(message, sender, recording);
            if result != Err(BadMessage::UnknownId) {
                return result;
            }
        }
        Err(BadMessage::UnknownId)
    }

    fn image_ended(&mut self, image: ImageId, time: u64, recording: &mut Recording) {
        for source in self.all() {
            source.image_ended(image, time, recording);
        }
        if let Some(budget) = &mut self.budget {
            budget.close_account(image);
        }
    }
}
