//! The folders of a *run*, which is a stored recording. Each recorder writes one subfolder of it,
//! its *part*. This file says how a recorder makes or joins a run, where its part goes, and how a
//! reader finds the parts.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io};

use crate::format::chunk::MAGIC;
use crate::format::file_names::{catalog, make_private, other_file};
use crate::write::roll::{self, FinishOrder, Roll};
use crate::{Error, RankSet, Result};

const PART_PREFIX: &str = "part-";
const CONTROL: &str = "control";
/// In a run whose name was chosen by number: the launch that came first, and so has that name.
const OWNER: &str = ".launch";

/// The launch that a rank's part is named after.
pub fn launch_of(part: &Path) -> Option<u64> {
    let name = part.file_name()?.to_str()?.strip_prefix(PART_PREFIX)?;
    let [launch, _rank, _time, _pid] = Vec::from_iter(name.split('-'))[..] else {
        return None;
    };
    u64::from_str_radix(launch, 16).ok()
}

/// Where the recorder of a new part says how to reach it.
pub fn control_file(destination: &Destination) -> PathBuf {
    destination.part.join(CONTROL)
}

/// The control file of each part of a run, whether or not its recorder is still there.
pub fn control_files(run: &Path) -> Result<Vec<PathBuf>> {
    Ok(parts_of_run(run)?
        .into_iter()
        .map(|part| part.join(CONTROL))
        .collect())
}

/// Whether `path` is a folder with at least one part.
pub fn is_run(path: &Path) -> bool {
    parts(path).is_ok_and(|found| !found.is_empty())
}

