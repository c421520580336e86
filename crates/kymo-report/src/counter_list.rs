//! The output of `kymo list counters`: the GPU counters that can be recorded on one chip.
//!
//! Scripts rely on the keys of the JSON, so add to them and never change them.

use serde::Serialize;

use crate::columns::{self, Column};
use crate::terminal::printable;

/// The columns of a name and of what it stands for.
const COLUMNS: [Column; 2] = [Column::left(32).after(2), Column::UNPADDED.after(2)];

/// The counters of one chip that match what the user asked for.
#[derive(Default, Serialize)]
pub struct CounterList {
    /// The chip, such as `GH100` or `gfx942`. Empty if it is not known.
    pub chip: String,
    /// The named sets of counters.
    pub sets: Vec<CounterSet>,
    /// The counters that are computed from others.
    pub derived: Vec<DerivedCounter>,
    /// The hardware's own counters.
    pub hardware: Vec<HardwareCounters>,
}

/// A name that stands for several counters.
#[derive(Serialize)]
pub struct CounterSet {
    /// The name of the set.
    pub name: String,
    /// The counters in the set that the chip has.
    pub members: Vec<String>,
}

/// A counter that is computed from other counters.
#[derive(Serialize)]
pub struct DerivedCounter {
    /// The name of the counter.
    pub name: String,
    /// What the counter measures.
    pub description: String,
    /// The formula of the counter.
    pub expression: String,
}

/// Hardware counters whose names take the same suffixes.
#[derive(Serialize)]
pub struct HardwareCounters {
    /// The suffixes, such as `.sum`.
    pub suffixes: Vec<String>,
    /// The counters that take them.
    pub counters: Vec<HardwareCounter>,
}

/// A counter that the hardware keeps.
#[derive(Serialize)]
pub struct HardwareCounter {
    /// The name of the counter, without a suffix.
    pub name: String,
    /// The unit of its values.
    pub unit: String,
    /// What the counter measures.
    pub description: String,
}

impl CounterList {
    /// Renders the list as JSON.
    pub fn json(&self) -> String {
        format!("{:#}\n", serde_json::json!(self))
    }

    /// Renders the list for a terminal. A list without counters gives an empty string.
    pub fn text(&self) -> String {
        let sets = self.sets.iter();
        let mut text = section(
            "Sets",
            sets.map(|set| line(&set.name, &set.members.join(" "))),
        );
        let derived = self.derived.iter();
        text += &section(
            "Derived counters",
            derived.map(|counter| line(&counter.name, &counter.description)),
        );
        for group in &self.hardware {
            let title = format!(
                "Counters of {}, each with one of the suffixes {}",
                self.chip,
                group.suffixes.join(" ")
            );
            let counters = group.counters.iter();
            text += &section(
                &title,
                counters.map(|counter| line(&counter.name, &counter.description)),
            );
        }
        text.trim_start().into()
    }
}

fn line(name: &str, description: &str) -> String {
    columns::line(&COLUMNS, [name, description])
}

/// Puts `title` above `lines`, unless there are none.
fn section(title: &str, lines: impl Iterator<Item = String>) -> String {
    let lines: String = lines.collect();
    if lines.is_empty() {
        return lines;
    }
    format!("\n{}\n{lines}", printable(title))
}
