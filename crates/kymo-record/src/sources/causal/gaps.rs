//! The words that tell the user why `kymo causal` has predicted less than was asked for, and what to change.

use kymo_abi::causal::{CausalNotice, MAX_POINTS};
use kymo_store::Gap;

/// What has happened in a causal run. Its *scope* is the code that the user allows experiments on.
#[derive(Default)]
pub struct RunFacts {
    /// Whether there was anything to measure: a progress point, or the time of the whole run.
    pub has_progress: bool,
    /// Whether the program has more progress points than can be counted.
    pub has_lost_points: bool,
    /// Whether lines are tried, and the sampled code of the scope has none.
    pub lacks_lines: bool,
    pub samples: u64,
    pub samples_in_scope: u64,
    pub experiments: u64,
}

/// The gaps of a run that has ended.
pub fn of_run(facts: &RunFacts) -> Vec<Gap> {
    let mut gaps = Vec::new();
    if !facts.has_progress {
        gaps.push(Gap::new(
            "no_progress_point",
            "No progress point was reached. Pass --progress FUNCTION or --end-to-end, or call \
             kymo_progress()",
        ));
    } else if facts.samples_in_scope > 0 && facts.experiments == 0 {
        gaps.push(Gap::new(
            "no_experiment_ended",
            "The program ended before any experiment did. Give it more work, or pass --end-to-end",
        ));
    }
    if facts.has_lost_points {
        let text = format!(
            "Progress points after the first {MAX_POINTS} are not counted. Use fewer names"
        );
        gaps.push(Gap::new("too_many_progress_points", text));
    }
    gaps.extend(of_scope(facts));
    gaps
}

fn of_scope(facts: &RunFacts) -> Option<Gap> {
    let percent = 100 * facts.samples_in_scope / facts.samples.max(1);
    Some(if facts.samples == 0 {
        Gap::new(
            "no_causal_samples",
            "No thread was sampled: the program used next to no CPU time, or is linked \
             statically. Give it more work, or link it dynamically",
        )
    } else if facts.samples_in_scope == 0 && facts.lacks_lines {
        Gap::new(
            "no_lines_in_scope",
            "The code that ran has no debug information, which --mode line needs. Build with -g, \
             or pass --mode function",
        )
    } else if facts.samples_in_scope == 0 || (percent == 0 && facts.experiments == 0) {
        Gap::new(
            "empty_scope",
            "The scope is empty: next to no sample fell into it. Widen --binary-scope, \
             --source-scope and --function-scope; `kymo run` shows what runs",
        )
    } else if percent < 50 {
        let text = format!(
            "Only {percent}% of the samples fell into the scope, and no other code was tried. For \
             libraries, pass --binary-scope"
        );
        Gap::new("narrow_scope", text)
    } else {
        return None;
    })
}

/// The gap for something that a profiled process has reported, which `number` details.
pub fn of_notice(notice: CausalNotice, number: u64) -> Gap {
    match notice {
        CausalNotice::NoExperiments => Gap::new(
            "threads_outside_experiments",
            "Some threads are neither sampled nor paused, so the predictions may be wrong. Check \
             that they can read the recorder's /proc/PID/fd, and their limits (ulimit -a)",
        ),
        CausalNotice::CoarseExperiments => Gap::new(
            "coarse_experiments",
            "Some threads are sampled only at the kernel's tick rate, as perf is refused, which \
             blurs predictions for short periods. `kymo doctor` gives the remedy",
        ),
        CausalNotice::SignalReserved => Gap::new(
            "signal_reserved",
            format!(
                "The program was kept from changing the handler of signal {number}, which the \
                 experiments use. If it needs that signal, change its number"
            ),
        ),
    }
}

/// The gap for a panic of the thread that runs the experiments.
pub fn runner_failed() -> Gap {
    Gap::new(
        "experiments_failed",
        "The experiments ended early, by a fault in Kymo. Please report this",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn codes(facts: RunFacts) -> Vec<String> {
        of_run(&facts)
            .into_iter()
            .map(|gap| gap.code.into())
            .collect()
    }

    fn sound_run() -> RunFacts {
        RunFacts {
            has_progress: true,
            samples: 1000,
            samples_in_scope: 900,
            experiments: 40,
            ..RunFacts::default()
        }
    }

    #[test]
    fn a_sound_run_has_no_gap() {
        assert!(codes(sound_run()).is_empty());
    }

    #[test]
    fn missing_lines_are_blamed_before_the_scope() {
        let empty = RunFacts {
            samples_in_scope: 0,
            experiments: 0,
            ..sound_run()
        };
        assert_eq!(
            codes(RunFacts {
                lacks_lines: true,
                ..empty
            }),
            ["no_lines_in_scope"]
        );
        assert_eq!(codes(empty), ["empty_scope"]);
    }

    #[test]
    fn a_run_without_progress_is_not_also_called_too_short() {
        let facts = RunFacts {
            has_progress: false,
            experiments: 0,
            ..sound_run()
        };
        assert_eq!(codes(facts), ["no_progress_point"]);
    }
}
