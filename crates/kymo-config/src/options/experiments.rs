//! The options of a causal run.
//!
//! A causal run is a series of *experiments*. Each makes one function or line seem faster, by
//! pausing all other threads while it runs, and measures what the program's progress gains.

use kymo_analysis::CausalResults;
use kymo_patch::Pattern;
use kymo_symbols::SourceFrame;

/// The experiments that a causal run is to try.
#[derive(Clone, Default)]
pub struct Experiments {
    /// The code that an experiment may speed up.
    pub scope: Scope,
    /// The speed-ups to try, in percent. Zero is always tried, and is not listed.
    pub speedups: Vec<u8>,
    /// Whether the whole run is one experiment.
    pub is_end_to_end: bool,
    /// Whether threads are sampled by timers, even where perf is allowed.
    pub wants_timers: bool,
    /// Nanoseconds from the program's start to the first experiment.
    pub delay: u64,
    /// For how many nanoseconds experiments go on. `None` is until the program ends.
    pub duration: Option<u64>,
    /// The seed that shuffles the speed-ups of each round. `None` takes one from the clock.
    pub seed: Option<u64>,
    /// The results of earlier runs that this one adds to.
    pub history: CausalResults,
}

/// The code that experiments may speed up.
#[derive(Clone, Default)]
pub struct Scope {
    /// Whether an experiment speeds up a source line, and not a function.
    pub by_line: bool,
    /// The filter for the paths of binaries. With no scope in it, each process's executable is
    /// tried.
    pub binaries: Filter,
    /// The filter for source files, which also sees `file:line`.
    pub sources: Filter,
    /// The filter for the demangled names of functions.
    pub functions: Filter,
}

impl Scope {
    /// Whether experiments may choose the code of `frame`, going by its source and its function.
    pub fn admits(&self, frame: &SourceFrame) -> bool {
        if self.by_line && frame.line == 0 {
            return false;
        }
        let file = frame.file.as_deref().unwrap_or_default();
        let matches_source = |pattern: &Pattern| {
            pattern.matches_file(file) || pattern.matches_file(&format!("{file}:{}", frame.line))
        };
        let matches_function = |pattern: &Pattern| pattern.matches_function(&frame.function);
        self.sources.admits(matches_source) && self.functions.admits(matches_function)
    }
}

/// The patterns that choose among names of one kind.
#[derive(Clone, Default)]
pub struct Filter {
    /// A name must match one of these patterns, unless there are none.
    pub scope: Vec<Pattern>,
    /// A name must match none of these patterns.
    pub exclude: Vec<Pattern>,
}

impl Filter {
    /// Whether a name passes. `matches` tests that name against one pattern.
    pub fn admits(&self, matches: impl Fn(&Pattern) -> bool) -> bool {
        let is_in_scope = self.scope.is_empty() || self.scope.iter().any(&matches);
        is_in_scope && !self.exclude.iter().any(&matches)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exclusion_wins_over_the_scope() {
        let filter = Filter {
            scope: vec!["^solve".parse().unwrap()],
            exclude: vec!["debug".parse().unwrap()],
        };
        let admits = |name| filter.admits(|pattern| pattern.matches_function(name));
        assert!(admits("solve_grid"));
        assert!(!admits("solve_debug"));
        assert!(!admits("main"));
    }
}
