//! A *site* is a call stack that is reduced to what a finding says of it: the frames of the user's
//! own code, the library call below them, and what that is doing.
//!
//! Many stacks share a site, and ranks that run the same code share them too.

use kymo_store::{Frame, NameId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::activity::Activity;
use super::wait_class::WaitClass;
use crate::id_map::IdMap;

/// A run has at most this many different frames of sites.
const MAX_FRAMES: usize = 200_000;

/// A function, with a place in its source code as far as that is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SourceLine {
    /// The name of the function.
    pub function: NameId,
    /// The path of the source file.
    pub file: Option<NameId>,
    /// The number of the line, or zero.
    pub line: u32,
}

impl SourceLine {
    pub(crate) fn of(frame: Frame) -> Self {
        Self {
            function: frame.function,
            file: frame.file,
            line: frame.line,
        }
    }

    pub(crate) fn translated(self, ids: &IdMap) -> Self {
        Self {
            function: ids.name(self.function),
            file: self.file.map(|file| ids.name(file)),
            line: self.line,
        }
    }
}

/// Names a [`Site`] in its [`Sites`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SiteId(u32);

/// Names a [`SiteFrame`] in its [`Sites`]. A frame's id is greater than its caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FrameId(u32);

/// A line, with the path of calls that led to it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SiteFrame {
    pub caller: Option<FrameId>,
    pub line: SourceLine,
}

/// A reduced stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Site {
    /// The innermost frame of the user's code. In a stack without any, it is the innermost frame of
    /// an installed package.
    pub frame: Option<FrameId>,
    /// The library function that this frame has called.
    pub library_call: Option<NameId>,
    /// The innermost function outside the system's libraries, or else the innermost of all.
    pub innermost: Option<NameId>,
    /// The wait that the stack is in.
    pub wait: Option<WaitClass>,
    pub activity: Option<Activity>,
    /// Whether outer frames are missing, or are of another moment.
    pub is_uncertain: bool,
}

impl Site {
    /// What a thread waits for that *runs* here. `None` if it works.
    pub fn spin(&self) -> Option<WaitClass> {
        self.wait.filter(|class| class.can_spin())
    }

    /// Whether a thread that runs here does the program's work.
    pub fn is_work(&self) -> bool {
        self.spin().is_none() && self.activity != Some(Activity::Recording)
    }
}

/// A list of values without repeats, in which each keeps its index.
#[derive(Serialize, Deserialize)]
struct Interned<T: std::hash::Hash + Eq> {
    values: Vec<T>,
    /// A list that was loaded lacks this, and is only read.
    #[serde(skip, default = "FxHashMap::default")]
    indexes: FxHashMap<T, u32>,
}

impl<T: std::hash::Hash + Eq> Default for Interned<T> {
    fn default() -> Self {
        Self {
            values: Vec::new(),
            indexes: FxHashMap::default(),
        }
    }
}

impl<T: Copy + std::hash::Hash + Eq> Interned<T> {
    fn add(&mut self, value: T) -> u32 {
        *self.indexes.entry(value).or_insert_with(|| {
            self.values.push(value);
            self.values.len() as u32 - 1
        })
    }
}

/// All the sites of a run.
#[derive(Default, Serialize, Deserialize)]
pub struct Sites {
    frames: Interned<SiteFrame>,
    sites: Interned<Site>,
}

impl std::ops::Index<SiteId> for Sites {
    type Output = Site;

    fn index(&self, id: SiteId) -> &Site {
        &self.sites.values[id.0 as usize]
    }
}

impl std::ops::Index<FrameId> for Sites {
    type Output = SiteFrame;

    fn index(&self, id: FrameId) -> &SiteFrame {
        &self.frames.values[id.0 as usize]
    }
}

impl Sites {
    pub fn add(&mut self, site: Site) -> SiteId {
        SiteId(self.sites.add(site))
    }

    /// The frame for `line` below `caller`. Once there are too many, new ones count for their callers.
    pub fn add_frame(&mut self, caller: Option<FrameId>, line: SourceLine) -> Option<FrameId> {
        let frame = SiteFrame { caller, line };
        if self.frames.values.len() >= MAX_FRAMES && !self.frames.indexes.contains_key(&frame) {
            return caller;
        }
        Some(FrameId(self.frames.add(frame)))
    }

    /// A frame and its callers, the innermost first.
    pub fn outwards(&self, frame: Option<FrameId>) -> impl Iterator<Item = FrameId> {
        std::iter::successors(frame, |id| self[*id].caller)
    }

    /// The line under which a site is shown. `None` if its stack has only a marker, such as `[kernel]`.
    pub fn line(&self, id: SiteId) -> Option<SourceLine> {
        let site = &self[id];
        match site.frame {
            Some(frame) => Some(self[frame].line),
            None => Some(SourceLine {
                function: site.innermost?,
                file: None,
                line: 0,
            }),
        }
    }

    /// Adds the sites of `other`, and returns a function that gives the new id of each.
    pub fn merge(&mut self, other: &Self, ids: &IdMap) -> impl Fn(SiteId) -> SiteId + use<> {
        let mut frames: Vec<Option<FrameId>> = Vec::new();
        for frame in &other.frames.values {
            let caller = frame.caller.and_then(|id| frames[id.0 as usize]);
            frames.push(self.add_frame(caller, frame.line.translated(ids)));
        }
        let mut sites = Vec::new();
        for site in &other.sites.values {
            sites.push(self.add(Site {
                frame: site.frame.and_then(|id| frames[id.0 as usize]),
                library_call: site.library_call.map(|name| ids.name(name)),
                innermost: site.innermost.map(|name| ids.name(name)),
                ..*site
            }));
        }
        move |id| sites[id.0 as usize]
    }
}
