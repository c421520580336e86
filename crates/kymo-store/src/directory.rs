//! The layout of a run's directory.

use std::collections::BTreeSet;
use std::io::Read;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use crate::chunk::MAGIC;
use crate::{Error, Result};

const PART_PREFIX: &str = "part-";
const SEGMENT_PREFIX: &str = "events-";
const FINISHED_PREFIX: &str = "finished-";
const CONTROL: &str = "control";
/// In a run whose name was chosen by number: the launch that came first, and so has that name.
const OWNER: &str = ".launch";

pub fn catalog(part: &Path) -> PathBuf {
    part.join("catalog")
}

pub fn segment(part: &Path, index: usize) -> PathBuf {
    part.join(format!("{SEGMENT_PREFIX}{index:06}"))
}

/// Another file of the same part: the first events for the catalog, and else the catalog.
pub fn other_file(file: &Path) -> PathBuf {
    let part = file.parent().unwrap_or(file);
    if file == catalog(part) { segment(part, first_segment(part)) } else { catalog(part) }
}

/// The launch that a rank's part is named after.
pub fn launch_of(part: &Path) -> Option<u64> {
    let name = part.file_name()?.to_str()?.strip_prefix(PART_PREFIX)?;
    let [launch, _rank, _time, _pid] = Vec::from_iter(name.split('-'))[..] else { return None };
    u64::from_str_radix(launch, 16).ok()
}

/// The lowest index of a segment that is there.
pub fn first_segment(part: &Path) -> usize {
    let index =
        |name: std::ffi::OsString| name.to_str()?.strip_prefix(SEGMENT_PREFIX)?.parse().ok();
    let entries = fs::read_dir(part).into_iter().flatten().flatten();
    entries.filter_map(|it| index(it.file_name())).min().unwrap_or(0)
}

/// Where the recorder of a new part says how to reach it.
pub fn control_file(destination: &Destination) -> PathBuf {
    destination.part.join(CONTROL)
}

/// The same for each part of a run, whether or not its recorder is still there.
pub fn control_files(run: &Path) -> Result<Vec<PathBuf>> {
    Ok(parts_of_run(run)?.into_iter().map(|part| part.join(CONTROL)).collect())
}

/// Whether it is a directory with at least one part.
pub fn is_run(path: &Path) -> bool {
    parts(path).is_ok_and(|it| !it.is_empty())
}

/// There is at least one.
pub fn parts_of_run(run: &Path) -> Result<Vec<PathBuf>> {
    let parts = match parts(run) {
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => Vec::new(),
        parts => parts.map_err(Error::unreadable(run))?,
    };
    if parts.is_empty() { Err(Error::NotARun(run.into())) } else { Ok(parts) }
}

fn parts(run: &Path) -> io::Result<Vec<PathBuf>> {
    let mut parts = Vec::new();
    for entry in fs::read_dir(run)? {
        let entry = entry?;
        let is_named = entry.file_name().to_string_lossy().starts_with(PART_PREFIX);
        if is_named && entry.path().is_dir() && is_part(&entry.path())? {
            parts.push(entry.path());
        }
    }
    parts.sort();
    Ok(parts)
}

/// `--force` removes parts, so a folder that only has the name of one must not pass. A part's
/// files may be cut, and one of them damaged.
fn is_part(folder: &Path) -> io::Result<bool> {
    let starts_right = |path: &Path| {
        let mut start = Vec::new();
        let read = fs::File::open(path).and_then(|file| file.take(4).read_to_end(&mut start));
        read.is_ok() && MAGIC.starts_with(&start)
    };
    Ok(catalog(folder).try_exists()?
        && (starts_right(&catalog(folder)) || starts_right(&other_file(&catalog(folder)))))
}

/// A new, empty part. Nothing that was in the run is touched before [`Self::commit`].
pub struct Destination {
    run: PathBuf,
    part: PathBuf,
    made_run: bool,
    replaced: Vec<PathBuf>,
    /// The name that the run would have had, if that was taken.
    pub taken_name: Option<PathBuf>,
}

/// When a rank has ended, among those of its launch.
#[derive(Clone, Copy, PartialEq)]
#[allow(missing_docs)]
pub enum Finish {
    First,
    Between,
    Last,
}

