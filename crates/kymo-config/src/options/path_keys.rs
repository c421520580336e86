//! The keys in output paths: `%job%`, `%step%`, `%rank%` and `%hostname%`.
//!
//! All ranks of a job run the same command line, so keys are how they come to write different
//! files.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use kymo_linux::host;

use crate::job::place::Job;

pub(crate) const KEYS: [&str; 4] = ["%job%", "%step%", "%rank%", "%hostname%"];

/// Refuses a path with a `%key%` that Kymo does not replace. Other percent signs are plain text.
pub fn check_keys(path: &Path) -> Result<(), String> {
    let text = path.to_string_lossy();
    let mut rest = &*text;
    while let Some((_, after_percent)) = rest.split_once('%') {
        let after_word = after_percent
            .trim_start_matches(|letter: char| letter.is_ascii_alphabetic() || letter == '_');
        let word = &after_percent[..after_percent.len() - after_word.len()];
        rest = match after_word.strip_prefix('%') {
            Some(after_key) if !word.is_empty() => {
                if !KEYS.contains(&format!("%{word}%").as_str()) {
                    let known = KEYS.join(", ");
                    return Err(format!(
                        "{path:?} has the unknown key %{word}%. Use {known}"
                    ));
                }
                after_key
            }
            _ => after_percent,
        };
    }
    Ok(())
}

/// Replaces the keys in `path` by their values for this process, which is a rank of `job`.
pub fn expand(path: &Path, job: Option<Job>) -> PathBuf {
    let values = KeyValues {
        job: Job::name(job),
        step: Job::step(),
        rank: job.map_or(0, |job| job.rank).to_string(),
        hostname: host::host_name(),
    };
    values.expand(path)
}

/// Puts `suffix` before the extension of `path`.
pub fn suffixed(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(suffix);
    if let Some(extension) = path.extension() {
        name.push(".");
        name.push(extension);
    }
    path.with_file_name(name)
}

/// What each key stands for.
struct KeyValues {
    job: String,
    step: String,
    rank: String,
    hostname: String,
}

impl KeyValues {
    /// Replaces the keys in one pass, so that a value which looks like a key stays as it is.
    fn expand(&self, path: &Path) -> PathBuf {
        let values = [&self.job, &self.step, &self.rank, &self.hostname];
        let mut rest = path.as_os_str().as_bytes();
        let mut expanded = Vec::new();
        while let Some(&byte) = rest.first() {
            let mut pairs = KEYS.iter().zip(values);
            match pairs.find(|(key, _)| rest.starts_with(key.as_bytes())) {
                Some((key, value)) => {
                    expanded.extend(confined(value).bytes());
                    rest = &rest[key.len()..];
                }
                None => {
                    expanded.push(byte);
                    rest = &rest[1..];
                }
            }
        }
        OsString::from_vec(expanded).into()
    }
}

/// Changes a value from the environment so that it cannot lead into another folder.
fn confined(value: &str) -> String {
    if value.bytes().all(|byte| byte == b'.') {
        value.replace('.', "_")
    } else {
        value.replace('/', "_")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand_with_job(job: &str, path: &str) -> PathBuf {
        let values = KeyValues {
            job: job.into(),
            step: "2".into(),
            rank: "13".into(),
            hostname: "node7.site".into(),
        };
        values.expand(path.as_ref())
    }

    #[test]
    fn only_unknown_keys_are_refused() {
        for name in [
            "%job%%rank%",
            "%job%x%step%",
            "50%-vs-60%",
            "100%",
            "a%%b",
            "%hostname%/%",
        ] {
            assert_eq!(check_keys(name.as_ref()), Ok(()));
        }
        for name in ["%jobid%", "%job%-%pid%", "5%-%JOB%"] {
            assert!(check_keys(name.as_ref()).is_err(), "{name}");
        }
    }

    #[test]
    fn each_key_gets_its_own_value() {
        assert_eq!(
            expand_with_job("81", "%hostname%/%job%.%step%-%rank%-5%.kymo"),
            Path::new("node7.site/81.2-13-5%.kymo")
        );
    }

    #[test]
    fn a_value_cannot_lead_into_another_folder() {
        assert_eq!(expand_with_job("..", "%job%/a"), Path::new("__/a"));
        assert_eq!(expand_with_job("../x", "%job%/a"), Path::new(".._x/a"));
    }

    #[test]
    fn a_value_that_looks_like_a_key_is_not_replaced_again() {
        assert_eq!(expand_with_job("%rank%", "%job%"), Path::new("%rank%"));
    }

    #[test]
    fn a_suffix_goes_before_the_last_extension() {
        assert_eq!(
            suffixed("x/a.b.kymo".as_ref(), "-2"),
            Path::new("x/a.b-2.kymo")
        );
        assert_eq!(suffixed("x.y/a".as_ref(), "-2"), Path::new("x.y/a-2"));
    }
}
