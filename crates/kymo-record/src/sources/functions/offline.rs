//! Plans which functions to trace, without recording: for `kymo instrument`, which rewrites a binary, and
//! for `--simulate`, which lists what a *selection* (the user's choice of functions) would do.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use kymo_linux::programs::locate;
use kymo_linux::{mapping, proc};
use kymo_patch::{PatchTarget, Plan, Refusal, Selection, TraceStatus, Verdict, function_names};
use kymo_store::file_name;

use crate::error::Error;
use crate::process::target;

/// A binary with its plan, ready to be written.
pub struct Instrumented<'a> {
    binary: PatchTarget,
    selection: &'a Selection,
    plan: Plan,
    /// A sentence on each pattern that matches nothing.
    pub complaints: Vec<String>,
}

/// How many of the selected functions are traced, and how well.
#[derive(Default)]
pub struct FunctionCounts {
    /// Those whose entries and exits are all patched.
    pub exact: usize,
    /// Those whose calls may seem to end late.
    pub estimated: usize,
    /// Those that cannot be patched safely.
    pub skipped: usize,
}

impl Instrumented<'_> {
    /// Counts the selected functions, without their loops.
    pub fn counts(&self) -> FunctionCounts {
        let mut counts = FunctionCounts::default();
        for function in self
            .plan
            .functions
            .iter()
            .filter(|function| !function.is_loop)
        {
            match function.status {
                TraceStatus::Exact => counts.exact += 1,
                TraceStatus::Estimated(_) => counts.estimated += 1,
                TraceStatus::Skipped(_) => counts.skipped += 1,
            }
        }
        counts
    }

    /// Writes the instrumented binary.
    pub fn write(&self, file: &File) -> io::Result<()> {
        let mut out = BufWriter::new(file);
        self.binary
            .write_with(self.selection, &self.plan, &mut out)?;
        out.flush()
    }
}

fn open(path: &Path) -> Result<PatchTarget, Error> {
    let open = || {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a plain file"));
        }
        mapping::subject(path, File::open(path)?)
    };
    open().map_err(|error| Error::Unreadable(path.into(), error))
}

/// Plans for the binary at `path`, which is only read. Fails if no function is selected.
pub fn instrument<'a>(path: &Path, selection: &'a Selection) -> Result<Instrumented<'a>, Error> {
    let planned = instrument_allowing_none(path, selection)?;
    if planned.plan.is_empty() {
        let cause = planned.complaints.first().map_or(
            "--simulate gives the reason for each function",
            String::as_str,
        );
        return Err(Error::NothingSelected(path.into(), cause.into()));
    }
    Ok(planned)
}

/// Plans for the binary at `path`, which is only read, even if no function is selected.
pub fn instrument_allowing_none<'a>(
    path: &Path,
    selection: &'a Selection,
) -> Result<Instrumented<'a>, Error> {
    let binary = open(path)?;
    if binary.binary().is_ok() && binary.is_instrumented() {
        return Err(Error::Refused(path.into(), Refusal::AlreadyInstrumented));
    }
    let plan = binary
        .plan(selection)
        .map_err(|refusal| Error::Refused(path.into(), refusal))?;
    let complaints = selection.unmatched_patterns(
        || function_names(&binary.file).into_iter(),
        &[path.to_string_lossy().into()],
    );
    Ok(Instrumented {
        binary,
        selection,
        plan,
        complaints,
    })
}

/// The selection that a program carries, if it is an instrumented file.
pub fn carried_selection(program: &OsStr) -> Option<Selection> {
    let binary = open(&locate(program.as_ref()))
        .ok()
        .filter(PatchTarget::is_instrumented)?;
    let (selection, _) = binary.carried_selection().ok()?;
    Some(selection)
}

/// The source file of each function, where the binary at `path` has debug information.
pub fn source_files(path: &Path, functions: &[Verdict]) -> Result<Vec<Option<String>>, Error> {
    let binary = open(path)?;
    let file_of = |function: &Verdict| {
        binary
            .source()
            .file_and_line(function.address)
            .map(|(file, _)| file.into())
    };
    Ok(functions.iter().map(file_of).collect())
}

/// The instructions of each function of the binary at `path`, as text.
pub fn instructions(path: &Path, functions: &[Verdict]) -> Result<Vec<Vec<String>>, Error> {
    // The verdicts show that the file has been accepted.
    Ok(open(path)?.instructions(functions).unwrap_or_default())
}

