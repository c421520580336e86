//! [`FunctionSource`]: the storing thread's side of function tracing.
//!
//! Planning and patching a process take long, so each gets a thread. Those leave what they have done with
//! the [`Planner`], and this picks it up from there.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use kymo_abi::config::AgentConfig;
use kymo_abi::handshake::Step;
use kymo_abi::message::{AgentMessage, NoticeKind, items};
use kymo_abi::region_metrics::{MAX_METRICS, UNKNOWN};
use kymo_abi::tracing::{FiberStack, MetricValues, SignalStack, TracingNotice, TracingSwitch};
use kymo_config::{Options, RegionMetric};
use kymo_linux::{perf, ptrace};
use kymo_store::{Category, Gap};
use rustc_hash::{FxHashMap, FxHashSet};

use super::coverage::CoverageWriter;
use super::handshake::Exchange;
use super::names::FunctionNames;
use super::planner::Planner;
use super::process_code::ProcessCode;
use super::{injection, region_metrics};
use crate::ipc::listener::AgentRequest;
use crate::process::changes::ProcessChange;
use crate::process::messages::{BadMessage, Message, Sender};
use crate::process::table::Processes;
use crate::process::target::is_gone;
use crate::recording::Recording;
use crate::sources::probe_costs::ProbeCosts;
use crate::sources::source::{Flush, Source, Start, thread_failed};

/// How often the code of a process is tried to be restored, when the recorder leaves it.
const RESTORE_ATTEMPTS: usize = 10;

/// The source of traced functions and of coverage.
pub struct FunctionSource {
    pub names: FunctionNames,
    planner: Arc<Planner>,
    /// Whether the user has selected functions. An instrumented file is traced even without that.
    has_selection: bool,
    wanted_metrics: Vec<RegionMetric>,
    /// The metrics that this machine allows, as the agent takes them.
    encoded_metrics: Arc<[u8]>,
    /// The patches of each process, by its system id.
    code: FxHashMap<u32, ProcessCode>,
    /// The thread that is loading the agent into a process that Kymo has attached to.
    injection: Option<JoinHandle<()>>,
    coverage: CoverageWriter,
    probe_costs: ProbeCosts,
}

impl FunctionSource {
    /// A source that has planned for no binary yet.
    pub fn new(options: &Options) -> Self {
        let planner = Arc::new(Planner::new(options));
        Self {
            names: FunctionNames::new(planner.clone()),
            planner,
            has_selection: options.selection.is_some(),
            wanted_metrics: options.region_metrics.clone(),
            encoded_metrics: Arc::default(),
            code: FxHashMap::default(),
            injection: None,
            coverage: CoverageWriter::default(),
            probe_costs: ProbeCosts::new(Category::Host),
        }
    }

    /// The plans, for use on other threads.
    pub fn planner(&self) -> Arc<Planner> {
        self.planner.clone()
    }

    /// The probe ids of the functions that open recording windows, in ascending order.
    pub fn trigger_ids(&self) -> Vec<u32> {
        self.planner.trigger_ids()
    }

    /// Whether the agent is being loaded into a process that Kymo has attached to.
    pub fn is_injecting(&self) -> bool {
        self.injection.is_some()
    }

    /// Returns true once, when the loading of the agent has ended.
    pub fn take_ended_injection(&mut self) -> bool {
        self.injection
            .take_if(|thread| thread.is_finished())
            .is_some()
    }

    /// Patches and restores functions in all processes, as they are wanted now.
    pub fn update_code(&mut self, processes: &Processes) {
        // A thread can have only one tracer, and the injection is that for now.
        if self.is_injecting() {
            return;
        }
        let version = self.planner.wanted_version();
        self.take_installed();
        for (pid, code) in &mut self.code {
            if let Some(image) = processes
                .get(*pid)
                .and_then(|process| process.image.as_ref())
            {
                code.update(*pid, version, &self.planner, || {
                    self.names.probe_ids(&image.open_names())
                });
            }
        }
    }

    /// Removes all patches from the processes, which are to run on without Kymo.
    pub fn restore_code(&mut self, processes: &Processes) {
        if let Some(thread) = self.injection.take() {
            let _ = thread.join();
        }
        self.planner
            .change_wanted(|wanted| wanted.is_leaving = true);
        self.take_installed();
        for pid in processes.running().map(|process| process.record.pid) {
            if let Some(code) = self.code.get_mut(&pid)
                && let Err(error) = restore(code, pid, &self.planner)
                && !is_gone(pid)
            {
                let text = format!(
                    "Process {pid} stays patched, and runs a little slower: {}",
                    ptrace::explain(&error)
                );
                self.planner
                    .add_gap(Gap::new("process_stays_patched", text));
            }
        }
    }

    fn take_installed(&mut self) {
        for installed in self.planner.take_installed() {
            self.code
                .entry(installed.pid)
                .or_default()
                .add(installed.module);
        }
    }

    /// Stores what the threads that plan and patch have learned.
    fn store_reports(&mut self, recording: &mut Recording) {
        let reports = self.planner.take_reports();
        for cost in reports.probe_costs {
            self.probe_costs.store(cost, recording);
        }
        for module in reports.modules {
            recording.part.module(module);
        }
        for gap in reports.gaps {
            recording.part.add_gap(gap);
        }
        for covered in reports.covered {
            self.coverage.add(covered, &mut recording.part);
        }
    }
}

