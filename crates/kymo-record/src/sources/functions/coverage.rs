//! The counters of coverage. The recorder owns them, so they outlast any process that is killed.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use kymo_patch::{PatchTarget, Plan};
use kymo_store::{Category, PartWriter, Point};
use memmap2::MmapRaw;
use rustc_hash::FxHashMap;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};

use crate::sources::functions::module_plan::Planned;

/// The pause between stores doubles from the first to the last, to keep a long run small.
const PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(60)];

/// All processes that load one binary count into these.
pub struct Counters {
    pub file: OwnedFd,
    mapping: MmapRaw,
}

impl Counters {
    pub fn create(bytes: usize) -> io::Result<Self> {
        let file = memfd_create(
            "kymo-coverage",
            MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
        )?;
        ftruncate(&file, bytes as u64)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
        Ok(Self {
            mapping: MmapRaw::map_raw(&file)?,
            file,
        })
    }

    pub fn all(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned and cannot shrink, and any bytes are valid for atomics.
        unsafe { std::slice::from_raw_parts(self.mapping.as_ptr().cast(), self.mapping.len() / 8) }
    }
}

/// The files and lines of each point of a plan.
pub struct Lines(Vec<Vec<(Arc<str>, u32)>>);

impl Lines {
    pub fn find(plan: &Plan, subject: &PatchTarget) -> Self {
        let (source, mut last) = (subject.source(), Arc::<str>::from(""));
        let of_point = |point: &kymo_patch::CoveragePoint| {
            let mut lines: Vec<_> = match point.code.is_empty() {
                true => source.file_and_line(point.code.start).into_iter().collect(),
                false => source.lines(point.code.clone()).collect(),
            };
            lines.retain(|(_, line)| *line > 0);
            lines.dedup();
            let share = |(file, line): (&str, u32)| {
                if *last != *file {
                    last = file.into();
                }
                (last.clone(), line)
            };
            lines.into_iter().map(share).collect()
        };
        Self(plan.points.iter().map(of_point).collect())
    }
}

struct Tally {
    planned: Arc<Planned>,
    first_point: u64,
    stored: Vec<u64>,
}

#[derive(Default)]
pub struct Tallies {
    all: Vec<Tally>,
    /// When they were last stored, and the pause that follows.
    last: Option<(Instant, Duration)>,
}

impl Tallies {
    pub fn add(&mut self, (planned, lines): (Arc<Planned>, Lines), part: &mut PartWriter) {
        let (module, mut names) = (
            part.name(Category::Symbol, &planned.path),
            FxHashMap::default(),
        );
        let mut points = Vec::new();
        for (point, lines) in planned.plan.points.iter().zip(lines.0) {
            let is_block = !point.code.is_empty();
            let function = *names.entry(point.function).or_insert_with_key(|index| {
                part.name(
                    Category::Symbol,
                    &planned.plan.functions[*index as usize].plain_name(&planned.path),
                )
            });
            let lines = lines
                .iter()
                .map(|(file, line)| (part.name(Category::Symbol, file), *line))
                .collect();
            points.push(Point {
                module,
                address: point.code.start,
                function,
                is_block,
                lines,
                count: 0,
            });
        }
        self.all.push(Tally {
            stored: vec![0; points.len()],
            first_point: part.add_points(points),
            planned,
        });
    }

    pub fn store(&mut self, is_urgent: bool, part: &mut PartWriter) {
        if !is_urgent
            && self
                .last
                .is_some_and(|(time, pause)| time.elapsed() < pause)
        {
            return;
        }
        self.last = Some((
            Instant::now(),
            self.last.map_or(PAUSES[0], |(_, it)| PAUSES[1].min(it * 2)),
        ));
        let mut hits = Vec::new();
        for Tally {
            planned,
            first_point,
            stored,
        } in &mut self.all
        {
            let counters = planned.counters.iter().flat_map(Counters::all);
            for ((point, stored), counter) in (*first_point..).zip(stored).zip(counters) {
                let increase = counter.load(Relaxed).saturating_sub(*stored);
                *stored += increase;
                hits.extend((increase > 0).then_some([point, increase]));
            }
        }
        if !hits.is_empty() {
            part.add_hits(hits);
        }
    }
}
