//! Shows a *run* (a stored recording) to people and to scripts. `kymo-analysis` computes the figures, and
//! this crate words them.
//!
//! | Module | What it makes |
//! |---|---|
//! | [`json`] | The structs behind `kymo report --json`, whose keys are stable |
//! | [`text`] | The report for a terminal |
//! | [`html`] | The data of the HTML report |
//! | [`comparison`], [`difference`] | The result of `kymo diff` |
//! | [`query`], [`verdicts`], [`counter_list`] | The tables of `kymo query`, `--simulate` and `kymo counters` |
//! | [`reading`], [`within`] | The steps of reading a run that the user sees or chooses |
//! | [`columns`], [`terminal`], [`units`] | Tables, messages and numbers for a terminal |

pub mod columns;
pub mod comparison;
pub mod counter_list;
pub mod difference;
mod gaps;
pub mod html;
pub mod json;
mod place;
pub mod query;
pub mod reading;
mod short_names;
mod table;
pub mod terminal;
pub mod text;
pub mod units;
pub mod verdicts;
pub mod within;

pub use gaps::gaps;
