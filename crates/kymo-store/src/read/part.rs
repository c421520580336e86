//! What a reader knows of one *part* of a run, which is what one recorder has stored: how its ids
//! map to the run's, and its files of events.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::format::chunk::{Kind, Scanner};
use crate::format::file_names;
use crate::read::damage::DamageLog;
use crate::{
    Anchor, CausalLog, CounterId, DeviceId, Error, InstructionId, Launch, LocationId, NameId,
    Nanos, Parameter, PathId, ProcessId, RangeId, Result, Stack, SyncPoint, ThreadId, TimeRange,
    Totals, Unpatched,
};

/// The run's id for each of a part's.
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

/// What one recorder has written.
#[derive(Default)]
pub struct Part {
    /// Where it is.
    pub folder: PathBuf,
    /// What its definitions are called in the run.
    pub ids: IdMap,
    /// The files to read, with their sizes. None follows one that is cut short.
    pub(crate) segments: Vec<(PathBuf, u64)>,
    /// The index of the first file and the size of each, if the recorder closed the part.
    pub(crate) closed: Option<(usize, Vec<u64>)>,
    /// How many nanoseconds a flight recorder keeps.
    pub(crate) span: Option<u64>,
    /// Earlier events are not shown, as some of them are deleted.
    pub(crate) kept_from: u64,
    /// When it began, on its own clock.
    pub anchor: Anchor,
    pub(crate) edges: Vec<u64>,
    pub(crate) totals: Totals,
    /// The one that its recorder was started in.
    pub launch: Option<Launch>,
    /// The sync points that its recorder chose for aligning clocks, with times on its own clock.
    pub meetings: Vec<SyncPoint>,
    /// The part's causal experiments.
    pub trial: CausalLog,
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

    /// The size of its events.
    pub fn event_bytes(&self) -> u64 {
        self.segments.iter().map(|(_, bytes)| bytes).sum()
    }

    /// Whether some of its processes are left out.
    pub fn is_narrowed(&self) -> bool {
        self.ids.processes.contains(&ProcessId::MAX)
    }

    /// Whether its recorder closed it, and all that it wrote is here.
    pub fn is_complete(&self) -> bool {
        let found = self.segments.iter().map(|(_, bytes)| bytes);
        self.closed
            .as_ref()
            .is_some_and(|(_, written)| found.eq(written))
    }

    /// Finds the part's files of events. Call it once the catalog has been read.
    pub(crate) fn find_segments(&mut self, folder: &Path) -> Result<()> {
        let first = match (&self.closed, self.span) {
            (Some((first, _)), _) => *first,
            (None, Some(_)) => file_names::first_segment(folder),
            (None, None) if self.has_damaged_catalog() => file_names::first_segment(folder),
            (None, None) => 0,
        };
        let written = self.closed.as_ref().map(|(_, sizes)| sizes);
        for index in 0..written.map_or(usize::MAX, Vec::len) {
            let path = file_names::segment(folder, first.saturating_add(index));
            let bytes = match path.metadata() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => break,
                metadata => metadata.map_err(Error::unreadable(&path))?.len(),
            };
            // A recorder that has paused may write on while we read.
            let written = written.map_or(bytes, |sizes| sizes[index]);
            self.segments.push((path, bytes.min(written)));
            if bytes < written {
                break;
            }
        }
        if let Some(span) = self.span {
            self.kept_from = self.last_progress()?.saturating_sub(span);
        }
        Ok(())
    }

    /// `None` for a file that a flight recorder has just deleted.
    pub(crate) fn scanner(&self, path: &Path, bytes: u64) -> Result<Option<Scanner>> {
        match Scanner::open(path, self.damage.clone()) {
            Err(_) if self.span.is_some() && !path.exists() => Ok(None),
            scanner => Ok(Some(scanner?.up_to(bytes))),
        }
    }

    fn last_progress(&self) -> Result<u64> {
        let mut last = None;
        for (path, bytes) in self.segments.iter().rev() {
            let Some(mut scanner) = self.scanner(path, *bytes)? else {
                break;
            };
            while let Some(chunk) = scanner.next()? {
                last = last.max((chunk.header.kind == Kind::Progress).then_some(chunk.header.end));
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
        let edges = [&[0], &self.edges[..], &[u64::MAX]].concat();
        let all = edges.as_chunks().0.iter().map(|&[from, to]| TimeRange {
            from: Nanos(from.max(start)),
            to: Nanos(to),
        });
        (start > self.anchor.time.0 || !self.edges.is_empty())
            .then(|| all.filter(|range| range.from.0 < range.to.0).collect())
    }
}
