//! Scores a sampled profile against the truth that the program measured in the same run.
//!
//! A score has the error of each function's share of the CPU time, and the share of *impossible*
//! stacks, in which functions nest in a way that the program never calls them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use anyhow::{Context, Result};
use serde_json::Value;

/// What a program printed about itself. `workloads/accuracy/truth.py` describes the format.
pub struct Truth {
    pub pid: u64,
    /// Each measured function's share of the whole CPU time, callees included.
    percents: BTreeMap<String, f64>,
    /// The ways in which the functions can nest, outermost first. Every function is in one.
    paths: Vec<Vec<String>>,
}

impl Truth {
    /// Finds the line that starts with `truth` in a program's output.
    pub fn parse(output: &str) -> Result<Self> {
        let line = output.lines().find_map(|line| line.strip_prefix("truth "));
        let truth: Value = serde_json::from_str(line.context("the program printed no truth")?)?;
        let total_ns = truth["total_ns"]
            .as_f64()
            .context("the truth has no total")?;
        let pid = truth["pid"]
            .as_u64()
            .context("the truth has no process id")?;

        let mut paths: Vec<Vec<String>> = Vec::new();
        for path in truth["paths"]
            .as_array()
            .context("the truth has no paths")?
        {
            let path = path.as_str().context("a path is not a string")?;
            paths.push(path.split(';').map(str::to_owned).collect());
        }
        let mut percents = BTreeMap::new();
        for (name, ns) in truth["functions"]
            .as_object()
            .context("the truth has no functions")?
        {
            let ns = ns.as_f64().context("a time is not a number")?;
            percents.insert(name.clone(), 100.0 * ns / total_ns);
            if !paths.iter().any(|path| path.contains(name)) {
                paths.push(vec![name.clone()]);
            }
        }
        Ok(Self {
            pid,
            percents,
            paths,
        })
    }

    /// Whether the program's functions can nest as they do in this stack. A stack that is marked
    /// as truncated may lack the outer ones.
    fn allows(&self, stack: &Stack) -> bool {
        let mut nesting: Vec<String> = Vec::new();
        for frame in &stack.frames {
            let name = bare_name(frame).to_owned();
            let is_known = self.paths.iter().any(|path| path.contains(&name));
            if is_known && nesting.last() != Some(&name) {
                nesting.push(name);
            }
        }
        if nesting.is_empty() {
            return true;
        }
        let is_truncated = stack.frames.iter().any(|frame| frame == "[truncated]");
        self.paths.iter().any(|path| {
            path.starts_with(&nesting)
                || is_truncated && path.windows(nesting.len()).any(|part| part == nesting)
        })
    }
}

/// One distinct stack of a profile, and how often it was sampled.
pub struct Stack {
    /// The functions, outermost first, as the profiler spells them.
    pub frames: Vec<String>,
    pub samples: f64,
}

/// What a profiler has reported about one run.
pub struct Profile {
    /// Each function's share of the profile, callees included, by its bare name.
    pub percents: BTreeMap<String, f64>,
    pub stacks: Vec<Stack>,
}

impl Profile {
    /// The profile of a tool whose samples all weigh the same.
    pub fn from_stacks(stacks: Vec<Stack>) -> Self {
        let mut profile = Self {
            percents: BTreeMap::new(),
            stacks,
        };
        let total = profile.samples();
        for stack in &profile.stacks {
            let names: BTreeSet<_> = stack.frames.iter().map(|frame| bare_name(frame)).collect();
            for name in names {
                *profile.percents.entry(name.into()).or_default() += 100.0 * stack.samples / total;
            }
        }
        profile
    }

    fn samples(&self) -> f64 {
        self.stacks.iter().map(|stack| stack.samples).sum()
    }

    fn percent_of_stacks(&self, counts: impl Fn(&Stack) -> bool) -> f64 {
        let mut samples = 0.0;
        for stack in self.stacks.iter().filter(|stack| counts(stack)) {
            samples += stack.samples;
        }
        100.0 * samples / self.samples().max(1.0)
    }

    /// The share, in the whole profile, of the innermost frame that is most often under `function`.
    fn percent_of_innermost(&self, function: &str) -> f64 {
        let mut innermost: BTreeMap<&String, f64> = BTreeMap::new();
        for stack in &self.stacks {
            let is_under = stack
                .frames
                .iter()
                .any(|frame| bare_name(frame) == function);
            if is_under && let Some(frame) = stack.frames.last() {
                *innermost.entry(frame).or_default() += stack.samples;
            }
        }
        let commonest = innermost
            .into_iter()
            .max_by(|(_, left), (_, right)| left.total_cmp(right));
        let Some((frame, _)) = commonest else {
            return 0.0;
        };
        self.percent_of_stacks(|stack| stack.frames.contains(frame))
    }
}

