//! Plans without recording: to rewrite a file, or to list what a selection would do.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use kymo_patch::{PatchTarget, Plan, Refusal, Selection, TraceStatus, Verdict, function_names};

use crate::Error;
use crate::process::launch;
use crate::process::target;
use kymo_linux::mapping;
use kymo_linux::proc;

/// A file with its plan, ready to be written.
pub struct Instrumented<'a> {
    subject: PatchTarget,
    selection: &'a Selection,
    plan: Plan,
    /// Patterns that matched nothing.
    pub complaints: Vec<String>,
}

impl Instrumented<'_> {
    /// How many functions are exact, estimated and skipped.
    pub fn counts(&self) -> [usize; 3] {
        let functions = self.plan.functions.iter().filter(|it| !it.is_loop);
        functions.fold([0; 3], |mut counts, it| {
            counts[match it.status {
                TraceStatus::Exact => 0,
                TraceStatus::Estimated(_) => 1,
                TraceStatus::Skipped(_) => 2,
            }] += 1;
            counts
        })
    }

    /// Writes the instrumented file.
    pub fn write(&self, file: &File) -> io::Result<()> {
        let mut out = BufWriter::new(file);
        self.subject
            .write_with(self.selection, &self.plan, &mut out)?;
        out.flush()
    }
}

fn open(path: &Path) -> Result<PatchTarget, Error> {
    let open = || match path.metadata()?.is_file() {
        true => mapping::subject(path, File::open(path)?),
        false => Err(io::Error::other("it is not a plain file")),
    };
    open().map_err(|error| Error::Unreadable(path.into(), error))
}

/// Plans for the binary at `path`, which is only read.
pub fn instrument<'a>(path: &Path, selection: &'a Selection) -> Result<Instrumented<'a>, Error> {
    let planned = instrument_allowing_none(path, selection)?;
    if planned.plan.is_empty() {
        let cause = planned
            .complaints
            .first()
            .map_or("--simulate gives the reason for each function", |it| it);
        return Err(Error::NothingSelected(path.into(), cause.into()));
    }
    Ok(planned)
}

/// The same, where a plan without any function will do.
pub fn instrument_allowing_none<'a>(
    path: &Path,
    selection: &'a Selection,
) -> Result<Instrumented<'a>, Error> {
    let (subject, refuse) = (open(path)?, |refusal| Error::Refused(path.into(), refusal));
    if subject.binary().is_ok() && subject.is_instrumented() {
        return Err(refuse(Refusal::AlreadyInstrumented));
    }
    let plan = subject.plan(selection).map_err(refuse)?;
    let complaints = selection.unmatched_patterns(
        || function_names(&subject.file).into_iter(),
        &[path.to_string_lossy().into()],
    );
    Ok(Instrumented {
        subject,
        selection,
        plan,
        complaints,
    })
}

/// The selection that a program carries, if it is an instrumented file.
pub fn carried_selection(program: &OsStr) -> Option<Selection> {
    let subject = open(&launch::locate(program.as_ref()))
        .ok()
        .filter(PatchTarget::is_instrumented)?;
    Some(subject.carried_selection().ok()?.0)
}

/// The source file of each function, where the binary at `path` has debug information.
pub fn source_files(path: &Path, functions: &[Verdict]) -> Result<Vec<Option<String>>, Error> {
    let subject = open(path)?;
    Ok(functions
        .iter()
        .map(|it| Some(subject.source().file_and_line(it.address)?.0.into()))
        .collect())
}

/// The instructions of each of those, as text.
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
    /// By path: the verdict on each function, or why there are none.
    pub binaries: Vec<(PathBuf, Result<Vec<Verdict>, Refusal>)>,
    /// Patterns that matched nothing.
    pub complaints: Vec<String>,
}

/// The path of the executable, and then those of its libraries.
pub fn binaries_of(origin: Origin) -> Result<Vec<PathBuf>, Error> {
    let (first, libraries) = subjects(origin)?;
    Ok([first]
        .iter()
        .chain(&libraries)
        .map(|it| it.file.path().into())
        .collect())
}

fn subjects(origin: Origin) -> Result<(PatchTarget, Vec<PatchTarget>), Error> {
    Ok(match origin {
        Origin::File(path) => (open(path)?, Vec::new()),
        Origin::Program(program) => {
            let path = launch::locate(program.as_ref());
            let first = open(&path)?;
            let libraries = libraries_at_start(&first, &path);
            (first, libraries)
        }
        Origin::Process(pid) => {
            target::examine(pid)?;
            let mut all = loaded_by(pid);
            let first = all
                .iter()
                .position(|(_, is_executable)| *is_executable)
                .ok_or(Error::NotOurs(pid, String::new()))?;
            (
                all.remove(first).0,
                all.into_iter().map(|it| it.0).collect(),
            )
        }
    })
}

/// It runs only the program's loader, to list the libraries, as `ldd` does.
pub fn simulate(origin: Origin, selection: &Selection) -> Result<Listing, Error> {
    let (first, libraries) = subjects(origin)?;
    let path = |it: &PatchTarget| it.file.path().to_string_lossy().into_owned();
    let paths: Vec<_> = [&first].into_iter().chain(&libraries).map(path).collect();
    let covered: Vec<_> = libraries
        .iter()
        .filter(|it| selection.covers_library(&path(it)))
        .collect();
    let verdicts = first
        .simulate(selection)
        .map_err(|it| Error::Refused(first.file.path().into(), it))?;
    let others = covered
        .iter()
        .map(|it| (it.file.path().into(), it.simulate(selection)));
    let binaries = [(first.file.path().into(), Ok(verdicts))]
        .into_iter()
        .chain(others)
        .collect();
    let names = || {
        [&first]
            .into_iter()
            .chain(covered.iter().copied())
            .flat_map(|it| function_names(&it.file))
    };
    Ok(Listing {
        binaries,
        complaints: selection.unmatched_patterns(names, &paths),
    })
}

/// As its loader lists them.
fn libraries_at_start(program: &PatchTarget, path: &Path) -> Vec<PatchTarget> {
    let Some(loader) = program.binary().ok().and_then(|it| it.loader()) else {
        return Vec::new();
    };
    let path = path.canonicalize().unwrap_or(path.into());
    let listed = Command::new(OsStr::from_bytes(loader))
        .arg("--list")
        .arg(path)
        .output();
    let listed = listed
        .map(|it| String::from_utf8_lossy(&it.stdout).into_owned())
        .unwrap_or_default();
    let paths = listed
        .lines()
        .filter_map(|line| Some(line.split_once(" => ")?.1.rsplit_once(" (")?.0));
    paths
        .filter_map(|path| open(&Path::new(path).canonicalize().ok()?).ok())
        .collect()
}

/// The binaries that a process has loaded, each with whether it is the executable.
pub fn loaded_by(pid: u32) -> Vec<(PatchTarget, bool)> {
    let maps = proc::maps(pid);
    let executable = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    let mut code: Vec<_> = proc::mappings(&maps)
        .filter(|it| it.is_code && it.inode != 0)
        .collect();
    code.dedup_by_key(|it| it.path);
    let is_off_limits = |path: &Path| {
        ["ld-", "libkymo-agent"].iter().any(|it| {
            path.file_name()
                .is_some_and(|name| name.as_bytes().starts_with(it.as_bytes()))
        })
    };
    code.retain(|it| it.path == executable || !is_off_limits(it.path));
    let open = |it: proc::Mapped| {
        Some((
            mapping::subject(it.path, it.open(pid).ok()?).ok()?,
            it.path == executable,
        ))
    };
    code.into_iter().filter_map(open).collect()
}
