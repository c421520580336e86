//! What has become slower or faster from one run to another.

use std::collections::BTreeMap;

use kymo_store::{Category, Run};

use crate::{CallTree, Summary};

/// A change counts if it is this many times its standard error, and this share of its kind's time.
const SIGMAS: f64 = 3.0;
const LEAST_SHARE: f64 = 0.02;
/// Nor is anything shorter told from the scheduler's whims.
const LEAST_NS: f64 = 5e6;
/// A deeper path is known by its innermost names, or memory would grow with the square of the depth.
const MAX_PATH: usize = 200;

/// What has a time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// Its own samples.
    Function,
    /// Its own traced time.
    Region,
    /// Also a kind of copy.
    Kernel,
    /// The own time of the last function on it.
    Path,
    /// The whole run.
    Elapsed,
}

/// The time of one thing in both runs, in nanoseconds, or in events if those were sampled.
pub struct Change<'a> {
    #[allow(missing_docs)]
    pub subject: Subject,
    /// One, unless it is a path. That has the outermost first.
    pub names: Vec<&'a str>,
    /// Before and after.
    pub times: [u64; 2],
    /// Whether it is beyond the error of sampling, and large enough to matter.
    pub is_significant: bool,
}

impl Change<'_> {
    /// Above zero if it has become slower.
    pub fn rise(&self) -> i64 {
        self.times[1].wrapping_sub(self.times[0]) as i64
    }

    /// By how many percent it is slower. Something new or moved may only have been renamed, and shows in the whole.
    pub fn regression(&self) -> Option<f64> {
        self.percent().filter(|_| self.subject != Subject::Path)
    }

    /// `None` for something new.
    pub fn percent(&self) -> Option<f64> {
        (self.times[0] > 0).then(|| 100.0 * self.rise() as f64 / self.times[0] as f64)
    }
}

/// The significant ones first, and among those the largest rise. Things are matched by name.
pub fn changes<'a>(runs: [(&'a Run, &Summary); 2]) -> Vec<Change<'a>> {
    let mut all = BTreeMap::<_, ([u64; 2], f64)>::new();
    let by_samples = runs.iter().all(|(_, it)| it.profile.on_cpu.root().calls > 0);
    for (side, (run, summary)) in runs.into_iter().enumerate() {
        let mut add = |subject, names, time: u64, variance: f64| {
            let sums = all.entry((subject, names)).or_default();
            (sums.0[side], sums.1) = (sums.0[side] + time, sums.1 + variance);
        };
        let profile = &summary.profile;
        // Samples come at a steady pace, so only those at the ends of a streak are a matter of chance.
        let mut variance_by_weight = BTreeMap::new();
        for (name, [own, _]) in
            profile.functions().into_iter().filter(|it| by_samples && it.1[0].samples > 0)
        {
            let variance = (own.weight as f64 / own.samples as f64).powi(2)
                * profile.streaks.get(&name).copied().unwrap_or(1) as f64;
            variance_by_weight.insert(name, variance / own.weight.max(1) as f64);
            add(Subject::Function, vec![run.text(name)], own.weight, variance);
        }
        for (name, it) in run.names.iter().zip(&summary.totals).filter(|it| it.1.self_ns > 0) {
            if [Category::KERNELS, Category::COPIES].as_flattened().contains(&name.category) {
                add(Subject::Kernel, vec![&name.text], it.self_ns, 0.0);
            } else if name.category.is_region() && name.category != Category::Process {
                add(Subject::Region, vec![&name.text], it.self_ns, 0.0);
            }
        }
        let tree: &CallTree = if by_samples { &profile.on_cpu } else { &summary.tree };
        for (id, node) in (0..).zip(&tree.nodes).skip(1).filter(|it| it.1.own > 0) {
            let variance = node
                .name
                .and_then(|it| variance_by_weight.get(&it))
                .map_or(0.0, |it| it * node.own as f64);
            // A process's root is named after its program, which two builds need not share.
            let (mut path, root) =
                (tree.path(id, run), !by_samples && is_under_process(tree, id, run));
            let names = path.split_off(path.len().saturating_sub(MAX_PATH).max(root.into()));
            if !names.is_empty() {
                add(Subject::Path, names, node.own, variance);
            }
        }
        add(Subject::Elapsed, vec!["elapsed time"], summary.elapsed(run), 0.0);
    }
    let mut totals = BTreeMap::<_, f64>::new();
    all.iter().for_each(|((subject, _), (times, _))| {
        *totals.entry(*subject).or_default() += times[0] as f64
    });
    let mut changes =
        Vec::from_iter(all.into_iter().map(|((subject, names), (times, variance))| {
            let least =
                (SIGMAS * variance.sqrt()).max(LEAST_SHARE * totals[&subject]).max(LEAST_NS);
            Change {
                subject,
                names,
                times,
                is_significant: times[0].abs_diff(times[1]) as f64 >= least,
            }
        }));
    changes.sort_by_key(|it| (!it.is_significant, std::cmp::Reverse(it.rise())));
    changes
}

fn is_under_process(tree: &CallTree, id: u32, run: &Run) -> bool {
    tree.names_outwards(id)
        .last()
        .flatten()
        .is_some_and(|it| run.names[it as usize].category == Category::Process)
}
