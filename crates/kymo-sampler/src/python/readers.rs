//! Manages the *readers*: Kymo's threads, one for each CPU, that read Python's frames at each
//! sample. This is the sampler's side. It starts them, tells them which processes run Python, and
//! collects their snapshots.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::budget::{Budget, Cost};
use super::cpu_reader::CpuReader;
use super::process::Process;
use super::shared::Shared;
use super::snapshot::Snapshot;
use super::spare_cpu::SpareCpu;
use kymo_linux::clock;
use kymo_linux::host;
use kymo_linux::perf::Session;

/// With more usable CPUs than this, a CPU gets its reader only once Python has been sampled on it.
const MAX_EAGER_CPUS: usize = 32;
/// How long after a sample the sampler waits for its snapshot.
const SNAPSHOT_TIMEOUT_NS: u64 = 500_000;
/// Pausing takes a system call for each event, and a process that was attached to has many.
const MAX_PAUSING_NS: u64 = 5_000_000;

/// All reader threads.
pub struct Readers {
    shared: Arc<Shared>,
    /// Each CPU's reader, or `None` if its thread could not be started.
    running: BTreeMap<u32, Option<CpuReader>>,
    /// The CPUs that are to get a reader.
    wanted: Vec<u32>,
    spare_cpu: Option<SpareCpu>,
    /// The CPU time of the thread that finds names, as last told.
    symbolizer_ns: u64,
    pub budget: Budget,
}

impl Readers {
    /// `bell` wakes the sampler. `period` is the time that a sample stands for, if readings may be skipped.
    pub fn new(bell: Arc<OwnedFd>, period: Option<u64>) -> Self {
        let shared = Arc::new(Shared::new(bell));
        Self {
            shared,
            running: BTreeMap::new(),
            wanted: Vec::new(),
            spare_cpu: None,
            symbolizer_ns: 0,
            budget: Budget::new(period),
        }
    }

    /// Tells the readers of a process, and of its interpreter if it has one.
    pub fn set_process(&self, pid: u32, python: Option<Arc<Process>>) {
        self.shared.processes().insert(pid, python);
    }

    pub fn remove_process(&self, pid: u32) {
        self.shared.processes().remove(&pid);
    }

    /// Asks for readers on the CPUs that the program is likely to use.
    pub fn want_all(&mut self) {
        if self.spare_cpu.is_none() {
            self.spare_cpu = Some(SpareCpu::new());
            self.look_for_spare_cpu(clock::now(), self.symbolizer_ns);
            let cpus = host::usable_cpus();
            if cpus.len() <= MAX_EAGER_CPUS {
                self.wanted.extend(cpus);
            }
        }
    }

    /// Asks for a reader on a CPU on which Python has run.
    pub fn want(&mut self, cpu: u32) {
        self.want_all();
        if !self.running.contains_key(&cpu) && !self.wanted.contains(&cpu) {
            self.wanted.push(cpu);
        }
    }

    /// Starts the readers that have been asked for, and returns their CPUs.
    pub fn start_wanted(&mut self, session: &Session) -> Vec<u32> {
        let mut started = Vec::new();
        for cpu in self.wanted.drain(..) {
            let reader = session.preview(cpu).and_then(|(preview, signal)| {
                CpuReader::start(cpu, preview, signal, self.shared.clone()).ok()
            });
            started.extend(reader.is_some().then_some(cpu));
            self.running.insert(cpu, reader);
        }
        started
    }

    /// Pauses or resumes the readers for the next round, as the budget demands.
    pub fn plan_round(&mut self, session: &Session) {
        let readings = self.shared.readings.load(Relaxed);
        let cost = Cost {
            readings,
            total_ns: self.shared.cost_ns.load(Relaxed),
        };
        if let Some(is_paused) = self.budget.plan_round(cost, clock::now()) {
            let began = clock::own_cpu_time();
            session.pause_signals(is_paused);
            if clock::own_cpu_time() - began > MAX_PAUSING_NS {
                self.budget.give_up();
            }
        }
    }

    /// Stops all readers, and returns their CPUs.
    pub fn stop(&mut self) -> Vec<u32> {
        self.spare_cpu = None;
        self.wanted.clear();
        let all = std::mem::take(&mut self.running).into_iter();
        all.filter_map(|(cpu, reader)| reader.map(|_| cpu))
            .collect()
    }

    /// The snapshot for a sample. One that was taken a moment ago may still be on its way.
    pub fn take(&self, cpu: u32, tid: u32, time: u64) -> Option<Snapshot> {
        let reader = self.running.get(&cpu)?.as_ref()?;
        while reader.served_until() < time && clock::now() < time + SNAPSHOT_TIMEOUT_NS {
            std::thread::sleep(Duration::from_micros(20));
        }
        self.shared.snapshots().remove(&(tid, time))
    }

    /// Drops the snapshots of samples up to `time`, which nobody has asked for.
    pub fn discard_until(&self, time: u64) {
        if !self.running.is_empty() {
            self.shared
                .snapshots()
                .retain(|(_, sampled), _| *sampled > time);
        }
    }

    /// Tells the readers whether they may use another CPU than the program's.
    pub fn look_for_spare_cpu(&mut self, now: u64, symbolizer_ns: u64) {
        self.symbolizer_ns = symbolizer_ns;
        if let Some(spare) = &mut self.spare_cpu {
            self.shared
                .has_spare_cpu
                .store(spare.look(now, symbolizer_ns), Relaxed);
        }
    }

    /// Whether a reader has lacked the permission to read the program's memory.
    pub fn is_refused(&self) -> bool {
        self.shared.is_refused.load(Relaxed)
    }
}
