//! The *segments* of a part, which are the files that hold its events. A recording that keeps only
//! its last seconds starts new ones, and deletes the old.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::format::chunk::{Appender, Header};
use crate::format::file_names;

const SEGMENT_BYTES: u64 = 256 << 20;
/// The time that is kept is divided into this many segments, so about an eighth too much is on
/// disk.
const SEGMENTS_IN_SPAN: u64 = 8;

/// A segment that gets no more events.
struct FullSegment {
    bytes: u64,
    /// A time that none of its events is after, once that is known.
    end: Option<u64>,
}

/// The segments that one writer has made.
pub struct Segments {
    folder: PathBuf,
    /// The index of the first of `full`.
    pub first: usize,
    full: VecDeque<FullSegment>,
    current: Appender,
    /// When the current segment was begun, if old ones are deleted.
    began: Option<u64>,
    /// How many nanoseconds are kept, if not all.
    pub span: Option<u64>,
}

impl Segments {
    pub fn create(folder: &Path) -> io::Result<Self> {
        Ok(Self {
            folder: folder.into(),
            first: 0,
            full: VecDeque::new(),
            current: Appender::create(&file_names::segment(folder, 0))?,
            began: None,
            span: None,
        })
    }

    pub fn sizes(&self) -> impl Iterator<Item = u64> {
        self.full
            .iter()
            .map(|segment| segment.bytes)
            .chain([self.current.bytes])
    }

    pub fn current_index(&self) -> usize {
        self.first + self.full.len()
    }

    pub fn append(&mut self, header: Header, payload: &[u8]) -> io::Result<()> {
        if self.current.bytes >= SEGMENT_BYTES {
            self.start_next()?;
        }
        self.current.append(header, payload)
    }

    fn start_next(&mut self) -> io::Result<()> {
        let next = Appender::create(&file_names::segment(&self.folder, self.current_index() + 1))?;
        let bytes = std::mem::replace(&mut self.current, next).bytes;
        self.full.push_back(FullSegment { bytes, end: None });
        Ok(())
    }

    /// Deletes the segments that lie wholly before the time that is kept, and begins a new one if that is due.
    pub fn forget_old(&mut self, now: u64) -> io::Result<()> {
        let Some(span) = self.span else { return Ok(()) };
        let is_old = |segment: &mut FullSegment| {
            segment
                .end
                .is_some_and(|end| end.saturating_add(span) <= now)
        };
        while self.full.pop_front_if(is_old).is_some() {
            let oldest = file_names::segment(&self.folder, self.first);
            self.first += 1;
            fs::remove_file(oldest)?;
        }
        let began = *self.began.get_or_insert(now);
        if now - began >= span / SEGMENTS_IN_SPAN {
            self.began = Some(now);
            self.start_next()?;
        }
        for segment in &mut self.full {
            segment.end.get_or_insert(now);
        }
        Ok(())
    }
}
