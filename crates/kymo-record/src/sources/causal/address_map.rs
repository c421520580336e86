//! Which candidate each sampled address belongs to, and where else that candidate's code lies.
//!
//! A function's code is looked at when it is first sampled, so a large program costs only what runs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use kymo_config::Scope;
use kymo_store::Candidate;
use kymo_symbols::{CodeFile, SourceFrame, SourceIndex};
use rustc_hash::FxHashMap;

use kymo_linux::proc;

/// Code that is inlined from these counts for its caller, unless a scope names sources.
const SYSTEM_SOURCES: [&str; 6] = [
    "/usr/include/",
    "/usr/lib/",
    "/include/c++/",
    "/rustc/",
    "/rustlib/",
    "/.cargo/registry/",
];

/// The innermost that is inside it.
fn choose(scope: &Scope, frames: Vec<SourceFrame>) -> Option<SourceFrame> {
    let is_system = |it: &SourceFrame| {
        scope.sources.scope.is_empty()
            && it
                .file
                .as_ref()
                .is_some_and(|file| SYSTEM_SOURCES.iter().any(|it| file.contains(it)))
    };
    let mut inside = Vec::from_iter(frames.into_iter().filter(|it| scope.admits(it)));
    let own = inside
        .iter()
        .position(|it| !is_system(it))
        .or(inside.len().checked_sub(1))?;
    Some(inside.swap_remove(own))
}

struct Binary {
    code: Arc<CodeFile>,
    source: SourceIndex,
    /// By start: the end and the candidate of each piece that has been looked at.
    pieces: BTreeMap<u64, (u64, Option<u32>)>,
}

struct Mapping {
    addresses: Range<u64>,
    /// Its index, and what is added to its addresses. `None` outside the scope.
    binary: Option<(usize, u64)>,
}

#[derive(Default)]
pub struct Atlas {
    scope: Scope,
    binaries: Vec<Binary>,
    by_file: FxHashMap<proc::FileIdentity, usize>,
    /// By pid, those that have been sampled.
    mappings: BTreeMap<u32, Vec<Mapping>>,
    pub candidates: Vec<Candidate>,
    by_name: FxHashMap<String, u32>,
    /// By candidate: a binary, and addresses in it.
    code: Vec<Vec<(usize, Range<u64>)>>,
    /// It rises whenever [`Self::ranges`] may have changed.
    pub version: u64,
    /// Whether a sample has fallen into a binary of the scope, and whether one had a line.
    pub has_met_binary: bool,
    pub has_met_line: bool,
}

impl Atlas {
    pub fn new(scope: Scope) -> Self {
        Self {
            scope,
            ..Self::default()
        }
    }

    pub fn find(&self, name: &str) -> Option<u32> {
        self.by_name.get(name).copied()
    }

    /// Processes end, and `exec`.
    pub fn refresh(&mut self) {
        self.version += 1;
        self.mappings.retain(|pid, known| {
            let maps = proc::maps(*pid);
            let present = Vec::from_iter(proc::mappings(&maps).map(|it| it.addresses));
            known.retain(|it| present.contains(&it.addresses));
            !known.is_empty()
        });
    }

    /// `None` outside the scope.
    pub fn candidate_at(&mut self, pid: u32, address: u64) -> Option<u32> {
        let known = self
            .mappings
            .get(&pid)
            .and_then(|all| all.iter().find(|it| it.addresses.contains(&address)));
        let (binary, bias) = match known {
            Some(it) => it.binary,
            None => self.add_mapping(pid, address),
        }?;
        let (address, piece) = (address.wrapping_sub(bias), |it: &Self, address| {
            it.binaries[binary]
                .pieces
                .range(..=address)
                .next_back()
                .map(|it| *it.1)
                .filter(|it| address < it.0)
        });
        self.has_met_binary = true;
        piece(self, address)
            .or_else(|| {
                self.survey(binary, address);
                piece(self, address)
            })?
            .1
    }