/// A function's name without what profilers add: `work (app.py:3)`, `py::work:/app.py`, `work()`.
pub fn bare_name(frame: &str) -> &str {
    if let Some(python) = frame.strip_prefix("py::") {
        return python.split(':').next().unwrap_or(python);
    }
    frame.split(['(', ' ']).next().unwrap_or(frame)
}

/// Which figure of a profile is compared with a function's true share.
#[derive(Clone, Copy)]
pub enum Scoring {
    /// The function's own share, callees included.
    Inclusive,
    /// The share of the frame in which the function spends its time, whatever that is called. It is
    /// wrong if the profiler merges that frame with others, as it may a lambda.
    Innermost,
}

/// One function's share of the CPU time, as it was and as the profile shows it.
pub struct Share {
    function: String,
    true_percent: f64,
    shown_percent: f64,
}

impl Share {
    fn error(&self) -> f64 {
        (self.shown_percent - self.true_percent).abs()
    }
}

/// How near one profile is to the truth. Errors are in percentage points.
pub struct Score {
    pub shares: Vec<Share>,
    /// The share of the samples whose stacks cannot have occurred.
    pub impossible_percent: f64,
    samples: f64,
}

impl Score {
    pub fn new(truth: &Truth, profile: &Profile, scoring: Scoring) -> Self {
        let mut shares = Vec::new();
        for (function, &true_percent) in &truth.percents {
            let shown_percent = match scoring {
                Scoring::Inclusive => profile.percents.get(function).copied().unwrap_or(0.0),
                Scoring::Innermost => profile.percent_of_innermost(function),
            };
            shares.push(Share {
                function: function.clone(),
                true_percent,
                shown_percent,
            });
        }
        let impossible_percent = profile.percent_of_stacks(|stack| !truth.allows(stack));
        Self {
            shares,
            impossible_percent,
            samples: profile.samples(),
        }
    }

    pub fn mean_error(&self) -> f64 {
        self.shares.iter().map(Share::error).sum::<f64>() / self.shares.len() as f64
    }

    pub fn largest_error(&self) -> f64 {
        self.shares.iter().map(Share::error).fold(0.0, f64::max)
    }
}

impl Display for Score {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "{} samples, {:.2}% impossible",
            self.samples, self.impossible_percent
        )?;
        for Share {
            function,
            true_percent,
            shown_percent,
        } in &self.shares
        {
            write!(
                out,
                "; {function} {shown_percent:.1}% (true {true_percent:.1})"
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn score(stacks: &[(&str, f64)], scoring: Scoring) -> Score {
        let output = r#"truth {"pid": 1, "total_ns": 1000, "paths": ["left;apple"],
            "functions": {"left": 250, "right": 750}}"#;
        let truth = Truth::parse(&output.replace('\n', " ")).unwrap();
        let stacks = stacks.iter().map(|&(frames, samples)| Stack {
            frames: frames.split(';').map(str::to_owned).collect(),
            samples,
        });
        Score::new(&truth, &Profile::from_stacks(stacks.collect()), scoring)
    }

    #[test]
    fn errors_are_in_points_of_the_whole_profile() {
        let stacks = [
            ("main;left (a.py:1);left", 35.0),
            ("py::right:/a.py", 45.0),
            ("main", 20.0),
        ];
        let score = score(&stacks, Scoring::Inclusive);
        assert_eq!((score.mean_error(), score.largest_error()), (20.0, 30.0));
    }

    #[test]
    fn a_stack_is_impossible_unless_it_follows_a_path() {
        let stacks = [
            ("main;left;helper;apple", 60.0),
            ("[truncated];apple", 25.0),
            ("main;apple", 8.0),
            ("main;right;apple", 4.0),
            ("main;right;left", 2.0),
            ("[truncated];right;apple", 1.0),
        ];
        assert_eq!(score(&stacks, Scoring::Inclusive).impossible_percent, 15.0);
    }

    #[test]
    fn merged_innermost_frames_are_an_error() {
        let merged = [("left;lambda", 25.0), ("right;lambda", 75.0)];
        assert_eq!(score(&merged, Scoring::Innermost).largest_error(), 75.0);
        let apart = [
            ("left;lambda (a.cpp:1)", 25.0),
            ("right;lambda (a.cpp:2)", 75.0),
        ];
        assert_eq!(score(&apart, Scoring::Innermost).largest_error(), 0.0);
    }
}
