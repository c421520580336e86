//! What a reader knows of one *part* of a run. A run is a stored recording, and a part is the
//! folder that one recorder has written in it. This file has the part's files of events, and the
//! map from its ids to the run's.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::format::chunk::{Kind, Scanner};
use crate::format::file_names;
use crate::read::damage::DamageLog;
use crate::{
    Anchor, CausalLog, CounterId, DeviceId, Error, InstructionId, Launch, LocationId, NameId,
    Nanos, Parameter, PathId, ProcessId, RangeId, RankSet, Result, Stack, SyncPoint, ThreadId,
    TimeRange, Totals, Unpatched,
};

/// Each recorder numbers its definitions from zero. These lists give the id in the whole run for
/// each of those numbers. The id `MAX` stands for a process or thread that is left out.
#[derive(Default)]
#[allow(missing_docs)]
pub struct IdMap {
    pub names: Vec<NameId>,
    pub processes: Vec<ProcessId>,
    pub threads: Vec<ThreadId>,
    pub devices: Vec<DeviceId>,
    pub counters: Vec<CounterId>,
    pub host: Option<usize>,
    pub metrics: Vec<usize>,
    pub ranges: Vec<RangeId>,
    pub signatures: Vec<Vec<Parameter>>,
    pub points: Vec<usize>,
    pub instructions: Vec<InstructionId>,
    pub locations: Range<u32>,
    pub paths: Range<u32>,
}

impl IdMap {
    pub(crate) fn name(&self, id: NameId) -> Option<NameId> {
        self.names.get(id.index()).copied()
    }

    pub(crate) fn location(&self, id: LocationId) -> Option<LocationId> {
        self.locations.clone().nth(id.index()).map(LocationId)
    }

    pub(crate) fn stack(&self, stack: Stack) -> Option<Stack> {
        let callers = match stack.callers {
            Some(id) => Some(self.paths.clone().nth(id.index())?),
            None => None,
        };
        Some(Stack {
            callers: callers.map(PathId),
            leaf: self.location(stack.leaf)?,
        })
    }
}

/// One file of a part's events.
pub(crate) struct Segment {
    pub path: PathBuf,
    /// How much of the file is read.
    pub bytes: u64,
}

/// What a recorder says of its files of events when it ends properly.
pub(crate) struct Closing {
    /// The index of the first file that it has kept.
    pub first_segment: usize,
    pub segment_bytes: Vec<u64>,
}

/// What one recorder has written.
#[derive(Default)]
pub struct Part {
    /// The part's folder.
    pub folder: PathBuf,
    /// What its definitions are called in the run.
    pub ids: IdMap,
    /// The files to read. None follows one that is cut short.
    pub(crate) segments: Vec<Segment>,
    /// `None` if the recorder still runs, or was killed.
    pub(crate) closed: Option<Closing>,
    /// How many nanoseconds are kept, if the recorder deletes older events. It is then called a
    /// *flight recorder*.
    pub(crate) span: Option<u64>,
    /// Earlier events are not shown, as some of them are deleted.
    pub(crate) kept_from: u64,
    /// When the recording began, on its host's clock.
    pub anchor: Anchor,
    /// The times at which recording stopped and started again, in turn.
    pub(crate) edges: Vec<u64>,
    pub(crate) totals: Totals,
    /// The start of a parallel job in which the recorder was a rank.
    pub launch: Option<Launch>,
    /// The sync points that its recorder chose for aligning clocks, with times on its own clock.
    pub sync_points: Vec<SyncPoint>,
    /// The part's causal experiments.
    pub causal: CausalLog,
    pub(crate) unpatched: Vec<Unpatched>,
    pub(crate) damage: DamageLog,
}

impl Part {
    /// Whether definitions may be missing, or have stand-ins.
    pub fn has_damaged_catalog(&self) -> bool {
        self.damage.has(&file_names::catalog(&self.folder))
    }

