//! [`AddressMap`] says which *candidate* a sampled address belongs to, and where else that candidate's code
//! lies. A candidate is a function or a source line that a causal experiment can speed up virtually. The
//! *scope* is the code that the user allows experiments on.
//!
//! A function's code is looked at when it is first sampled, so a large program costs only what runs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use kymo_abi::causal::CodeRange;
use kymo_config::Scope;
use kymo_linux::{mapping, proc};
use kymo_store::Candidate;
use kymo_symbols::{CodeFile, SourceFrame, SourceIndex};
use rustc_hash::FxHashMap;

/// Code that is inlined from these folders counts for its caller, unless the scope names sources.
const SYSTEM_SOURCES: [&str; 6] = [
    "/usr/include/",
    "/usr/lib/",
    "/include/c++/",
    "/rustc/",
    "/rustlib/",
    "/.cargo/registry/",
];

/// Of the frames at an address, which come innermost first, chooses the one that the address counts for.
fn choose_frame(scope: &Scope, frames: Vec<SourceFrame>) -> Option<SourceFrame> {
    let is_system = |frame: &SourceFrame| {
        let file = frame.file.as_deref().unwrap_or_default();
        scope.sources.scope.is_empty() && SYSTEM_SOURCES.iter().any(|folder| file.contains(folder))
    };
    let mut in_scope = Vec::from_iter(frames.into_iter().filter(|frame| scope.admits(frame)));
    match in_scope.iter().position(|frame| !is_system(frame)) {
        Some(index) => Some(in_scope.swap_remove(index)),
        None => in_scope.pop(),
    }
}

/// Consecutive instructions that all belong to one candidate, or to none.
struct Piece {
    end: u64,
    candidate: Option<u32>,
}

struct Binary {
    code: Arc<CodeFile>,
    source: SourceIndex,
    /// The pieces that have been looked at, by their starts.
    pieces: BTreeMap<u64, Piece>,
}

impl Binary {
    fn piece_at(&self, address: u64) -> Option<&Piece> {
        let (_, piece) = self.pieces.range(..=address).next_back()?;
        (address < piece.end).then_some(piece)
    }
}

/// A binary in a process's memory.
#[derive(Clone, Copy)]
struct LoadedBinary {
    /// The index in [`AddressMap::binaries`].
    index: usize,
    /// What is added to the binary's own addresses.
    bias: u64,
}

struct Mapping {
    addresses: Range<u64>,
    /// There is no binary for a mapping outside the scope.
    binary: Option<LoadedBinary>,
}

/// Some of a candidate's code, by the addresses in its binary.
struct CandidateCode {
    binary: usize,
    addresses: Range<u64>,
}

/// The candidates that samples have led to so far. A candidate's id is its index in `candidates`.
#[derive(Default)]
pub struct AddressMap {
    scope: Scope,
    binaries: Vec<Binary>,
    by_file: FxHashMap<proc::FileIdentity, usize>,
    /// The mappings that have been sampled, by process.
    mappings: BTreeMap<u32, Vec<Mapping>>,
    pub candidates: Vec<Candidate>,
    by_name: FxHashMap<String, u32>,
    /// The code of each candidate.
    code: Vec<Vec<CandidateCode>>,
    /// Rises whenever [`Self::ranges`] may have changed.
    pub version: u64,
    /// Whether a sample has fallen into a binary of the scope.
    has_met_binary: bool,
    /// Whether any code that was looked at has a source line.
    has_met_line: bool,
}

impl AddressMap {
    /// A map that knows no code yet.
    pub fn new(scope: Scope) -> Self {
        Self {
            scope,
            ..Self::default()
        }
    }

    /// The id of the candidate with this name.
    pub fn find(&self, name: &str) -> Option<u32> {
        self.by_name.get(name).copied()
    }

    /// Whether the candidates are to be lines, and the sampled code has none.
    pub fn lacks_lines(&self) -> bool {
        self.scope.by_line && self.has_met_binary && !self.has_met_line
    }

    /// Forgets the mappings that are gone, as processes end or call `exec`.
    pub fn refresh(&mut self) {
        self.version += 1;
        self.mappings.retain(|pid, known| {
            let maps = proc::maps(*pid);
            let present = Vec::from_iter(proc::mappings(&maps).map(|mapped| mapped.addresses));
            known.retain(|mapping| present.contains(&mapping.addresses));
            !known.is_empty()
        });
    }

