//! Stores coverage: the *points* of each binary, which are the functions or blocks that have a counter,
//! and from time to time how much those counters have grown.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use kymo_patch::{PatchTarget, Plan};
use kymo_store::{Category, CoveragePoint, PartWriter, PointHits};
use rustc_hash::FxHashMap;

use super::hit_counters::HitCounters;
use super::module_plan::ModulePlan;

/// The pause between two stores doubles from the shortest to the longest, to keep a long run small.
const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(60);

/// One line of a source file.
pub struct SourceLine {
    file: Arc<str>,
    line: u32,
}

/// A binary whose coverage is measured.
pub struct CoveredModule {
    pub module: Arc<ModulePlan>,
    /// The source lines of each point of the plan.
    pub lines: Vec<Vec<SourceLine>>,
}

/// Finds the source lines of each point of `plan`.
pub fn lines_of_points(plan: &Plan, binary: &PatchTarget) -> Vec<Vec<SourceLine>> {
    let source = binary.source();
    // Neighbouring lines are mostly in one file, and share its name.
    let mut last_file = Arc::<str>::from("");
    let mut all = Vec::with_capacity(plan.points.len());
    for point in &plan.points {
        // A function's point has no code of its own, and stands for its first line.
        let mut found: Vec<_> = if point.code.is_empty() {
            source.file_and_line(point.code.start).into_iter().collect()
        } else {
            source.lines(point.code.clone()).collect()
        };
        found.retain(|(_, line)| *line > 0);
        found.dedup();
        let mut lines = Vec::with_capacity(found.len());
        for (file, line) in found {
            if *last_file != *file {
                last_file = file.into();
            }
            lines.push(SourceLine {
                file: last_file.clone(),
                line,
            });
        }
        all.push(lines);
    }
    all
}

/// A binary whose points have been stored.
struct StoredModule {
    module: Arc<ModulePlan>,
    /// The recording's number for the binary's first point.
    first_point: u64,
    /// How many hits have been stored of each point.
    stored_hits: Vec<u64>,
}

/// Writes the coverage of all binaries into a recording.
#[derive(Default)]
pub struct CoverageWriter {
    modules: Vec<StoredModule>,
    last_store: Option<Instant>,
    /// How long after the last store the next is due.
    pause: Duration,
}

impl CoverageWriter {
    /// Stores the points of a binary.
    pub fn add(&mut self, CoveredModule { module, lines }: CoveredModule, part: &mut PartWriter) {
        let module_name = part.name(Category::Symbol, &module.path);
        let mut function_names = FxHashMap::default();
        let mut points = Vec::new();
        for (point, lines) in module.plan.points.iter().zip(lines) {
            let function = *function_names.entry(point.function).or_insert_with(|| {
                let function = &module.plan.functions[point.function as usize];
                part.name(Category::Symbol, &function.plain_name(&module.path))
            });
            let lines = lines
                .iter()
                .map(|SourceLine { file, line }| (part.name(Category::Symbol, file), *line));
            points.push(CoveragePoint {
                module: module_name,
                address: point.code.start,
                function,
                is_block: !point.code.is_empty(),
                lines: lines.collect(),
                count: 0,
            });
        }
        self.modules.push(StoredModule {
            stored_hits: vec![0; points.len()],
            first_point: part.add_points(points),
            module,
        });
    }

    /// Whether it is time to store the hits again.
    pub fn is_due(&self) -> bool {
        self.last_store
            .is_none_or(|time| time.elapsed() >= self.pause)
    }

    /// Stores how much each counter has grown since the last time.
    pub fn store_hits(&mut self, part: &mut PartWriter) {
        self.last_store = Some(Instant::now());
        self.pause = (self.pause * 2).clamp(MIN_PAUSE, MAX_PAUSE);
        let mut hits = Vec::new();
        for StoredModule {
            module,
            first_point,
            stored_hits,
        } in &mut self.modules
        {
            let counters = module.counters.iter().flat_map(HitCounters::all);
            for (index, (stored, counter)) in stored_hits.iter_mut().zip(counters).enumerate() {
                let increase = counter.load(Relaxed).saturating_sub(*stored);
                if increase > 0 {
                    *stored += increase;
                    hits.push(PointHits {
                        point: *first_point + index as u64,
                        increase,
                    });
                }
            }
        }
        if !hits.is_empty() {
            part.add_hits(hits);
        }
    }
}