    fn add_mapping(&mut self, pid: u32, address: u64) -> Option<(usize, u64)> {
        let maps = proc::maps(pid);
        let mapped = proc::mappings(&maps).find(|it| it.addresses.contains(&address))?;
        let is_executable =
            std::fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|it| it == mapped.path);
        let (filter, path) = (&self.scope.binaries, mapped.path.to_string_lossy());
        let is_inside = (is_executable || !filter.scope.is_empty())
            && filter.admits(|it| it.matches_file(&path));
        let binary = is_inside
            .then(|| self.open(pid, &mapped))
            .flatten()
            .and_then(|index| {
                let own = self.binaries[index]
                    .code
                    .address_of(mapped.offset + (address - mapped.addresses.start))?;
                Some((index, address.wrapping_sub(own)))
            });
        self.mappings.entry(pid).or_default().push(Mapping {
            addresses: mapped.addresses,
            binary,
        });
        self.version += 1;
        binary
    }

    fn open(&mut self, pid: u32, mapped: &proc::Mapped) -> Option<usize> {
        let file = mapped.open(pid).ok()?;
        let identity = proc::file_identity(&file).ok()?;
        if !self.by_file.contains_key(&identity) {
            let code = Arc::new(kymo_linux::mapping::code_file(mapped.path, file).ok()?);
            // SAFETY: `code_file` has made the recorder survive files that shrink.
            let mut source = unsafe { SourceIndex::open(code.clone()) };
            source.load_dwarf();
            self.by_file.insert(identity, self.binaries.len());
            self.binaries.push(Binary {
                code,
                source,
                pieces: BTreeMap::new(),
            });
        }
        self.by_file.get(&identity).copied()
    }

    /// Looks at all of the function around `address`.
    fn survey(&mut self, index: usize, address: u64) {
        let Binary {
            code,
            source,
            pieces,
        } = &mut self.binaries[index];
        let function = code
            .look_up(address)
            .map_or(address..address + 1, |it| it.0);
        let mut edges = Vec::from_iter(
            source
                .row_starts(function.clone())
                .filter(|it| function.contains(it))
                .chain([function.start, function.end]),
        );
        edges.sort_unstable();
        edges.dedup();
        for (start, end) in edges.windows(2).map(|it| (it[0], it[1])) {
            let frames = source.frames(start);
            self.has_met_line |= frames.iter().any(|it| it.line > 0);
            let id = choose(&self.scope, frames).map(
                |SourceFrame {
                     function,
                     file,
                     line,
                     ..
                 }| {
                    let candidate = Candidate {
                        function,
                        file: file.unwrap_or_default(),
                        line,
                        is_line: self.scope.by_line,
                        address: start,
                    };
                    *self.by_name.entry(candidate.name()).or_insert_with(|| {
                        self.candidates.push(candidate);
                        self.code.push(Vec::new());
                        self.candidates.len() as u32 - 1
                    })
                },
            );
            pieces.insert(start, (end, id));
            match id.map(|it| &mut self.code[it as usize]) {
                Some(own)
                    if own
                        .last()
                        .is_some_and(|it| (it.0, it.1.end) == (index, start)) =>
                {
                    own.last_mut().into_iter().for_each(|it| it.1.end = end);
                }
                own => own.into_iter().for_each(|it| it.push((index, start..end))),
            }
        }
        self.version += 1;
    }

    /// The process, the start and the end of each piece of a candidate, in order.
    pub fn ranges(&self, candidate: u32) -> Vec<[u64; 3]> {
        let mut all = Vec::new();
        for (pid, mappings) in &self.mappings {
            for (binary, bias) in mappings.iter().filter_map(|it| it.binary) {
                let own = self.code[candidate as usize]
                    .iter()
                    .filter(|it| it.0 == binary);
                all.extend(own.map(|(_, it)| {
                    [
                        (*pid).into(),
                        it.start.wrapping_add(bias),
                        it.end.wrapping_add(bias),
                    ]
                }));
            }
        }
        all.sort_unstable();
        all.dedup();
        all
    }
}