/// The folders of a run's parts, of which there is at least one.
pub fn parts_of_run(run: &Path) -> Result<Vec<PathBuf>> {
    let parts = match parts(run) {
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => Vec::new(),
        parts => parts.map_err(Error::unreadable(run))?,
    };
    if parts.is_empty() {
        Err(Error::NotARun(run.into()))
    } else {
        Ok(parts)
    }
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

/// Whether `folder` holds the files of a part, which may be cut, and one of them damaged. `--force`
/// removes parts, so a folder that only has the name of one must not pass.
fn is_part(folder: &Path) -> io::Result<bool> {
    let starts_right = |path: &Path| {
        let mut start = Vec::new();
        let read = fs::File::open(path).and_then(|file| file.take(4).read_to_end(&mut start));
        read.is_ok() && MAGIC.starts_with(&start)
    };
    Ok(catalog(folder).try_exists()?
        && (starts_right(&catalog(folder)) || starts_right(&other_file(&catalog(folder)))))
}

/// One rank of one start of a parallel job.
#[derive(Clone, Copy)]
pub struct LaunchRank {
    /// An id that all ranks of the launch share.
    pub launch: u64,
    /// The rank's number.
    pub rank: u32,
}

/// A new, empty part. Nothing that was in the run is touched before [`Self::commit`].
pub struct Destination {
    run: PathBuf,
    part: PathBuf,
    /// Whether the run's folder was made for this part.
    made_run: bool,
    /// The folders that [`Self::commit`] removes.
    replaced: Vec<PathBuf>,
    member: Option<Member>,
    /// The name that the run would have had, if that was taken.
    pub taken_name: Option<PathBuf>,
}

/// The rank that a part is for.
struct Member {
    launch: u64,
    rank: u32,
    /// Whether its launch replaces the others in the run.
    replaces: bool,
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
        let mut old = parts(run).map_err(Error::unwritable(run))?;
        if !old.is_empty() && !replace {
            return Err(Error::RunExists(run.into()));
        }
        let has_parts = !old.is_empty();
        for name in entry_names(run).map_err(Error::unwritable(run))? {
            if roll::is_list(&name) {
                old.push(run.join(name));
            } else if !has_parts && name != OWNER {
                return Err(Error::Occupied(run.into()));
            }
        }
        Self::add_part(run, "", false, old)
    }

    /// Makes a part for one rank of a launch. The run may hold parts of its other ranks.
    ///
    /// Ranks do this at once, without a lock. Some launchers give every launch the same id, so a
    /// rank that finds a part of its own knows that the run is an earlier launch's.
    pub fn joining(run: &Path, member: LaunchRank, replace: bool) -> Result<Self> {
        let LaunchRank { launch, rank } = member;
        let made_run = make_directory(run)?;
        if !run.is_dir() {
            return Err(Error::Occupied(run.into()));
        }
        let roll = Roll::new(run, launch);
        let owner = format!("{launch:016x}-{rank:07}-");
        if !roll.exists() {
            check_open_to(run, launch, replace)?;
        }
        let earlier = roll
            .part_of(rank)
            .filter(|part| launch_of(part) == Some(launch) && is_part(part).unwrap_or(false));
        if earlier.is_some() && !replace {
            return Err(Error::RunExists(run.into()));
        }
        let made = Self::add_part(run, &owner, made_run, Vec::from_iter(earlier))?;
        Ok(Self {
            member: Some(Member {
                launch,
                rank,
                replaces: replace,
            }),
            ..made
        })
    }

    /// Makes a part in `run`, or if that is taken in the first free one of `numbered(2)`,
    /// `numbered(3)` and so on. All ranks of a launch choose the same run.
    ///
    /// A run from before `launch_start` is taken, even if it has the launch's id and lacks this
    /// rank.
    pub fn first_free(
        run: &Path,
        rank: Option<LaunchRank>,
        launch_start: Option<Instant>,
        numbered: impl Fn(u32) -> PathBuf,
    ) -> Result<Self> {
        let mut candidate = run.to_owned();
        let mut number = 1;
        loop {
            let made = match rank {
                Some(rank) if is_claimed_by_another(&candidate, rank.launch) => {
                    Err(Error::RunExists(candidate))
                }
                Some(rank) => Self::joining(&candidate, rank, false),
                None => Self::at(&candidate, false),
            };
            match made {
                Ok(made) if launch_start.is_some_and(|start| made.was_claimed_before(start)) => {
                    let _ = fs::remove_dir_all(made.part);
                }
                Ok(made) if rank.is_none_or(|rank| made.claim_run(rank.launch)) => {
                    return Ok(Self {
                        taken_name: (number > 1).then(|| run.into()),
                        ..made
                    });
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

    /// Whether the run was claimed before `start`. Its age is taken against this new part, as a
    /// file server has a clock of its own.
    fn was_claimed_before(&self, start: Instant) -> bool {
        /// Some file systems keep whole seconds, or take their times from each node's clock.
        const SLACK: Duration = Duration::from_secs(2);
        let modified = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
        let (Some(claimed), Some(now)) = (modified(&self.run.join(OWNER)), modified(&self.part))
        else {
            return false;
        };
        now.duration_since(claimed)
            .is_ok_and(|age| age > start.elapsed() + SLACK)
    }

    /// Claims the run. False if another launch has come first. Two that start at once both find the
    /// run empty.
    fn claim_run(&self, launch: u64) -> bool {
        let owner = self.run.join(OWNER);
        let claim = format!("{launch:016x}");
        if !owner.exists() {
            // A link appears with its contents, and only one can be made, also on NFS.
            let draft = self.part.join(OWNER);
            let _ = fs::write(&draft, &claim).and_then(|()| fs::hard_link(&draft, &owner));
            let _ = fs::remove_file(draft);
        }
        !is_claimed_by_another(&self.run, launch)
    }

    /// Makes one more part in a run that exists.
    pub fn added_to(run: &Path) -> Result<Self> {
        parts_of_run(run).and_then(|_| Self::add_part(run, "", false, Vec::new()))
    }

    /// Makes one more part in the same run. Commit or abandon this one after it.
    pub fn sibling(&self) -> Result<Self> {
        Self::add_part(&self.run, "", false, Vec::new())
    }

    /// The ranks of a launch that have a part in the run. The run is listed only as far as they are
    /// read.
    pub fn ranks_present(&self, launch: u64) -> impl Iterator<Item = u32> {
        let prefix = format!("{PART_PREFIX}{launch:016x}-");
        let names = entry_names(&self.run).into_iter().flatten();
        names.filter_map(move |name| name.strip_prefix(&prefix)?.split('-').next()?.parse().ok())
    }

    /// Whether a rank has called [`Self::finish`], while the last one has not.
    pub fn has_finished(&self, launch: u64, rank: u32) -> bool {
        Roll::new(&self.run, launch).has_finished(rank)
    }

    /// Notes that a rank is done. One rank alone is the last, once all of `size` that are `chosen`
    /// are.
    pub fn finish(&self, member: LaunchRank, size: u32, chosen: Option<&RankSet>) -> FinishOrder {
        Roll::new(&self.run, member.launch).finish(member.rank, size, chosen, &self.part)
    }

    /// Replaces this part's files with those of `spool`, which is then removed.
    pub fn take_from(&self, spool: &Self) -> io::Result<()> {
        let mut names = fs::read_dir(&spool.part)?
            .map(|entry| Ok(entry?.file_name()))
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
        let mut run = PathBuf::from(format!("{stem}.kymo"));
        let mut number = 1;
        while !make_directory(&run)? {
            number += 1;
            run = format!("{stem}-{number}.kymo").into();
        }
        Self::add_part(&run, "", true, Vec::new())
    }

    fn add_part(run: &Path, owner: &str, made_run: bool, replaced: Vec<PathBuf>) -> Result<Self> {
        let now = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_nanos();
        let part = run.join(format!(
            "{PART_PREFIX}{owner}{now:x}-{}",
            std::process::id()
        ));
        let destination = Self {
            run: run.into(),
            part,
            made_run,
            replaced,
            member: None,
            taken_name: None,
        };
        if let Err(cause) = make_private(&destination.part) {
            destination.remove_new_run();
            return Err(Error::Unwritable {
                path: run.into(),
                cause,
            });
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
        if let Some(member) = &self.member {
            let roll = Roll::new(&self.run, member.launch);
            if !self.replaced.is_empty() {
                roll.unfinish(member.rank);
            }
            // One rank clears up for all. A launch with an earlier one's id finds the list begun.
            if roll.enter(member.rank, &self.part) || member.replaces && member.rank == 0 {
                self.remove_other_launches(member, &roll)?;
            }
        }
        self.replaced
            .iter()
            .try_for_each(|part| remove_folder(part))
    }

    fn remove_other_launches(&self, member: &Member, roll: &Roll) -> io::Result<()> {
        for name in Vec::from_iter(entry_names(&self.run)?) {
            let path = self.run.join(&name);
            let is_replaced = member.replaces
                && name.starts_with(PART_PREFIX)
                && launch_of(&path) != Some(member.launch)
                && is_part(&path).unwrap_or(false);
            if is_replaced || roll::is_list(&name) && !roll.owns(&path) {
                remove_folder(&path)?;
            }
        }
        Ok(())
    }

    /// Leaves things as they were before.
    pub fn abandon(self) {
        let _ = fs::remove_dir_all(&self.part);
        if fs::read_dir(&self.run).is_ok_and(|entries| entries.take(2).count() == 1) {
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

fn entry_names(folder: &Path) -> io::Result<impl Iterator<Item = String> + use<>> {
    Ok(fs::read_dir(folder)?
        .flatten()
        .map(|entry| entry.file_name().to_string_lossy().into()))
}

/// Checks that a launch may write into `run`. The first part that is found decides, as a run holds
/// one launch, so a large run is not listed to its end.
fn check_open_to(run: &Path, launch: u64, replace: bool) -> Result<()> {
    let (mut is_run, mut has_other_files) = (false, false);
    for name in entry_names(run).map_err(Error::unwritable(run))? {
        let path = run.join(&name);
        if !name.starts_with(PART_PREFIX) || path.is_file() {
            has_other_files |= name != OWNER && !roll::is_list(&name);
        } else if replace || launch_of(&path) == Some(launch) {
            return Ok(());
        } else if is_part(&path).unwrap_or(false) {
            return Err(Error::RunExists(run.into()));
        } else {
            is_run = true;
        }
    }
    if has_other_files && !is_run {
        Err(Error::Occupied(run.into()))
    } else {
        Ok(())
    }
}

fn is_claimed_by_another(run: &Path, launch: u64) -> bool {
    fs::read_to_string(run.join(OWNER)).is_ok_and(|first| first != format!("{launch:016x}"))
}

/// Removes a folder with its contents. Another rank may be removing the same one.
fn remove_folder(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Removes the folders of recorders that were killed before their first write.
fn remove_empty_parts(run: &Path) {
    let entries = fs::read_dir(run).into_iter().flatten().flatten();
    for entry in entries {
        if entry.file_name().to_string_lossy().starts_with(PART_PREFIX) {
            // Only an empty folder can be removed in this way.
            let _ = fs::remove_dir(entry.path());
        }
    }
}

/// Makes a folder, or returns false if something of that name exists.
fn make_directory(path: &Path) -> Result<bool> {
    match make_private(path) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(cause) => Err(Error::Unwritable {
            path: path.into(),
            cause,
        }),
    }
}