impl Source for FunctionSource {
    fn configure_agent(&self, config: &mut AgentConfig<String>) {
        config.functions = self.has_selection;
    }

    fn start(&mut self, start: &Start, recording: &mut Recording) {
        self.encoded_metrics =
            region_metrics::define(&self.wanted_metrics, &mut recording.part).into();
        if let Some(agent) = start.agent.filter(|_| start.is_attached) {
            match injection::start(start.pid, agent.into(), start.socket.into(), self.planner()) {
                Ok(thread) => self.injection = Some(thread),
                Err(error) => recording.part.add_gap(thread_failed("Functions", &error)),
            }
        }
    }

    fn process_changed(&mut self, change: &ProcessChange, _: &mut Recording) {
        match change {
            // The system has reused the id.
            ProcessChange::Added { pid, .. } => _ = self.code.remove(pid),
            // A fork has its parent's patches. The parent of a program without rings has none.
            ProcessChange::ImageStarted(image) if image.has_rings => {
                self.take_installed();
                if let Some(parent) = image.forked_from.and_then(|parent| self.code.get(&parent)) {
                    self.code.insert(
                        image.pid,
                        parent.copy_for_child(self.planner.wanted_version()),
                    );
                }
            }
            _ => {}
        }
    }

    /// Patches the process at the other end, on a thread of its own.
    fn take_request(
        &mut self,
        request: AgentRequest,
        recording: &mut Recording,
    ) -> Option<AgentRequest> {
        if request.step != Step::Module {
            return Some(request);
        }
        // A process is not patched for a recording that has stopped.
        if recording.part.stop().is_some() {
            return None;
        }
        let exchange = Exchange {
            socket: request.socket,
            pid: request.pid,
            planner: self.planner(),
            metrics: self.encoded_metrics.clone(),
            sampler: recording.sampler.clone(),
        };
        if let Err(error) = thread::Builder::new().spawn(move || exchange.serve()) {
            let text = format!("A process ran untraced, as no thread could plan for it: {error}");
            self.planner
                .add_gap(Gap::new("planning_thread_failed", text));
        }
        None
    }

    fn message(
        &mut self,
        message: Message,
        sender: &mut Sender,
        recording: &mut Recording,
    ) -> Result<(), BadMessage> {
        match message.id {
            MetricValues::ID => {
                let values = items::<u64>(message.payload).take(MAX_METRICS);
                let known = values.map(|value| (value != UNKNOWN).then_some(value));
                sender.stack()?.regions.measure(known.collect());
            }
            FiberStack::ID => {
                let (FiberStack(stack), _) = message.decode()?;
                sender
                    .image
                    .fibers
                    .declare(stack.addresses().ok_or(BadMessage::Malformed)?);
            }
            SignalStack::ID => {
                let (SignalStack(stack), _) = message.decode()?;
                sender.stack()?.signal_stack = stack.addresses().ok_or(BadMessage::Malformed)?;
            }
            TracingSwitch::ID => {
                let (
                    TracingSwitch {
                        is_on,
                        is_inherited,
                    },
                    _,
                ) = message.decode()?;
                sender.stack()?.is_muted = is_on == 0;
                recording.ring_losses.omits_entries = true;
                if is_inherited != 0 {
                    sender.image.mutes_new_threads = is_on == 0;
                }
            }
            TracingNotice::ID => {
                let (notice, error_number) = message.notice()?;
                recording.part.add_gap(gap_for(
                    notice,
                    &io::Error::from_raw_os_error(error_number as i32),
                ));
            }
            _ => return Err(BadMessage::UnknownId),
        }
        Ok(())
    }

    fn set_paused(&mut self, is_paused: bool, _: &mut Recording) {
        self.planner
            .change_wanted(|wanted| wanted.is_paused = is_paused);
    }

    fn flush(&mut self, flush: Flush, processes: &Processes, recording: &mut Recording) {
        self.store_reports(recording);
        if flush == Flush::Complete || self.coverage.is_due() {
            self.coverage.store_hits(&mut recording.part);
        }
        self.names.declarations.store(&mut recording.part);
        self.code.retain(|pid, _| processes.get(*pid).is_some());
    }

    fn finish(&mut self, recording: &mut Recording) {
        self.names.declarations.finish(&mut recording.part);
        self.planner.report_unmatched_patterns();
        self.store_reports(recording);
    }
}

/// Tries several times to remove a process's patches, and returns the last error.
fn restore(code: &mut ProcessCode, pid: u32, planner: &Planner) -> io::Result<()> {
    let mut result = Ok(());
    for _ in 0..RESTORE_ATTEMPTS {
        result = code.switch(pid, planner, FxHashSet::default);
        if result.is_ok() {
            break;
        }
    }
    result
}

fn gap_for(notice: TracingNotice, error: &io::Error) -> Gap {
    match notice {
        TracingNotice::NoCounter => Gap::new(
            "region_metric_refused",
            format!(
                "Some threads' regions lack an event of --region-metrics: {}",
                perf::explain(error)
            ),
        ),
        TracingNotice::UnofferedModule => Gap::new(
            "late_library_not_traced",
            format!(
                "A library that was loaded later is not traced, as its process could not reach the \
                 recorder: {error}. Raise ulimit -n, or link it or preload it"
            ),
        ),
    }
}
