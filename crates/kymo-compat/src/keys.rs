//! Replaces the keys in output paths, such as `%pid%` and `%env{HOME}%`, as AMD's tools do.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Write;
use std::sync::LazyLock;

use anyhow::{Result, anyhow, bail, ensure};
use chrono::{DateTime, Local};
use kymo_config::Job;
use kymo_store::file_name;
use regex::{Captures, Regex};

use crate::tool::variable;
use crate::words::{nearest, rows};

pub const DEFAULT_TIME_FORMAT: &str = "%F_%H.%M";
/// A file's name may have 255 bytes, and gains an ending.
const MAX_NAME_BYTES: usize = 200;
/// A long setting that is put in many times would otherwise fill the memory.
const MAX_REPLACED_BYTES: usize = 16 << 20;
const SHORT_KEYS: [(&str, &str); 5] = [
    ("m", "argt_hash"),
    ("p", "pid"),
    ("j", "job"),
    ("r", "rank"),
    ("s", "size"),
];

/// Matches a key in any of its forms. A short one such as `%p` counts only where no longer name
/// goes on from it.
static KEY: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"%(?<source>env|cfg)\{(?<name>[^}]*)\}%",
        r"\$(?<source2>env|cfg)\{(?<name2>[^}]*)\}",
        r"%(?<long>[a-z]{2}[a-z0-9_]*)%",
        r"%(?<short>[mpjrs])",
    ];
    Regex::new(&forms.join("|")).expect("it is valid")
});

/// Each key with its meaning.
pub fn described() -> impl Iterator<Item = [&'static str; 2]> {
    rows(include_str!("../tables/keys.txt"))
}

/// What the keys stand for.
#[derive(Clone)]
pub struct Keys {
    pub command: Vec<String>,
    /// The pid that goes into names. By default it is this process's, which is the one that a
    /// shell's `$!` has.
    pub pid: u32,
    pub job: Option<Job>,
    pub started: DateTime<Local>,
    pub time_format: String,
    /// The values for `%cfg{NAME}%`.
    pub settings: BTreeMap<String, String>,
}

/// A time in a format of `strftime`.
pub fn formatted(time: &DateTime<Local>, format: &str) -> Result<String> {
    let mut text = String::new();
    write!(text, "{}", time.format(format)).map_err(|_| {
        anyhow!("{format:?} is not a format of strftime, such as {DEFAULT_TIME_FORMAT}")
    })?;
    Ok(text)
}

impl Keys {
    pub fn of(command: &[OsString]) -> Self {
        Self {
            command: command
                .iter()
                .map(|character| character.to_string_lossy().into())
                .collect(),
            pid: std::process::id(),
            job: Job::find(),
            started: Local::now(),
            time_format: DEFAULT_TIME_FORMAT.into(),
            settings: BTreeMap::new(),
        }
    }

    /// Replaces the keys in an output path. No value adds a level to the path, leads to a parent,
    /// or makes the path absolute.
    pub fn path(&self, template: &str) -> Result<String> {
        let mut names = Vec::new();
        for (index, name) in template.split('/').enumerate() {
            if name == "%cwd%" && index == 0 {
                names.push(".".into());
            } else if KEY.is_match(name) {
                let mut name = self.replaced(name, |value| {
                    let flat = value.replace(|plain: char| plain == '/' || plain.is_control(), "_");
                    flat.trim_start_matches('_').into()
                })?;
                name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
                names.push(match &*name {
                    "." | ".." => "_".repeat(name.len()),
                    "" if index == 0 && template.contains('/') => ".".into(),
                    _ => name,
                });
            } else {
                names.push(name.into());
            }
        }
        Ok(names.join("/"))
    }

    /// Replaces the keys in the path of a file of settings, or of one that is only read. Here
    /// values keep their slashes.
    pub fn input_path(&self, template: &str) -> Result<String> {
        self.replaced(template, |value| value)
    }

    /// Replaces each key in `text` by its value, after passing that through `clean`.
    fn replaced(&self, text: &str, clean: impl Fn(String) -> String) -> Result<String> {
        let (mut result, mut end) = (String::new(), 0);
        for found in KEY.captures_iter(text) {
            let whole = found.get_match();
            result += &text[end..whole.start()];
            result += &clean(self.value_of(&found)?);
            ensure!(
                result.len() <= MAX_REPLACED_BYTES,
                "its keys stand for over {} MiB",
                MAX_REPLACED_BYTES >> 20
            );
            end = whole.end();
        }
        Ok(result + &text[end..])
    }

