//! The `kymo.toml` in the current folder. Nobody has named it, and it may have come with someone
//! else's project, so it says what to record and nothing that could do harm.

use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};

use kymo_record::Job;

use super::file::File;
use super::table::Assignment;

pub const FILE_NAME: &str = "kymo.toml";
/// One removes a run, and the other can fill a disk.
const HARMFUL: [&str; 2] = ["force", "max-size"];
const REMEDY: &str = "If you trust the file, add --config kymo.toml";

pub fn read(warnings: &mut Vec<String>) -> Result<File, String> {
    let path = Path::new(FILE_NAME);
    let (Ok(link), Ok(target)) = (path.symlink_metadata(), path.metadata()) else {
        return Ok(File::default());
    };
    let owners = [0, rustix::process::geteuid().as_raw()];
    let doubts = [
        (!target.is_file(), "it is not a plain file"),
        (
            ![&link, &target].iter().all(|it| owners.contains(&it.uid())),
            "it is another user's",
        ),
        (target.mode() & 0o002 != 0, "anyone can write it"),
    ];
    if let Some((_, doubt)) = doubts.iter().find(|(applies, _)| *applies) {
        warnings.push(format!("{FILE_NAME} is not read, as {doubt}. {REMEDY}"));
        return Ok(File::default());
    }
    let file = File::read(path)?;
    file.assignments().try_for_each(check)?;
    Ok(file)
}

fn check(assignment: &Assignment) -> Result<(), String> {
    let (setting, Some(values)) = (assignment.setting, &assignment.values) else {
        return Ok(());
    };
    let deed = if HARMFUL.contains(&setting.name()) {
        format!("set {}", setting.name())
    } else if setting.is_path() && values.iter().any(|it| may_lead_out(it.as_ref())) {
        format!(
            "let {} lead out of its folder, or through a link",
            setting.name()
        )
    } else {
        return Ok(());
    };
    Err(format!(
        "{}: a file that is only found cannot {deed}. {REMEDY}",
        assignment.origin()
    ))
}

fn may_lead_out(path: &Path) -> bool {
    [path, &kymo_record::expand(path, Job::find())]
        .iter()
        .any(|path| {
            path.components()
                .any(|it| !matches!(it, Component::Normal(_) | Component::CurDir))
                || path.ancestors().any(Path::is_symlink)
        })
}