    /// An id that the parts of one launch share. A recorder that runs the launcher has a job to
    /// itself.
    pub(crate) fn job(&self) -> u64 {
        self.launch
            .as_ref()
            .map_or(self.anchor.wall, |launch| launch.id)
    }

    /// The ranks of the part's launch that were to be recorded, if not all.
    pub(crate) fn chosen_ranks(&self) -> Option<&RankSet> {
        self.launch.as_ref()?.chosen.as_ref()
    }

    /// The size of its events.
    pub fn event_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.bytes).sum()
    }

    /// Whether some of its processes are left out.
    pub fn is_narrowed(&self) -> bool {
        self.ids.processes.contains(&ProcessId::MAX)
    }

    /// Whether its recorder closed it, and all that it wrote is here.
    pub fn is_complete(&self) -> bool {
        let found = self.segments.iter().map(|segment| &segment.bytes);
        self.closed
            .as_ref()
            .is_some_and(|closing| found.eq(&closing.segment_bytes))
    }

    /// Finds the part's files of events. Call it once the catalog has been read.
    pub(crate) fn find_segments(&mut self, folder: &Path) -> Result<()> {
        let first = match (&self.closed, self.span) {
            (Some(closing), _) => closing.first_segment,
            (None, Some(_)) => file_names::first_segment(folder),
            (None, None) if self.has_damaged_catalog() => file_names::first_segment(folder),
            (None, None) => 0,
        };
        let written = self.closed.as_ref().map(|closing| &closing.segment_bytes);
        for index in 0..written.map_or(usize::MAX, Vec::len) {
            let path = file_names::segment(folder, first.saturating_add(index));
            let bytes = match path.metadata() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => break,
                metadata => metadata.map_err(Error::unreadable(&path))?.len(),
            };
            // A recorder that has paused may write on while we read.
            let written = written.map_or(bytes, |sizes| sizes[index]);
            self.segments.push(Segment {
                path,
                bytes: bytes.min(written),
            });
            if bytes < written {
                break;
            }
        }
        if let Some(span) = self.span {
            self.kept_from = self.last_progress()?.saturating_sub(span);
        }
        Ok(())
    }

    /// Opens the first `bytes` of a file of events. `None` if a flight recorder has just deleted
    /// it.
    pub(crate) fn scanner(&self, path: &Path, bytes: u64) -> Result<Option<Scanner>> {
        match Scanner::open(path, self.damage.clone()) {
            Err(_) if self.span.is_some() && !path.exists() => Ok(None),
            scanner => Ok(Some(scanner?.up_to(bytes))),
        }
    }

    /// The last time up to which the recorder has said that all is stored.
    fn last_progress(&self) -> Result<u64> {
        let mut last = None;
        for segment in self.segments.iter().rev() {
            let Some(mut scanner) = self.scanner(&segment.path, segment.bytes)? else {
                break;
            };
            while let Some(chunk) = scanner.next()? {
                if chunk.header.kind == Kind::Progress {
                    last = last.max(Some(chunk.header.end));
                }
            }
            if last.is_some() {
                break;
            }
        }
        Ok(last.unwrap_or(0))
    }

    /// The stretches that are recorded and kept, unless that is the whole part.
    pub(crate) fn windows(&self) -> Option<Vec<TimeRange>> {
        let start = self.anchor.time.0.max(self.kept_from);
        if start == self.anchor.time.0 && self.edges.is_empty() {
            return None;
        }
        // Recording is on before the first edge. If it is off after the last, the end is left over.
        let edges = [&[0], &self.edges[..], &[u64::MAX]].concat();
        let mut windows = Vec::new();
        for &[opened, closed] in edges.as_chunks().0 {
            let window = TimeRange {
                from: Nanos(opened.max(start)),
                to: Nanos(closed),
            };
            if window.from < window.to {
                windows.push(window);
            }
        }
        Some(windows)
    }
}