    fn value_of(&self, found: &Captures) -> Result<String> {
        let group = |names: &[&str]| {
            names
                .iter()
                .find_map(|name| Some(found.name(name)?.as_str()))
        };
        let name = group(&["name", "name2"]).unwrap_or_default();
        match group(&["source", "source2"]) {
            Some("env") => return Ok(variable(name).unwrap_or_default()),
            Some(_) => return self.setting(name),
            None => {}
        }
        let short = SHORT_KEYS
            .iter()
            .find(|(letter, _)| Some(*letter) == group(&["short"]));
        let key = short
            .map(|(_, long)| *long)
            .or(group(&["long"]))
            .unwrap_or_default();
        let hashed = key
            .strip_suffix("_hash")
            .and_then(|text| self.of_command(text));
        match hashed
            .map(|job| format!("{:x}", md5::compute(job)))
            .or(self.of_command(key))
        {
            Some(value) => Ok(value),
            None => self.of_process(key),
        }
    }

    fn setting(&self, name: &str) -> Result<String> {
        let name = name.to_uppercase();
        let name = name.trim_start_matches("ROCPROFSYS_");
        let known = self.settings.keys().map(|key| &**key);
        self.settings.get(name).cloned().ok_or_else(|| {
            anyhow!(
                "there is no setting {name} to put in. The nearest is {}",
                nearest(name, known)
            )
        })
    }

    /// The value of a key that stands for a part of the command.
    fn of_command(&self, key: &str) -> Option<String> {
        let (program, arguments) = self
            .command
            .split_first()
            .map_or(("", &[][..]), |(program, arguments)| (program, arguments));
        let line = |first: &str| [&[first.into()], arguments].concat().join("_");
        Some(match key {
            "tag" => file_name(program).into(),
            "argv" => line(program),
            "argt" => line(file_name(program)),
            "args" => arguments.join("_"),
            _ => {
                let index: usize = key.strip_prefix("arg")?.parse().ok()?;
                self.command.get(index).cloned().unwrap_or_default()
            }
        })
    }

    /// The value of a key that describes the process, its job or its host.
    fn of_process(&self, key: &str) -> Result<String> {
        let rank = variable("SLURM_PROCID").or(self.job.map(|job| job.rank.to_string()));
        let parent = std::os::unix::process::parent_id();
        Ok(match key {
            "pid" => self.pid.to_string(),
            "ppid" => parent.to_string(),
            // SAFETY: the call takes no argument. A leader outside a container is 0, which rustix
            // cannot hold.
            "pgid" => unsafe { libc::getpgrp() }.to_string(),
            // SAFETY: the call takes only a number.
            "psid" => unsafe { libc::getsid(0) }.to_string(),
            "psize" => {
                let list =
                    std::fs::read_to_string(format!("/proc/{parent}/task/{parent}/children"));
                list.unwrap_or_default()
                    .split_whitespace()
                    .count()
                    .max(1)
                    .to_string()
            }
            "job" => variable("SLURM_JOB_ID").unwrap_or("0".into()),
            "rank" => rank.unwrap_or("0".into()),
            "size" => self
                .job
                .and_then(|value| value.size)
                .unwrap_or(1)
                .to_string(),
            "nid" => rank.unwrap_or(self.pid.to_string()),
            "hostname" => kymo_linux::host::host_name(),
            "cwd" => std::env::current_dir()?.to_string_lossy().into(),
            "launch_time" => formatted(&self.started, &self.time_format)?,
            "launch_date" => formatted(&self.started, "%F")?,
            _ => {
                let near = nearest(&format!("%{key}%"), described().map(|[key, _]| key));
                bail!("there is no key %{key}%. The nearest is {near}")
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::path::{Component, Path};

    use super::*;

    #[test]
    fn no_value_leads_out_of_its_folder() {
        let values = [
            "", ".", "..", "/", "/etc", "../..", "_..", "/..", "..\n", "%arg0%",
        ];
        let templates = [
            "%arg1%/x",
            "a/%arg1%/x",
            "a/.%arg1%",
            "a/%arg1%%arg2%/x",
            "%arg1%%arg2%/x",
        ];
        for (value, template) in values
            .iter()
            .flat_map(|value| templates.map(|template| (value, template)))
        {
            let keys = Keys::of(&["../app", value, value].map(Into::into));
            let path = keys.path(template).unwrap();
            let parts = Vec::from_iter(Path::new(&path).components());
            let is_inside = |component: &Component| {
                matches!(component, Component::Normal(_) | Component::CurDir)
            };
            assert!(
                parts.iter().all(is_inside),
                "{template} with {value:?} is {path}"
            );
            assert_eq!(
                path.matches('/').count(),
                template.matches('/').count(),
                "{path}"
            );
        }
    }
}
