//! Names the output files as rocprofiler-systems does:
//! `OUTPUT_PATH/[TIME/][PREFIX]NAME[-PID_OR_RANK].EXTENSION`.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::settings::Settings;
use crate::keys::{Keys, formatted};
use crate::launch_time;

/// The parts that the names of all files share.
pub struct Folder {
    /// The folder, with the time and a final slash.
    path: String,
    prefix: String,
    /// The pid or the rank with its dash, or empty.
    suffix: String,
}

impl Folder {
    pub fn new(settings: &Settings, keys: &Keys) -> Result<Self> {
        let mut keys = keys.clone();
        let output = settings.text("OUTPUT_PATH");
        let names_time = [output, settings.text("OUTPUT_PREFIX")]
            .iter()
            .any(|text| text.contains("%launch_"));
        if settings.is_on("TIME_OUTPUT") || names_time {
            keys.started = launch_time::agree(keys.started, keys.job, output);
        }
        let time = settings.blame("TIME_FORMAT", formatted(&keys.started, &keys.time_format))?;
        let expanded = |name| settings.blame(name, keys.path(settings.text(name)));
        let mut path = Some(expanded("OUTPUT_PATH")?)
            .filter(|path| !path.is_empty())
            .unwrap_or(".".into());
        path = path.trim_end_matches('/').to_owned() + "/";
        if settings.is_on("TIME_OUTPUT") {
            path += &format!("{time}/");
        }
        let own = keys.job.map_or(keys.pid, |job| job.rank);
        let suffix = if settings.is_on("USE_PID") {
            format!("-{own}")
        } else {
            String::new()
        };
        Ok(Self {
            path,
            prefix: expanded("OUTPUT_PREFIX")?,
            suffix,
        })
    }

    /// The path of a file of this process.
    pub fn file(&self, name: &str, extension: &str) -> PathBuf {
        self.shared(&format!("{name}{}.{extension}", self.suffix))
    }

    /// The path of a file that all ranks share.
    pub fn shared(&self, name: &str) -> PathBuf {
        [&self.path, &self.prefix, name].concat().into()
    }

    /// The names for a folder inside this one. A prefix that ends in a dash belongs to the files'
    /// names, and any other to the folder's.
    pub fn below(&self, folder: &str) -> Self {
        let (path, prefix) = match self.prefix.ends_with('-') {
            true => (format!("{}{folder}/", self.path), self.prefix.clone()),
            false => (
                format!("{}{}{folder}/", self.path, self.prefix),
                String::new(),
            ),
        };
        Self {
            path,
            prefix,
            suffix: self.suffix.clone(),
        }
    }

    /// The path of the Perfetto trace.
    pub fn trace(&self, settings: &Settings, keys: &Keys) -> Result<PathBuf> {
        let name = settings.blame("PERFETTO_FILE", keys.path(settings.text("PERFETTO_FILE")))?;
        let extension = Path::new(&name)
            .extension()
            .and_then(|extension| extension.to_str());
        Ok(match extension {
            _ if name.starts_with('/') => name.into(),
            Some(extension) => self.file(&name[..name.len() - extension.len() - 1], extension),
            None => self.file(&name, "proto"),
        })
    }
}
