//! Shows the result of `kymo diff`, which compares two runs (stored recordings), as text and as JSON. Scripts
//! rely on the JSON's keys.

use std::cmp::Reverse;

use kymo_analysis::{Change, OTHER, RunName, Subject};
use kymo_store::Run;
use schemars::JsonSchema;
use serde::Serialize;

use crate::comparison::Basis;
use crate::json::identity::Identity;
use crate::table::{Table, shortened, with_flags};
use crate::units::{count, duration};

const ROWS: usize = 10;
const TOTALS: [Subject; 4] = [
    Subject::Steps,
    Subject::Elapsed,
    Subject::AllFunctions,
    Subject::AllRegions,
];
/// What each table of the text shows, and its title.
const TABLES: [(&[Subject], &str); 5] = [
    (&[Subject::Function], "Functions, by their own samples"),
    (&[Subject::Region], "Regions, by their own time"),
    (&[Subject::Kernel], "Kernels and copies"),
    (&[Subject::Path], "Call paths, innermost first"),
    (&TOTALS, "The whole run"),
];

/// All that `kymo diff --json` says of two runs.
#[derive(Serialize, JsonSchema)]
pub struct Difference<'a> {
    /// What was compared. The later run's times are scaled to the earlier's steps and ranks.
    basis: &'a Basis,
    elapsed: Option<Row<'a>>,
    /// The time of the steady steps, and the sums of all samples and of all regions.
    totals: Vec<Row<'a>>,
    /// The functions, regions, kernels and call paths. The significant changes come first.
    changes: Vec<Row<'a>>,
    /// The changes that are over `--fail-above`.
    failures: Vec<Row<'a>>,
}

/// How the time of one thing has changed.
#[derive(Serialize, JsonSchema)]
struct Row<'a> {
    /// `function`, `region`, `kernel`, `call_path`, `elapsed` or `total`.
    kind: &'static str,
    #[serde(flatten)]
    identity: Identity<'a>,
    /// The bare names on a call path, the outermost first.
    stack: Option<Vec<&'a str>>,
    labels: Option<Vec<&'a str>>,
    before_ns: u64,
    after_ns: u64,
    change_ns: i64,
    /// How large a change chance alone could give.
    noise_ns: u64,
    /// The change in percent, or null for something new.
    percent: Option<f64>,
    significant: bool,
    /// Whether most other things have changed alike, as on a slower machine.
    shared: bool,
}

fn label(name: Option<RunName<'_>>) -> &str {
    name.map_or(OTHER, |name| &name.name.text)
}

/// The name of a subject that stands for the whole run.
fn total_name(subject: Subject) -> Option<&'static str> {
    match subject {
        Subject::Elapsed => Some("elapsed time"),
        Subject::Steps => Some("the steady steps"),
        Subject::AllFunctions => Some("the sum of all samples"),
        Subject::AllRegions => Some("the sum of all regions"),
        Subject::Function | Subject::Region | Subject::Kernel | Subject::Path => None,
    }
}

/// What has changed, in words. A call path is written from its innermost function outwards.
pub fn name(change: &Change) -> String {
    if let Some(name) = total_name(change.subject) {
        return name.into();
    }
    let labels = Vec::from_iter(change.names.iter().rev().map(|name| label(*name)));
    shortened(&labels.join(" < "))
}

fn figures(change: &Change, run: &Run) -> [String; 5] {
    let is_sampled = matches!(
        change.subject,
        Subject::Function | Subject::Path | Subject::AllFunctions
    );
    let amount = if is_sampled && !run.sampling.is_clock {
        count
    } else {
        duration
    };
    let sign = if change.rise() < 0 { "-" } else { "+" };
    let noise = if change.noise > 0.0 {
        format!("±{}", amount(change.noise as u64))
    } else {
        String::new()
    };
    [
        amount(change.before),
        amount(change.after),
        format!("{sign}{}", amount(change.rise().unsigned_abs())),
        noise,
        change
            .percent()
            .map_or("new".into(), |percent| format!("{percent:+.1}%")),
    ]
}

/// The tables of the significant changes. `run` is either of the two, and says what their samples weigh.
pub fn text(all: &[Change], run: &Run, basis: &Basis) -> String {
    let mut text = basis.text();
    for (subjects, title) in TABLES {
        let is_shown = |change: &&Change| {
            subjects.contains(&change.subject)
                && (change.is_significant || change.subject.is_elapsed_time())
        };
        let mut changes = Vec::from_iter(all.iter().filter(is_shown));
        // The largest of either sign are kept, and shown from slower to faster.
        changes.sort_by_key(|change| Reverse(change.rise().unsigned_abs()));
        let shown = changes.len().min(ROWS);
        changes[..shown].sort_by_key(|change| Reverse(change.rise()));
        let mut table = Table::new(title, ["before", "after", "change", "noise", ""], "");
        table.first_rows(changes, ROWS, |change| {
            let flags = if change.is_shared {
                " [like the rest]"
            } else {
                ""
            };
            (figures(change, run), with_flags(&name(change), flags))
        });
        text += &table.render();
    }
    if !all.iter().any(|change| change.is_significant) {
        text += "\nNothing has changed beyond the noise.\n";
    }
    text.trim_start_matches('\n').into()
}

fn row<'a>(change: &Change<'a>) -> Row<'a> {
    let identity = match change.names.last() {
        Some(Some(RunName { run, name })) => Identity::of(name, run),
        _ => {
            let name = total_name(change.subject).unwrap_or(OTHER);
            Identity {
                name,
                label: name,
                ..Identity::default()
            }
        }
    };
    let is_path = change.subject == Subject::Path;
    let plain = |name: &Option<RunName<'a>>| name.map_or(OTHER, |name| name.name.plain());
    Row {
        kind: match change.subject {
            Subject::Function => "function",
            Subject::Region => "region",
            Subject::Kernel => "kernel",
            Subject::Path => "call_path",
            Subject::Elapsed => "elapsed",
            Subject::Steps | Subject::AllFunctions | Subject::AllRegions => "total",
        },
        identity,
        stack: is_path.then(|| change.names.iter().map(plain).collect()),
        labels: is_path.then(|| change.names.iter().map(|name| label(*name)).collect()),
        before_ns: change.before,
        after_ns: change.after,
        change_ns: change.rise(),
        noise_ns: change.noise as u64,
        percent: change.percent(),
        significant: change.is_significant,
        shared: change.is_shared,
    }
}

/// The JSON of all changes, among which `failures` are over the user's limit.
pub fn json(all: &[Change], failures: &[&Change], basis: &Basis) -> String {
    let mut difference = Difference {
        basis,
        elapsed: None,
        totals: Vec::new(),
        changes: Vec::new(),
        failures: failures.iter().map(|change| row(change)).collect(),
    };
    for change in all {
        match change.subject {
            Subject::Elapsed => difference.elapsed = Some(row(change)),
            Subject::Steps | Subject::AllFunctions | Subject::AllRegions => {
                difference.totals.push(row(change))
            }
            _ => difference.changes.push(row(change)),
        }
    }
    // Going through a value puts the keys in alphabetical order.
    format!("{:#}\n", serde_json::json!(difference))
}