/// Where the binaries of a simulation come from.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// This file alone.
    File(&'a Path),
    /// A program, and the libraries that it loads at its start.
    Program(&'a OsStr),
    /// What a running process has loaded.
    Process(u32),
}

/// What a selection would do.
pub struct Listing {
    /// The path of each selected binary, with the verdict on each of its functions or why there are none.
    pub binaries: Vec<(PathBuf, Result<Vec<Verdict>, Refusal>)>,
    /// A sentence on each pattern that matches nothing.
    pub complaints: Vec<String>,
}

/// The binaries of an [`Origin`].
struct Binaries {
    /// The executable, or the one file that was named.
    first: PatchTarget,
    libraries: Vec<PatchTarget>,
}

impl Binaries {
    fn open(origin: Origin) -> Result<Self, Error> {
        match origin {
            Origin::File(path) => Ok(Self {
                first: open(path)?,
                libraries: Vec::new(),
            }),
            Origin::Program(program) => {
                let path = locate(program.as_ref());
                let first = open(&path)?;
                Ok(Self {
                    libraries: libraries_at_start(&first, &path),
                    first,
                })
            }
            Origin::Process(pid) => {
                target::examine(pid)?;
                let mut all = loaded_by(pid);
                let executable = all.iter().position(|loaded| loaded.is_executable);
                let first = all
                    .remove(executable.ok_or(Error::NotOurs(pid, String::new()))?)
                    .binary;
                Ok(Self {
                    first,
                    libraries: all.into_iter().map(|loaded| loaded.binary).collect(),
                })
            }
        }
    }

    fn paths(&self) -> impl Iterator<Item = &Path> {
        [&self.first]
            .into_iter()
            .chain(&self.libraries)
            .map(|binary| binary.file.path())
    }
}

/// The path of the executable, and then those of its libraries.
pub fn binaries_of(origin: Origin) -> Result<Vec<PathBuf>, Error> {
    Ok(Binaries::open(origin)?.paths().map(PathBuf::from).collect())
}

/// Lists what `selection` would do. Of a program it runs only the loader, as `ldd` does.
pub fn simulate(origin: Origin, selection: &Selection) -> Result<Listing, Error> {
    let all = Binaries::open(origin)?;
    let first_path = all.first.file.path();
    let verdicts = all
        .first
        .simulate(selection)
        .map_err(|refusal| Error::Refused(first_path.into(), refusal))?;
    let mut binaries = vec![(first_path.into(), Ok(verdicts))];
    let mut selected = vec![&all.first];
    for library in &all.libraries {
        let path = library.file.path();
        if selection.covers_library(&path.to_string_lossy()) {
            binaries.push((path.into(), library.simulate(selection)));
            selected.push(library);
        }
    }
    let paths = Vec::from_iter(all.paths().map(|path| path.to_string_lossy().into_owned()));
    let names = || {
        selected
            .iter()
            .flat_map(|binary| function_names(&binary.file))
    };
    Ok(Listing {
        binaries,
        complaints: selection.unmatched_patterns(names, &paths),
    })
}

/// The libraries that the program at `path` loads at its start, as its loader lists them.
fn libraries_at_start(program: &PatchTarget, path: &Path) -> Vec<PatchTarget> {
    let Some(loader) = program.binary().ok().and_then(|binary| binary.loader()) else {
        return Vec::new();
    };
    let path = path.canonicalize().unwrap_or(path.into());
    let Ok(output) = Command::new(OsStr::from_bytes(loader))
        .arg("--list")
        .arg(path)
        .output()
    else {
        return Vec::new();
    };
    let mut libraries = Vec::new();
    // A line reads: libm.so.6 => /lib/libm.so.6 (0x00007f3a5c000000)
    for line in String::from_utf8_lossy(&output.stdout).lines() {
        if let Some((_, found)) = line.split_once(" => ")
            && let Some((path, _address)) = found.rsplit_once(" (")
            && let Ok(path) = fs::canonicalize(path)
        {
            libraries.extend(open(&path).ok());
        }
    }
    libraries
}

/// A binary that a running process has loaded.
pub(super) struct LoadedBinary {
    pub binary: PatchTarget,
    pub is_executable: bool,
}

/// The binaries of a running process, without the loader and Kymo's own library, which are never patched.
pub(super) fn loaded_by(pid: u32) -> Vec<LoadedBinary> {
    let maps = proc::maps(pid);
    let executable = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    let mut code =
        Vec::from_iter(proc::mappings(&maps).filter(|mapped| mapped.is_code && mapped.inode != 0));
    code.dedup_by_key(|mapped| mapped.path);
    let mut loaded = Vec::new();
    for mapped in code {
        let is_executable = mapped.path == executable;
        let path = mapped.path.to_string_lossy();
        let is_off_limits = ["ld-", "libkymo-agent"]
            .iter()
            .any(|prefix| file_name(&path).starts_with(prefix));
        if (is_executable || !is_off_limits)
            && let Ok(binary) = mapped
                .open(pid)
                .and_then(|file| mapping::subject(mapped.path, file))
        {
            loaded.push(LoadedBinary {
                binary,
                is_executable,
            });
        }
    }
    loaded
}
