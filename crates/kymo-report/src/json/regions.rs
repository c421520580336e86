//! The keys of `kymo report --json` about *regions*, which are timed intervals such as traced calls, and
//! about coverage.

use std::collections::BTreeMap;

use kymo_analysis::{Compensated, ModuleCoverage, Summary, coverage_by_module, repeated_regions};
use kymo_store::{Category, NameId, Run, Unpatched};
use schemars::JsonSchema;
use serde::Serialize;

use super::identity::Identity;
use super::recording::since_start;

#[derive(Serialize, JsonSchema)]
pub struct Regions<'a> {
    /// The totals of each region, the longest first.
    regions: Vec<Region<'a>>,
    /// The regions that run often, with the spread of their durations.
    repeated: Vec<Repeated<'a>>,
    functions: FunctionCounts,
    /// The functions that were given up to keep within `--budget`.
    unpatched: Vec<UnpatchedFunction<'a>>,
    probe_costs: Vec<ProbeCost>,
    coverage: Vec<Coverage<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct Region<'a> {
    #[serde(flatten)]
    identity: Identity<'a>,
    category: &'static str,
    calls: u64,
    /// The time as it was measured, in which recursion counts once.
    total_ns: u64,
    /// The measured time outside the regions that this one contains.
    self_ns: u64,
    /// `total_ns` without the cost of recording.
    compensated_total_ns: u64,
    /// `self_ns` without the cost of recording.
    compensated_self_ns: u64,
    /// How many calls were still running at the end.
    unfinished: u64,
    bytes: u64,
    /// Whether the function was unpatched during the run, so that its counts are lower bounds.
    partial: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Repeated<'a> {
    name: &'a str,
    pub label: &'a str,
    pub calls: u64,
    pub median_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
    /// The number of the slowest instance on its thread, from 1, if all earlier ones were seen.
    pub slowest: Option<u64>,
    /// When the slowest instance began, from the start of the run.
    pub slowest_at_ns: u64,
    slowest_tid: u32,
}

/// How many of the selected functions were traced, and how well.
#[derive(Default, Serialize, JsonSchema)]
pub struct FunctionCounts {
    pub exact: u64,
    /// Those that are counted exactly, but may seem to end late.
    pub estimated: u64,
    pub skipped: u64,
}

#[derive(Serialize, JsonSchema)]
struct UnpatchedFunction<'a> {
    name: &'a str,
    label: &'a str,
    /// When the function was given up, from the start of the run.
    at_ns: u64,
    /// The mean duration of its calls until then.
    mean_ns: u64,
}

/// What recording adds to one call.
#[derive(Serialize, JsonSchema)]
struct ProbeCost {
    category: &'static str,
    /// The whole cost, as it was measured at the program's start.
    at_start_ns: f64,
    /// What is taken out of the call's own time.
    inside_ns: f64,
    /// What is taken out of its caller's own time.
    around_ns: f64,
}

/// How much of one binary has run.
#[derive(Serialize, JsonSchema)]
struct Coverage<'a> {
    module: &'a str,
    functions: u64,
    functions_hit: u64,
    blocks: u64,
    blocks_hit: u64,
}

impl<'a> Regions<'a> {
    pub fn of(run: &'a Run, summary: &Summary) -> Self {
        let compensated = Compensated::of(run, summary);
        let unpatched = unpatched_by_label(run);
        let regions = longest_regions(run, summary).into_iter().map(|id| {
            let (name, measured, times) = (
                &run.names[id.index()],
                summary.totals(id),
                compensated.regions[id.index()],
            );
            Region {
                identity: Identity::of(name, run),
                category: name.category.as_str(),
                calls: measured.calls,
                total_ns: measured.total_ns,
                self_ns: measured.self_ns,
                compensated_total_ns: times.total_ns,
                compensated_self_ns: times.self_ns,
                unfinished: measured.unfinished,
                bytes: measured.bytes,
                partial: unpatched.contains_key(&*name.text),
            }
        });
        let given_up = unpatched.iter().map(|(label, function)| UnpatchedFunction {
            name: run.plain(function.name),
            label,
            at_ns: since_start(function.time, run),
            mean_ns: function.mean_ns.0,
        });
        let nanoseconds = |picoseconds: u64| picoseconds as f64 / 1000.0;
        let probe_costs =
            compensated
                .costs
                .iter()
                .zip(run.probe_costs())
                .map(|(cost, at_start)| ProbeCost {
                    category: cost.category.as_str(),
                    at_start_ns: nanoseconds(at_start.whole_ps()),
                    inside_ns: nanoseconds(cost.inside_ps),
                    around_ns: nanoseconds(cost.around_ps),
                });
        let coverage = coverage_by_module(run).into_iter().map(
            |(module, ModuleCoverage { functions, blocks })| Coverage {
                module: run.text(module),
                functions: functions.total,
                functions_hit: functions.hit,
                blocks: blocks.total,
                blocks_hit: blocks.hit,
            },
        );
        Self {
            regions: regions.collect(),
            repeated: repeated(run, summary),
            functions: FunctionCounts::of(run),
            unpatched: given_up.collect(),
            probe_costs: probe_costs.collect(),
            coverage: coverage.collect(),
        }
    }
}

impl FunctionCounts {
    pub fn of(run: &Run) -> Self {
        let mut counts = Self::default();
        for module in &run.modules {
            counts.exact += module.exact;
            counts.estimated += module.estimated.values().flatten().count() as u64;
            counts.skipped += module.skipped.values().flatten().count() as u64;
        }
        counts
    }
}

/// The names of all regions that occurred, the one with the longest total first.
pub fn longest_regions(run: &Run, summary: &Summary) -> Vec<NameId> {
    let categories: Vec<Category> = run
        .categories()
        .filter(|category| category.is_region())
        .collect();
    summary.longest_names(run, &categories)
}

/// The functions that were given up to keep within `--budget`.
pub fn unpatched_by_label(run: &Run) -> BTreeMap<&str, Unpatched> {
    run.unpatched
        .iter()
        .map(|function| (run.text(function.name), *function))
        .collect()
}

/// The regions that run often, the one with the most time first.
pub fn repeated<'a>(run: &'a Run, summary: &Summary) -> Vec<Repeated<'a>> {
    let regions = repeated_regions(run, summary)
        .into_iter()
        .map(|region| Repeated {
            name: run.plain(region.name),
            label: run.text(region.name),
            calls: region.calls,
            median_ns: region.median_ns,
            p99_ns: region.p99_ns,
            max_ns: region.slowest.duration.0,
            slowest: region.is_numbered.then_some(region.slowest.number),
            slowest_at_ns: since_start(region.slowest.start, run),
            slowest_tid: run.threads[region.slowest.thread.index()].tid,
        });
    regions.collect()
}
