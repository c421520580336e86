//! One line of the result, which is a Markdown table.

use std::fmt::{self, Display};

pub const HEADING: &str =
    "| Measure | Kymo | Peer | Limit | Target | Met |\n|---|---|---|---|---|---|";

pub struct Row {
    measure: String,
    unit: &'static str,
    kymo: f64,
    peer: String,
    limit: String,
    targets: Vec<String>,
    is_met: bool,
}

impl Row {
    pub fn new(measure: &str, kymo: f64, unit: &'static str) -> Self {
        let (peer, limit, targets) = Default::default();
        Self {
            measure: measure.into(),
            unit,
            kymo,
            peer,
            limit,
            targets,
            is_met: true,
        }
    }

    /// Another tool's figure.
    pub fn peer(self, name: &str, value: f64) -> Self {
        Self {
            peer: format!("{} ({name})", self.figure(value)),
            ..self
        }
    }

    /// Another tool's figure, beside those that the row has already.
    pub fn another_peer(mut self, name: &str, value: f64) -> Self {
        let separator = if self.peer.is_empty() { "" } else { ", " };
        self.peer += &format!("{separator}{} ({name})", self.figure(value));
        self
    }

    /// Another tool's figure, of which Kymo's may be at most `share`.
    pub fn within_peer(self, name: &str, value: f64, share: f64) -> Self {
        self.peer(name, value).ratio("peer", value, share)
    }

    /// What the same costs without Kymo's own work.
    pub fn limit(self, name: &str, value: f64) -> Self {
        Self {
            limit: format!("{} ({name})", self.figure(value)),
            ..self
        }
    }

    /// The best that is possible, which Kymo's figure may exceed by at most `factor`.
    pub fn within_limit(self, name: &str, value: f64, factor: f64) -> Self {
        self.limit(name, value).ratio("limit", value, factor)
    }

    pub fn at_most(self, bound: f64) -> Self {
        let (text, is_met) = (format!("≤ {bound} {}", self.unit), self.kymo <= bound);
        self.target(text, is_met)
    }

    pub fn at_least(self, bound: f64) -> Self {
        let (text, is_met) = (format!("≥ {bound} {}", self.unit), self.kymo >= bound);
        self.target(text, is_met)
    }

    /// The figure is a difference in percent, either way.
    pub fn within(self, bound: f64) -> Self {
        self.at_least(-bound).at_most(bound)
    }

    pub fn exactly(self, value: f64) -> Self {
        let (text, is_met) = (format!("= {value}"), self.kymo == value);
        self.target(text, is_met)
    }

    fn ratio(self, other: &str, value: f64, most: f64) -> Self {
        let text = format!("{:.3} of {other}, ≤ {most}", self.kymo / value);
        let is_met = self.kymo <= value * most;
        self.target(text, is_met)
    }

    fn target(mut self, text: String, is_met: bool) -> Self {
        self.targets.push(text);
        self.is_met &= is_met;
        self
    }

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
        let (kymo, targets) = (self.figure(self.kymo), self.targets.join("; "));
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
