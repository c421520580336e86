//! One row of the benchmark's result, which is a Markdown table.
//!
//! A row has Kymo's figure, and may set it beside a *peer* (another tool that does the same job), a
//! *limit* (what the job costs without any of Kymo's own work) and *targets* that it should meet.

use std::fmt::{self, Display};

/// The first two lines of the table.
pub const HEADING: &str =
    "| Measure | Kymo | Peer | Limit | Target | Met |\n|---|---|---|---|---|---|";

/// One measured figure, with what it is compared to.
pub struct Row {
    /// What was measured, in words.
    measure: String,
    unit: &'static str,
    kymo: f64,
    /// The text of the peers' cell.
    peer: String,
    /// The text of the limit's cell.
    limit: String,
    /// The text of each target.
    targets: Vec<String>,
    /// Whether Kymo's figure meets every target.
    is_met: bool,
}

impl Row {
    /// Makes a row that has only Kymo's figure.
    pub fn new(measure: &str, kymo: f64, unit: &'static str) -> Self {
        Self {
            measure: measure.into(),
            unit,
            kymo,
            peer: String::new(),
            limit: String::new(),
            targets: Vec::new(),
            is_met: true,
        }
    }

    /// Adds another tool's figure.
    pub fn peer(mut self, name: &str, value: f64) -> Self {
        let separator = if self.peer.is_empty() { "" } else { ", " };
        self.peer += &format!("{separator}{} ({name})", self.figure(value));
        self
    }

    /// Adds another tool's figure, and the target that Kymo's is at most `share` of it.
    pub fn within_peer(self, name: &str, value: f64, share: f64) -> Self {
        self.peer(name, value).ratio("peer", value, share)
    }

    /// Sets what the job costs without Kymo's own work.
    pub fn limit(self, name: &str, value: f64) -> Self {
        Self {
            limit: format!("{} ({name})", self.figure(value)),
            ..self
        }
    }

    /// Sets the limit, and adds the target that Kymo's figure is at most `factor` times that.
    pub fn within_limit(self, name: &str, value: f64, factor: f64) -> Self {
        self.limit(name, value).ratio("limit", value, factor)
    }

    /// Adds the target that Kymo's figure does not exceed `bound`.
    pub fn at_most(self, bound: f64) -> Self {
        let text = format!("≤ {bound} {}", self.unit);
        let is_met = self.kymo <= bound;
        self.target(text, is_met)
    }

    /// Adds the target that Kymo's figure reaches `bound`.
    pub fn at_least(self, bound: f64) -> Self {
        let text = format!("≥ {bound} {}", self.unit);
        let is_met = self.kymo >= bound;
        self.target(text, is_met)
    }

    /// Adds the targets that Kymo's figure, a difference, is within `bound` of zero.
    pub fn within(self, bound: f64) -> Self {
        self.at_least(-bound).at_most(bound)
    }

    /// Adds the target that Kymo's figure, a count, equals `value`.
    pub fn exactly(self, value: f64) -> Self {
        let is_met = self.kymo == value;
        self.target(format!("= {value}"), is_met)
    }

    fn ratio(self, other: &str, value: f64, max_ratio: f64) -> Self {
        let text = format!("{:.3} of {other}, ≤ {max_ratio}", self.kymo / value);
        let is_met = self.kymo <= value * max_ratio;
        self.target(text, is_met)
    }

    fn target(mut self, text: String, is_met: bool) -> Self {
        self.targets.push(text);
        self.is_met &= is_met;
        self
    }

    /// Writes a value with about three significant digits, and the unit.
    fn figure(&self, value: f64) -> String {
        let decimals = [100.0, 10.0, 1.0]
            .iter()
            .filter(|step| value.abs() < **step)
            .count();
        format!("{value:.decimals$} {}", self.unit)
    }
}

impl Display for Row {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            measure,
            peer,
            limit,
            ..
        } = self;
        let kymo = self.figure(self.kymo);
        let targets = self.targets.join("; ");
        let met = match (targets.is_empty(), self.is_met) {
            (true, _) => "",
            (_, true) => "yes",
            (_, false) => "**no**",
        };
        write!(
            out,
            "| {measure} | {kymo} | {peer} | {limit} | {targets} | {met} |"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_without_targets_has_no_verdict() {
        let row = Row::new("Time", 0.5, "s").peer("a", 12.34).peer("b", 250.0);
        assert_eq!(
            row.to_string(),
            "| Time | 0.500 s | 12.3 s (a), 250 s (b) |  |  |  |"
        );
    }

    #[test]
    fn one_missed_target_fails_the_row() {
        let row = Row::new("Time", 3.0, "s").within_limit("bare", 2.0, 1.25);
        assert_eq!(
            row.at_most(5.0).to_string(),
            "| Time | 3.00 s |  | 2.00 s (bare) | 1.500 of limit, ≤ 1.25; ≤ 5 s | **no** |"
        );
    }
}
