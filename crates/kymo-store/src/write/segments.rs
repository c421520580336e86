//! The *segments* of a part, which are the files that hold its events. A recording that keeps only
//! its last seconds starts new ones, and deletes the old.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::format::chunk::{Appender, Header};
use crate::format::file_names;

const SEGMENT_BYTES: u64 = 256 << 20;
/// A flight recorder's span is divided into this many, so it holds about an eighth too much.
const SEGMENTS_IN_SPAN: u64 = 8;

/// The segments that one writer has made.
pub struct Segments {
    folder: PathBuf,
    /// The index of the first of `full`.
    pub first: usize,
    /// The size of each, and a time that none of its events is after, once that is known.
    full: VecDeque<(u64, Option<u64>)>,
    current: Appender,
    began: Option<u64>,
    /// How many nanoseconds are kept, if not all.
    pub span: Option<u64>,
}

impl Segments {
    pub fn create(folder: &Path) -> io::Result<Self> {
        let (current, full) = (
            Appender::create(&file_names::segment(folder, 0))?,
            VecDeque::new(),
        );
        Ok(Self {
            folder: folder.into(),
            first: 0,
            full,
            current,
            began: None,
            span: None,
        })
    }

    pub fn sizes(&self) -> impl Iterator<Item = u64> {
        self.full
            .iter()
            .map(|(bytes, _)| *bytes)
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
        self.full
            .push_back((std::mem::replace(&mut self.current, next).bytes, None));
        Ok(())
    }

    pub fn forget_old(&mut self, now: u64) -> io::Result<()> {
        let Some(span) = self.span else { return Ok(()) };
        while self
            .full
            .pop_front_if(|(_, end)| end.is_some_and(|end| end.saturating_add(span) <= now))
            .is_some()
        {
            self.first += 1;
            fs::remove_file(file_names::segment(&self.folder, self.first - 1))?;
        }
        if now - *self.began.get_or_insert(now) >= span / SEGMENTS_IN_SPAN {
            self.began = Some(now);
            self.start_next()?;
        }
        self.full
            .iter_mut()
            .for_each(|(_, end)| _ = end.get_or_insert(now));
        Ok(())
    }
}