    /// The candidate at an address of a process. There is none outside the scope.
    pub fn candidate_at(&mut self, pid: u32, address: u64) -> Option<u32> {
        let known = self
            .mappings
            .get(&pid)
            .into_iter()
            .flatten()
            .find(|mapping| mapping.addresses.contains(&address));
        let LoadedBinary { index, bias } = match known {
            Some(mapping) => mapping.binary?,
            None => self.add_mapping(pid, address)?,
        };
        self.has_met_binary = true;
        let address = address.wrapping_sub(bias);
        if self.binaries[index].piece_at(address).is_none() {
            self.add_function(index, address);
        }
        self.binaries[index].piece_at(address)?.candidate
    }

    fn add_mapping(&mut self, pid: u32, address: u64) -> Option<LoadedBinary> {
        let maps = proc::maps(pid);
        let mapped = proc::mappings(&maps).find(|mapped| mapped.addresses.contains(&address))?;
        let binary = self.load_if_in_scope(pid, &mapped, address);
        self.mappings.entry(pid).or_default().push(Mapping {
            addresses: mapped.addresses,
            binary,
        });
        self.version += 1;
        binary
    }

    fn load_if_in_scope(
        &mut self,
        pid: u32,
        mapped: &proc::Mapped,
        address: u64,
    ) -> Option<LoadedBinary> {
        let is_executable =
            std::fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|path| path == mapped.path);
        let (filter, path) = (&self.scope.binaries, mapped.path.to_string_lossy());
        // Libraries are in the scope only if the user names some.
        let may_be_in_scope = is_executable || !filter.scope.is_empty();
        if !may_be_in_scope || !filter.admits(|pattern| pattern.matches_file(&path)) {
            return None;
        }
        let index = self.open(pid, mapped)?;
        let file_offset = mapped.offset + (address - mapped.addresses.start);
        let own_address = self.binaries[index].code.address_of(file_offset)?;
        Some(LoadedBinary {
            index,
            bias: address.wrapping_sub(own_address),
        })
    }

    /// The index of a mapped binary, whose debug information is read if it is new.
    fn open(&mut self, pid: u32, mapped: &proc::Mapped) -> Option<usize> {
        let file = mapped.open(pid).ok()?;
        let identity = proc::file_identity(&file).ok()?;
        if !self.by_file.contains_key(&identity) {
            let code = Arc::new(mapping::code_file(mapped.path, file).ok()?);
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

    /// Cuts the function around `address` into pieces, one for each row of its table of lines.
    fn add_function(&mut self, binary: usize, address: u64) {
        let Binary { code, source, .. } = &mut self.binaries[binary];
        let function = code
            .look_up(address)
            .map_or(address..address + 1, |(addresses, _)| addresses);
        let mut edges = Vec::from_iter(
            source
                .row_starts(function.clone())
                .filter(|start| function.contains(start)),
        );
        edges.extend([function.start, function.end]);
        edges.sort_unstable();
        edges.dedup();
        for &[start, end] in edges.array_windows() {
            let frames = self.binaries[binary].source.frames(start);
            self.has_met_line |= frames.iter().any(|frame| frame.line > 0);
            let candidate =
                choose_frame(&self.scope, frames).map(|frame| self.candidate_for(frame, start));
            self.binaries[binary]
                .pieces
                .insert(start, Piece { end, candidate });
            if let Some(candidate) = candidate {
                let code = &mut self.code[candidate as usize];
                match code.last_mut() {
                    Some(last) if last.binary == binary && last.addresses.end == start => {
                        last.addresses.end = end
                    }
                    _ => code.push(CandidateCode {
                        binary,
                        addresses: start..end,
                    }),
                }
            }
        }
        self.version += 1;
    }

    /// The id of the candidate that `frame` stands for, which is added if it is new.
    fn candidate_for(&mut self, frame: SourceFrame, address: u64) -> u32 {
        let candidate = Candidate {
            function: frame.function,
            file: frame.file.unwrap_or_default(),
            line: frame.line,
            is_line: self.scope.by_line,
            address,
        };
        *self.by_name.entry(candidate.name()).or_insert_with(|| {
            self.candidates.push(candidate);
            self.code.push(Vec::new());
            self.candidates.len() as u32 - 1
        })
    }

    /// Where a candidate's code lies in all processes, ordered by process and address.
    pub fn ranges(&self, candidate: u32) -> Vec<CodeRange> {
        let mut all = Vec::new();
        for (&pid, mappings) in &self.mappings {
            for LoadedBinary { index, bias } in mappings.iter().filter_map(|mapping| mapping.binary)
            {
                for code in self.code[candidate as usize]
                    .iter()
                    .filter(|code| code.binary == index)
                {
                    all.push(CodeRange {
                        pid,
                        start: code.addresses.start.wrapping_add(bias),
                        end: code.addresses.end.wrapping_add(bias),
                    });
                }
            }
        }
        let key = |range: &CodeRange| (range.pid, range.start, range.end);
        all.sort_unstable_by_key(key);
        all.dedup_by_key(|range| key(range));
        all
    }
}
