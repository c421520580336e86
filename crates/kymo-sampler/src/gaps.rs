//! What the sampler could not record, counted as it happens and put into words at the end.
//!
//! Each message becomes a *gap* of the recording: a note to the user of what is missing, with its remedy.

use kymo_linux::perf::Session;
use kymo_store::Gap;

use crate::python::Budget;
use crate::stacks::jit::JitRuntime;

/// The counts and facts from which the gaps are written.
#[derive(Default)]
pub struct Shortfalls {
    /// How often the kernel has paused sampling.
    pub throttles: u64,
    /// The threads whose hardware counters could not be opened.
    pub uncounted_threads: u64,
    /// Whether `--sample-threads` has matched no thread so far.
    pub is_choice_unmatched: bool,
    /// Whether permission was lacking to read the program's memory.
    pub is_memory_refused: bool,
    /// For how long switches came too fast to be recorded one by one.
    pub summarised_ns: u64,
    /// The timer samples that were refused, as a loop had kept step with the kernel's tick.
    pub samples_in_step: u64,
    /// The runtimes whose generated code lacked names or callers.
    pub jit_runtimes: Vec<JitRuntime>,
}

impl Shortfalls {
    /// The gaps of the whole recording.
    pub fn gaps(&self, session: Option<&Session>, python_budget: &Budget) -> Vec<Gap> {
        let mut gaps = Vec::new();
        if session.is_some_and(Session::has_untold_losses) {
            gaps.push(Gap::new(
                "uncounted_lost_samples",
                "Some samples were lost without being counted, as a CPU's buffer was full when the \
                 program last ran there. Lower --frequency, or leave the recorder a free CPU",
            ));
        }
        if session.is_some_and(Session::has_strayed) {
            gaps.push(Gap::new(
                "program_left_cpus",
                "The program moved to CPUs that Kymo was not started on, where deep stacks are \
                 truncated and samples may be lost. Bind Kymo to all the CPUs that the program uses",
            ));
        }
        if let count @ 1.. = self.throttles {
            let text = format!(
                "The kernel paused sampling {count} times, as it took too long, so samples are \
                 missing. Lower the rate"
            );
            gaps.push(Gap::counted("sampling_throttled", count, text));
        }
        if self.is_memory_refused {
            gaps.push(Gap::new(
                "memory_reads_refused",
                "Some waits have no stacks, deep stacks are truncated, and any Python frames are \
                 missing: reading the program's memory is refused. It needs ptrace permission; \
                 `kymo doctor` says more",
            ));
        }
        if let count @ 1.. = self.uncounted_threads {
            let text = format!(
                "{count} thread(s) have no CPU counters: they ended at once, or there are too many \
                 open files (ulimit -Hn)"
            );
            gaps.push(Gap::counted("threads_without_counters", count, text));
        }
        if self.is_choice_unmatched {
            gaps.push(Gap::new(
                "no_thread_sampled",
                "--sample-threads matches no thread. `kymo report` lists their names, and numbers \
                 start at 0",
            ));
        }
        if self.summarised_ns > 0 {
            let seconds = self.summarised_ns as f64 / 1e9;
            let text = format!(
                "For {seconds:.2} s, threads switched too often for each switch to be recorded. Their \
                 running, pre-empted and blocked times are the scheduler's totals, and their order in \
                 the timeline is not known"
            );
            gaps.push(Gap::new("switches_summarised", text));
        }
        if let count @ 1.. = self.samples_in_step {
            let text = format!(
                "A loop kept step with the kernel's tick, so timers saw only a part of it. {count} \
                 samples that would have overstated that part count as [not sampled]. Allow perf \
                 to see the rest; `kymo doctor` says how"
            );
            gaps.push(Gap::counted("timers_in_step", count, text));
        }
        if let skipped @ 1.. = python_budget.skipped {
            let text = format!(
                "Reading Python's frames is slow here, so {skipped} of {} samples in Python were \
                 skipped at random, and the others count for them. The shares are fair, but less \
                 precise. At any other --frequency all are read",
                python_budget.samples
            );
            gaps.push(Gap::counted("python_samples_thinned", skipped, text));
        }
        for runtime in &self.jit_runtimes {
            gaps.push(Gap::new("unnamed_generated_code", runtime.advice()));
        }
        gaps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_fell_short_gives_a_gap() {
        let budget = Budget::new(None);
        assert!(Shortfalls::default().gaps(None, &budget).is_empty());
        let throttled = Shortfalls {
            throttles: 3,
            ..Shortfalls::default()
        };
        let [gap] = &throttled.gaps(None, &budget)[..] else {
            panic!("there is not exactly one gap");
        };
        assert!(
            gap.to_string()
                .starts_with("The kernel paused sampling 3 times")
        );
    }
}
