//! Finds programs and libraries that have an MPI linked into them, and tells the user. Kymo wraps the calls
//! that a binary imports, so it cannot see those of a built-in MPI.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use kymo_store::{Gap, PartWriter, ProcessId};
use kymo_symbols::Binary;
use memchr::memmem;
use rustc_hash::{FxHashMap, FxHashSet};

/// A program's own serial stand-in for MPI has `MPI_Init`, and only a real one has these too.
const START_FUNCTIONS: [&str; 3] = ["PMPI_Init", "PMPI_Init_thread", "PMPI_Session_init"];
/// Texts that stripping leaves: from the messages of MPICH 4 and later, of MPICH 3, and of Open MPI.
const MESSAGE_TEXTS: [&str; 3] = [
    "MPII_Init_thread",
    "MPIR_Init_thread",
    "ompi_mpi_init: ompi_rte_init failed",
];

/// The executables that have been searched, and whether as a rank's.
#[derive(Default)]
pub struct StaticMpiSearch(FxHashSet<(PathBuf, bool)>);

impl StaticMpiSearch {
    /// Stores a gap if the executable holds an MPI. A stripped one is searched only if it is a
    /// rank's, as that means reading all its constants.
    pub fn check(&mut self, executable: &Path, is_rank: bool, part: &mut PartWriter) {
        if self.0.insert((executable.into(), is_rank)) {
            search_file(executable, is_rank, part);
        }
    }
}

/// The libraries that may hold an MPI, in each rank where no wrapper has seen MPI start.
#[derive(Default)]
pub struct SuspectLibraries(FxHashMap<ProcessId, BTreeSet<PathBuf>>);

impl SuspectLibraries {
    /// Takes the `path` by which the process has loaded a library.
    pub fn add(&mut self, process: ProcessId, pid: u32, path: &[u8]) {
        let folder = std::fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_default();
        self.0
            .entry(process)
            .or_default()
            .insert(folder.join(OsStr::from_bytes(path)));
    }

    /// Forgets the libraries of a process whose MPI is wrapped.
    pub fn clear(&mut self, process: ProcessId) {
        self.0.remove(&process);
    }

    /// Stores a gap for each library that holds an MPI. Libraries can be large, so this waits for
    /// the end of the recording.
    pub fn search(&self, part: &mut PartWriter) {
        for library in BTreeSet::from_iter(self.0.values().flatten()) {
            search_file(library, true, part);
        }
    }
}

fn search_file(path: &Path, is_rank: bool, part: &mut PartWriter) {
    if !path.is_file() {
        return;
    }
    let file = File::open(path).and_then(|file| kymo_linux::mapping::code_file(path, file));
    let Ok(file) = file else { return };
    if Binary::parse(file.bytes()).is_ok_and(|binary| has_mpi(&binary, is_rank)) {
        let text = format!(
            "MPI's calls in {} are not recorded, as its MPI is linked statically. Link with the \
             shared library",
            path.display()
        );
        part.add_gap(Gap::new("static_mpi", text));
    }
}

fn has_mpi(binary: &Binary, is_rank: bool) -> bool {
    if let Some(symbol_names) = binary.contents(".strtab") {
        // Searching the names is much faster than reading the symbols, and rules out most programs.
        return START_FUNCTIONS
            .iter()
            .any(|name| has_c_string(symbol_names, name))
            && binary
                .code_symbols()
                .iter()
                .any(|symbol| START_FUNCTIONS.contains(&symbol.name));
    }
    let constants = binary.contents(".rodata").unwrap_or_default();
    is_rank
        && MESSAGE_TEXTS
            .iter()
            .any(|text| has_c_string(constants, text))
}

fn has_c_string(bytes: &[u8], text: &str) -> bool {
    memmem::find(bytes, &[text.as_bytes(), b"\0"].concat()).is_some()
}
