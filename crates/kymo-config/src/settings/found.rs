//! Reads the `kymo.toml` that is found in the current folder.
//!
//! Nobody has named that file, and it may have come with someone else's project. So it may say what
//! to record, and nothing that could do harm.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};

use crate::job::place::Job;
use crate::options::path_keys::expand;
use crate::settings::assignment::Assignment;
use crate::settings::file::SettingsFile;
use crate::settings::locations::FILE_NAME;

/// The settings that a found file may not set. One removes a run, and the other can fill a disk.
const HARMFUL: [&str; 2] = ["force", "max-size"];
const REMEDY: &str = "If you trust the file, add --config kymo.toml";

/// Reads the file. One that is absent counts as empty, as does a doubtful one, with a warning.
pub fn read(warnings: &mut Vec<String>) -> Result<SettingsFile, String> {
    let path = Path::new(FILE_NAME);
    let (Ok(link), Ok(target)) = (path.symlink_metadata(), path.metadata()) else {
        return Ok(SettingsFile::default());
    };
    if let Some(doubt) = reason_to_distrust(&link, &target) {
        warnings.push(format!("{FILE_NAME} is not read, as {doubt}. {REMEDY}"));
        return Ok(SettingsFile::default());
    }
    let file = SettingsFile::read(path)?;
    file.assignments().try_for_each(check_harmless)?;
    Ok(file)
}

/// Why the file may not be the user's own words. `link` differs from `target` for a symbolic link.
fn reason_to_distrust(link: &Metadata, target: &Metadata) -> Option<&'static str> {
    const ROOT: u32 = 0;
    const WRITABLE_BY_OTHERS: u32 = 0o002;
    let trusted_owners = [ROOT, rustix::process::geteuid().as_raw()];
    if !target.is_file() {
        Some("it is not a plain file")
    } else if !trusted_owners.contains(&link.uid()) || !trusted_owners.contains(&target.uid()) {
        Some("it is another user's")
    } else if target.mode() & WRITABLE_BY_OTHERS != 0 {
        Some("anyone can write it")
    } else {
        None
    }
}

fn check_harmless(assignment: &Assignment) -> Result<(), String> {
    let Some(values) = &assignment.values else {
        return Ok(());
    };
    let name = assignment.setting.name();
    let is_path = assignment.setting.is_path();
    let harm = if HARMFUL.contains(&name) {
        format!("set {name}")
    } else if is_path && values.iter().any(|path| may_lead_out(path.as_ref())) {
        format!("let {name} lead out of its folder, or through a link")
    } else {
        return Ok(());
    };
    let origin = assignment.origin_text();
    Err(format!(
        "{origin}: a file that is only found cannot {harm}. {REMEDY}"
    ))
}

/// Whether `path` may name something outside the current folder, before or after its keys are
/// replaced.
fn may_lead_out(path: &Path) -> bool {
    let leads_out = |path: &Path| {
        let stays_inside = |step| matches!(step, Component::Normal(_) | Component::CurDir);
        !path.components().all(stays_inside) || path.ancestors().any(Path::is_symlink)
    };
    leads_out(path) || leads_out(&expand(path, Job::find()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_allowed(text: &str) -> bool {
        let file = SettingsFile::parse(text, Some(FILE_NAME)).unwrap();
        file.assignments().try_for_each(check_harmless).is_ok()
    }

    #[test]
    fn a_harmful_setting_may_only_be_turned_off_even_in_a_preset() {
        assert!(!is_allowed("force = true"));
        assert!(!is_allowed("[presets.big]\nmax-size = '9T'"));
        assert!(is_allowed("force = false"));
    }

    #[test]
    fn paths_must_stay_inside_the_folder() {
        assert!(is_allowed("output = './runs/%job%.kymo'"));
        assert!(!is_allowed("output = 'runs/../../a.kymo'"));
        assert!(!is_allowed("spool = '/scratch'"));
        assert!(is_allowed("libraries = '/usr/lib'"));
    }
}
