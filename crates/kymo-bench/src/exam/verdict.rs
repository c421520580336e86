//! Judges the findings of one report against the manifest's answer.

use std::fmt::{self, Display};

use serde_json::Value;

use super::folder::Times;
use super::frames::{UserFunctions, is_function};
use super::program::Fault;
use crate::json::{list, number, text};
use crate::rounds::percent_above;

/// How far a finding's cost may be from the measured gain.
pub const COST_TOLERANCE_PERCENT: f64 = 20.0;
/// The share of the time that a repair must gain, for the gain to stand out from the noise.
pub const MIN_GAIN_PERCENT: f64 = 15.0;

/// How the first finding about a faulty program compares with the expected one.
pub struct FaultVerdict {
    times: Times,
    cost_seconds: f64,
    has_right_kind: bool,
    /// Whether the finding has the expected function and the expected rank.
    has_right_place: bool,
    /// The first finding and the expected one, in words.
    found: String,
    expected: String,
}

impl FaultVerdict {
    /// Judges the first finding of `report`. A report without findings is wrong in every way.
    pub fn new(fault: &Fault, user: &UserFunctions, times: Times, report: &Value) -> Self {
        let finding = &report["findings"][0];
        let kind = finding["kind"].as_str().unwrap_or("no finding");
        let rank = finding["rank"].as_u64();
        let frames = blamed_frames(finding, user);
        let is_named = |function: &&str| frames.iter().any(|frame| is_function(frame, function));
        let has_right_function = fault.functions.is_empty() || fault.functions.iter().any(is_named);
        let has_right_rank = fault.rank.is_none() || fault.rank == rank;
        Self {
            times,
            cost_seconds: number(&finding["cost_ns"]) / 1e9,
            has_right_kind: fault.kinds.contains(&kind),
            has_right_place: has_right_function && has_right_rank,
            found: describe(&[kind], &frames[..frames.len().min(2)], rank),
            expected: describe(fault.kinds, fault.functions, fault.rank),
        }
    }

    /// Returns whether the first finding has the expected kind, function and rank.
    pub fn is_right(&self) -> bool {
        self.has_right_kind && self.has_right_place
    }

    /// Returns whether the first finding's cost is near the gain. The cost of a finding of another
    /// kind does not count, as it could be near only by chance.
    pub fn is_cost_near(&self) -> bool {
        self.has_right_kind && self.cost_error_percent().abs() <= COST_TOLERANCE_PERCENT
    }

    /// Returns whether the repair gained too little, which is a flaw of the program or the machine.
    pub fn is_gain_weak(&self) -> bool {
        self.gain_percent() < MIN_GAIN_PERCENT
    }

    fn gain_seconds(&self) -> f64 {
        self.times.faulty_seconds - self.times.repaired_seconds
    }

    fn gain_percent(&self) -> f64 {
        100.0 * self.gain_seconds() / self.times.faulty_seconds
    }

    fn cost_error_percent(&self) -> f64 {
        percent_above(self.cost_seconds, self.gain_seconds())
    }
}

impl Display for FaultVerdict {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "{} {}  gain {:.2} s ({:2.0}%), cost {:.2} s ({:+4.0}%)  {}",
            if self.is_right() { "right" } else { "WRONG" },
            if self.is_cost_near() { "near" } else { "FAR " },
            self.gain_seconds(),
            self.gain_percent(),
            self.cost_seconds,
            self.cost_error_percent(),
            self.found,
        )?;
        if !self.is_right() {
            write!(out, "; expected {}", self.expected)?;
        }
        Ok(())
    }
}

/// The findings that a healthy program should not have got.
pub struct HealthVerdict {
    false_kinds: Vec<String>,
}

impl HealthVerdict {
    /// Judges all findings of `report`. Even a healthy program may have a hot function.
    pub fn new(report: &Value) -> Self {
        let kinds = list(report, "findings").map(|finding| text(&finding["kind"]).to_string());
        Self {
            false_kinds: kinds.filter(|kind| kind != "hot_function").collect(),
        }
    }

    /// Returns whether the program got no false finding.
    pub fn is_clean(&self) -> bool {
        self.false_kinds.is_empty()
    }
}

impl Display for HealthVerdict {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.is_clean() {
            return write!(out, "right       healthy");
        }
        let kinds = self.false_kinds.join(", ");
        write!(out, "WRONG       healthy, but got {kinds}")
    }
}

/// Returns the frames that a finding blames: its `function`, and the innermost user's frame of its
/// `stack`. In an installed application no frame is the user's, so the whole stack counts.
fn blamed_frames<'a>(finding: &'a Value, user: &UserFunctions) -> Vec<&'a str> {
    let mut frames = Vec::from_iter(finding["function"].as_str());
    let stack: Vec<&str> = list(finding, "stack").map(text).collect();
    match stack.iter().rfind(|frame| user.has_frame(frame)) {
        Some(innermost) => frames.push(innermost),
        None => frames.extend(stack.iter().rev()),
    }
    frames.dedup();
    frames
}

fn describe(kinds: &[&str], functions: &[&str], rank: Option<u64>) -> String {
    let mut words = kinds.join(" or ");
    if !functions.is_empty() {
        words += &format!(" in {}", functions.join(" or "));
    }
    if let Some(rank) = rank {
        words += &format!(" on rank {rank}");
    }
    words
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Judges one finding about a program whose rank 1 loses a second in `push`.
    fn judge(finding: Value) -> FaultVerdict {
        let fault = Fault {
            repaired: "",
            kinds: &["rank_straggler"],
            functions: &["push"],
            rank: Some(1),
        };
        let mut user = UserFunctions::default();
        user.add_source("def push():\ndef log():\ndef main():\n");
        let times = Times {
            faulty_seconds: 3.0,
            repaired_seconds: 2.0,
        };
        FaultVerdict::new(&fault, &user, times, &json!({"findings": [finding]}))
    }

    #[test]
    fn only_the_innermost_user_frame_counts() {
        let with_stack =
            |stack| judge(json!({"kind": "rank_straggler", "rank": 1, "stack": stack}));
        assert!(with_stack(["main", "push", "sin"]).is_right());
        assert!(!with_stack(["main", "push", "log"]).is_right());
    }

    #[test]
    fn the_kind_and_the_rank_must_both_be_right() {
        let about = |kind, rank| judge(json!({"kind": kind, "rank": rank, "function": "push"}));
        assert!(about("rank_straggler", 1).is_right());
        assert!(!about("rank_straggler", 0).is_right());
        assert!(!about("hot_function", 1).is_right());
        assert!(!judge(Value::Null).is_right());
    }

    #[test]
    fn a_cost_counts_only_for_the_right_kind() {
        let costing = |kind, cost_ns| judge(json!({"kind": kind, "cost_ns": cost_ns}));
        assert!(costing("rank_straggler", 0.85e9).is_cost_near());
        assert!(!costing("rank_straggler", 1.25e9).is_cost_near());
        assert!(!costing("hot_function", 1e9).is_cost_near());
    }
}
