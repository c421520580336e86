//! Gives all ranks of a job the start time of the first, so that folders named after it are the
//! same.
//!
//! The ranks meet in a hidden folder. The first leaves its time there, each leaves its rank, and
//! the last to come removes it all.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use chrono::{DateTime, Local};
use kymo_config::Job;

/// Returns the agreed time, or `own` outside a job and where the ranks cannot meet.
/// `output` is the path of the outputs, with its keys.
pub fn agree(own: DateTime<Local>, job: Option<Job>, output: &str) -> DateTime<Local> {
    let Some(
        job @ Job {
            size: Some(size @ 2..),
            is_launched: true,
            ..
        },
    ) = job
    else {
        return own;
    };
    let place = common_folder(output).join(format!(".kymo-launch-{:x}", job.id));
    let mut agreed = meet(&place, own, job.rank, size);
    // An earlier launch with the same id has left its folder, as some of its ranks never came.
    if agreed
        .as_ref()
        .is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists)
    {
        agreed = fs::remove_dir_all(&place).and_then(|()| meet(&place, own, job.rank, size));
    }
    agreed.unwrap_or(own)
}

/// The start of a path that has no keys, and so is the same for all ranks.
fn common_folder(output: &str) -> PathBuf {
    let has_no_key = |name: &&std::ffi::OsStr| !name.to_string_lossy().contains(['%', '$']);
    Path::new(".")
        .iter()
        .chain(Path::new(output).iter().take_while(has_no_key))
        .collect()
}

fn meet(place: &Path, own: DateTime<Local>, rank: u32, size: u32) -> io::Result<DateTime<Local>> {
    fs::create_dir_all(place)?;
    // A link is made with its text in one step, so only the first rank succeeds.
    let _ = symlink(own.timestamp().to_string(), place.join("time"));
    let seconds = fs::read_link(place.join("time"))?
        .to_string_lossy()
        .parse()
        .ok();
    let first = seconds.and_then(|seconds| DateTime::from_timestamp(seconds, 0));
    fs::File::create_new(place.join(rank.to_string()))?;
    if fs::read_dir(place).is_ok_and(|entries| entries.count() > size as usize) {
        let _ = fs::remove_dir_all(place);
    }
    Ok(first.map_or(own, Into::into))
}