impl Destination {
    /// Makes a part in `run`, which must be new or empty, or with `replace` may be a run.
    pub fn at(run: &Path, replace: bool) -> Result<Self> {
        if make_directory(run)? {
            return Self::add_part(run, "", true, Vec::new());
        }
        if !run.is_dir() {
            return Err(Error::Occupied(run.into()));
        }
        if replace {
            remove_empty_parts(run);
        }
        let old = parts(run).map_err(Error::unwritable(run))?;
        if !old.is_empty() && !replace {
            return Err(Error::RunExists(run.into()));
        }
        if old.is_empty() && fs::read_dir(run).map_err(Error::unwritable(run))?.next().is_some() {
            return Err(Error::Occupied(run.into()));
        }
        Self::add_part(run, "", false, old)
    }

    /// The same for one rank of a launch. The run may hold parts of its other ranks.
    ///
    /// Ranks do this at once, without a lock: each sees who a part belongs to from its name alone.
    pub fn joining(run: &Path, (launch, rank): (u64, u32), replace: bool) -> Result<Self> {
        let (made_run, tag) = (make_directory(run)?, format!("{launch:016x}-"));
        let own = format!("{tag}{rank:07}-");
        if !run.is_dir() {
            return Err(Error::Occupied(run.into()));
        }
        let (mut old, mut is_run, mut is_empty) = (Vec::new(), false, true);
        for entry in fs::read_dir(run).map_err(Error::unwritable(run))?.flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_file = entry.file_type().is_ok_and(|it| it.is_file());
            let part = name.strip_prefix(PART_PREFIX).filter(|_| !is_file);
            let is_other = part.is_some_and(|it| !it.starts_with(&tag) || it.starts_with(&own));
            (is_run, is_empty) = (is_run || part.is_some(), false);
            old.extend((is_other && is_part(&entry.path()).unwrap_or(false)).then(|| entry.path()));
        }
        match (is_run || is_empty, old.is_empty() || replace) {
            (false, _) => Err(Error::Occupied(run.into())),
            (_, false) => Err(Error::RunExists(run.into())),
            _ => Self::add_part(run, &own, made_run, old),
        }
    }

    /// Makes a part in `run`, or if that is taken in the first free one of `numbered(2)`, `numbered(3)`
    /// and so on. `rank` has a launch and a rank in it. All ranks of a launch choose the same run.
    pub fn first_free(
        run: &Path,
        rank: Option<(u64, u32)>,
        numbered: impl Fn(u32) -> PathBuf,
    ) -> Result<Self> {
        let (mut candidate, mut number) = (run.to_owned(), 1);
        loop {
            let made = match rank {
                Some(rank) => Self::joining(&candidate, rank, false),
                None => Self::at(&candidate, false),
            };
            match made {
                Ok(made) if rank.is_none_or(|(launch, _)| made.claim_run(launch)) => {
                    return Ok(Self { taken_name: (number > 1).then(|| run.into()), ..made });
                }
                // The run stays, as the launch that has claimed it is about to use it.
                Ok(made) => _ = fs::remove_dir_all(made.part),
                Err(Error::RunExists(_) | Error::Occupied(_)) => {}
                Err(error) => return Err(error),
            }
            number += 1;
            candidate = numbered(number);
        }
    }

    /// False if another launch has come first. Two that start at once both find the run empty.
    fn claim_run(&self, launch: u64) -> bool {
        let (owner, claim) = (self.run.join(OWNER), format!("{launch:016x}"));
        if !owner.exists() {
            // A link appears with its contents, and only one can be made, also on NFS.
            let draft = self.part.join(OWNER);
            let _ = fs::write(&draft, &claim).and_then(|()| fs::hard_link(&draft, &owner));
            let _ = fs::remove_file(draft);
        }
        fs::read_to_string(owner).ok().is_none_or(|first| first == claim)
    }

    /// Makes one more part in a run that exists.
    pub fn added_to(run: &Path) -> Result<Self> {
        parts_of_run(run).and_then(|_| Self::add_part(run, "", false, Vec::new()))
    }

    /// One more part in the same run. Commit or abandon this one after it.
    pub fn sibling(&self) -> Result<Self> {
        Self::add_part(&self.run, "", false, Vec::new())
    }

    /// Notes that a rank is done. It is true for one rank alone, once `expected` are.
    pub fn is_last_of(&self, rank: (u64, u32), expected: usize) -> bool {
        self.finish(rank, expected) == Finish::Last
    }

    fn finished_folder(&self, launch: u64) -> PathBuf {
        self.run.join(format!("{FINISHED_PREFIX}{launch:016x}"))
    }

    /// The ranks of a launch that have a part in the run.
    pub fn ranks_present(&self, launch: u64) -> BTreeSet<u32> {
        let prefix = format!("{PART_PREFIX}{launch:016x}-");
        let rank_of = |entry: fs::DirEntry| {
            entry.file_name().to_str()?.strip_prefix(&prefix)?.split('-').next()?.parse().ok()
        };
        fs::read_dir(&self.run).into_iter().flatten().flatten().filter_map(rank_of).collect()
    }

    /// Whether a rank has called [`Self::finish`], while the last one has not.
    pub fn has_finished(&self, launch: u64, rank: u32) -> bool {
        self.finished_folder(launch).join(rank.to_string()).exists()
    }

    /// Notes that a rank is done. One rank alone is the last, once `expected` are.
    pub fn finish(&self, (launch, rank): (u64, u32), expected: usize) -> Finish {
        let folder = self.finished_folder(launch);
        let is_first = make_directory(&folder).unwrap_or(true);
        let _ = fs::write(folder.join(rank.to_string()), "");
        let taken = self.part.join("finished");
        let is_last = fs::read_dir(&folder).is_ok_and(|all| all.count() >= expected)
            && fs::rename(&folder, &taken).is_ok();
        let _ = fs::remove_dir_all(taken);
        match (is_last, is_first) {
            (true, _) => Finish::Last,
            (false, true) => Finish::First,
            (false, false) => Finish::Between,
        }
    }

    /// Replaces this part's files with those of `spool`, which is then removed.
    pub fn take_from(&self, spool: &Self) -> io::Result<()> {
        let mut names = fs::read_dir(&spool.part)?
            .map(|it| Ok(it?.file_name()))
            .collect::<io::Result<Vec<_>>>()?;
        // Until the catalog comes, readers find the one that says where the spool is.
        names.sort_by_key(|name| name == "catalog");
        for name in names {
            fs::copy(spool.part.join(&name), self.part.join("partial"))?;
            fs::rename(self.part.join("partial"), self.part.join(name))?;
        }
        fs::remove_dir_all(&spool.run)
    }

    /// Makes a run: `STEM.kymo`, else `STEM-2.kymo`, and so on.
    pub fn numbered(stem: &str) -> Result<Self> {
        let (mut run, mut number) = (PathBuf::from(format!("{stem}.kymo")), 1);
        while !make_directory(&run)? {
            number += 1;
            run = format!("{stem}-{number}.kymo").into();
        }
        Self::add_part(&run, "", true, Vec::new())
    }

    fn add_part(run: &Path, owner: &str, made_run: bool, replaced: Vec<PathBuf>) -> Result<Self> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let part = run.join(format!("{PART_PREFIX}{owner}{now:x}-{}", std::process::id()));
        let destination = Self { run: run.into(), part, made_run, replaced, taken_name: None };
        if let Err(cause) = make_private(&destination.part) {
            destination.remove_new_run();
            return Err(Error::Unwritable { path: run.into(), cause });
        }
        Ok(destination)
    }

    /// The run's directory.
    pub fn run(&self) -> &Path {
        &self.run
    }

    /// The part's directory.
    pub fn part(&self) -> &Path {
        &self.part
    }

    /// Removes the parts that this one replaces.
    pub fn commit(&self) -> io::Result<()> {
        // Other ranks remove the same ones.
        let is_gone = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
        self.replaced.iter().try_for_each(|part| {
            fs::remove_dir_all(part).or_else(|it| if is_gone(&it) { Ok(()) } else { Err(it) })
        })
    }

    /// Leaves things as they were before.
    pub fn abandon(self) {
        let _ = fs::remove_dir_all(&self.part);
        if fs::read_dir(&self.run).is_ok_and(|entries| entries.count() == 1) {
            let _ = fs::remove_file(self.run.join(OWNER));
        }
        self.remove_new_run();
    }

    fn remove_new_run(&self) {
        if self.made_run {
            let _ = fs::remove_dir(&self.run);
        }
    }
}

/// A run has commands, paths and names, which are for its user to share.
fn make_private(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().mode(0o700).create(path)
}

/// Those of recorders that were killed before their first write. Only empty folders can go.
fn remove_empty_parts(run: &Path) {
    let entries = fs::read_dir(run).into_iter().flatten().flatten();
    let named = entries.filter(|it| it.file_name().to_string_lossy().starts_with(PART_PREFIX));
    named.for_each(|it| _ = fs::remove_dir(it.path()));
}

/// False if something of that name exists.
fn make_directory(path: &Path) -> Result<bool> {
    match make_private(path) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(cause) => Err(Error::Unwritable { path: path.into(), cause }),
    }
}
