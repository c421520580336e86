//! Estimates how much of the critical path each function and kernel has.
//!
//! The path says only how long it stays on each thread and GPU stream. That time is shared out among
//! functions in the proportions in which they ran overall.

use kymo_store::{Category, Name, NameId, Run, ThreadId, is_collective_kernel};
use rustc_hash::FxHashMap;

use crate::aggregate::accumulators::Summary;
use crate::aggregate::wait_class::WaitClass;
use crate::cpu::compensation::{AGENT_MARKER, Compensated};
use crate::waits::critical_path::CriticalPath;
use crate::waits::walk::Actor;

/// What the critical path is spent on.
#[derive(Default)]
pub struct PathTimes {
    /// The nanoseconds of each function and kernel that the user could make faster.
    pub by_function: FxHashMap<NameId, u64>,
    /// The time that only the recording adds.
    pub probes_ns: u64,
}

impl PathTimes {
    pub fn of(run: &Run, summary: &Summary, path: &CriticalPath) -> Self {
        let mut times = Self::default();
        let mut on_threads_ns = 0;
        let mut on_streams_ns = 0;
        for leg in &path.legs {
            match leg.actor {
                Actor::Thread(thread) => {
                    let working_ns = leg.total_ns - leg.waiting_ns;
                    on_threads_ns += working_ns;
                    times.share_out(working_ns, &sampled_work(thread, run, summary));
                }
                Actor::Stream(_) => on_streams_ns += leg.total_ns,
            }
        }
        // Samples show the probes as a function of their own.
        for (name, time_ns) in &times.by_function {
            if run.text(*name) == AGENT_MARKER {
                times.probes_ns += time_ns;
            }
        }
        let has_samples = summary.profile.on_cpu.root().calls > 0;
        if !has_samples {
            times.share_out_traced(on_threads_ns, run, summary);
        }
        let gpu_work = [Category::KERNELS, Category::COPIES];
        times.share_out(
            on_streams_ns,
            &own_times(gpu_work.as_flattened(), run, summary),
        );
        times
            .by_function
            .retain(|name, _| is_tunable(&run.names[name.index()]));
        times
    }

    /// Adds `parts`, scaled down if they are more than `time_ns` together. Returns the scale.
    fn share_out(&mut self, time_ns: u64, parts: &[(NameId, u64)]) -> f64 {
        let sum: f64 = parts.iter().map(|(_, part_ns)| *part_ns as f64).sum();
        let scale = (time_ns as f64 / sum).min(1.0);
        for (name, part_ns) in parts {
            *self.by_function.entry(*name).or_default() += (*part_ns as f64 * scale) as u64;
        }
        scale
    }

    /// Shares `time_ns` out by traced times, and moves the probes' cost from those to `probes_ns`.
    fn share_out_traced(&mut self, time_ns: u64, run: &Run, summary: &Summary) {
        let measured = own_times(&[Category::Host, Category::Process], run, summary);
        let scale = self.share_out(time_ns, &measured);
        let scaled = |time_ns: u64| (time_ns as f64 * scale) as u64;
        let compensated = Compensated::of(run, summary).regions;
        for (name, measured_ns) in measured {
            let own_ns = scaled(compensated[name.index()].self_ns);
            self.probes_ns += scaled(measured_ns).saturating_sub(own_ns);
            self.by_function.insert(name, own_ns);
        }
    }
}

/// The sampled time of each function in which `thread` worked. Samples of other events are no time.
fn sampled_work(thread: ThreadId, run: &Run, summary: &Summary) -> Vec<(NameId, u64)> {
    if !run.sampling.is_clock {
        return Vec::new();
    }
    let functions = summary.profile.threads[thread.index()].functions.iter();
    let working = functions.filter(|(function, _)| !summary.profile.is_waiting(*function));
    working
        .map(|(function, samples)| (*function, samples.weight))
        .collect()
}

fn own_times(categories: &[Category], run: &Run, summary: &Summary) -> Vec<(NameId, u64)> {
    let names = summary.longest_names(run, categories).into_iter();
    names
        .map(|name| (name, summary.totals(name).self_ns))
        .collect()
}

/// Whether `name` is code of the program's. Copies, communication and waits have other findings.
fn is_tunable(name: &Name) -> bool {
    name.category != Category::Process
        && !Category::COPIES.contains(&name.category)
        && !is_collective_kernel(name.plain())
        && WaitClass::of(name).is_none()
        && !name.is_marker()
}
