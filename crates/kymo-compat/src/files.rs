//! Reads the config and input files that people write for AMD's tools, and turns their values into
//! flags. Writes output files under a temporary name first, so that no half-written one is ever
//! seen.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use kymo_export::{ExportFilter, Format};
use kymo_store::Run;
use serde_json::Value;

/// The largest file that is read. A `metadata.json` of a large program has some megabytes.
const MAX_BYTES: u64 = 16 << 20;
/// The most values in a JSON or XML file. A parsed value takes far more memory than its text.
pub const MAX_VALUES: usize = 200_000;
/// The most settings in a file. Finding the line of each takes a pass through the file.
const MAX_SETTINGS: usize = 4096;

/// A file's text, with line feeds for its line ends, and its path for messages.
pub struct Text {
    pub path: String,
    pub text: String,
}

impl Text {
    pub fn new(path: &str, text: &str) -> Self {
        Self {
            path: path.into(),
            text: text.replace("\r\n", "\n").replace('\r', "\n"),
        }
    }

    pub fn read(path: &str) -> Result<Self> {
        Self::read_at_most(path, MAX_BYTES)
    }

    pub fn read_at_most(path: &str, bytes: u64) -> Result<Self> {
        let text = kymo_store::text::read_text(path.as_ref(), bytes)
            .map_err(|error| anyhow!("cannot read {path}: {error}"))?;
        Ok(Self::new(path, &text))
    }

    /// Fails if the file's `count` of `things` is over `max`.
    pub fn limit(&self, count: usize, max: usize, things: &str) -> Result<()> {
        ensure!(
            count <= max,
            "{}:1: it has over {max} {things}. Keep fewer",
            self.path
        );
        Ok(())
    }

    pub fn limit_settings(&self, count: usize) -> Result<()> {
        self.limit(count, MAX_SETTINGS, "settings")
    }

    /// Each line that is not empty, without its comment, and paired with its place as `FILE:LINE`.
    pub fn lines(&self) -> impl Iterator<Item = (String, &str)> {
        let lines = (1..).zip(self.text.lines()).map(|(number, line)| {
            let begins_word =
                |at: &usize| line[..*at].chars().last().is_none_or(char::is_whitespace);
            let comment = line
                .match_indices('#')
                .map(|(start, _)| start)
                .find(begins_word);
            (
                format!("{}:{number}", self.path),
                line[..comment.unwrap_or(line.len())].trim(),
            )
        });
        lines.filter(|(_, line)| !line.is_empty())
    }

    /// Parses the file as JSON, and puts its keys in lower case.
    pub fn json(&self) -> Result<Value> {
        self.limit(
            self.text.matches(['{', '[', ',']).count(),
            MAX_VALUES,
            "values",
        )?;
        let parsed = serde_json::from_str(&self.text).map_err(|error| {
            anyhow!("{}:{}: this is not JSON: {error}", self.path, error.line())
        })?;
        Ok(with_plain_keys(parsed))
    }

    /// The place, as `FILE:LINE`, of the last of `keys` in JSON or YAML. Each key is looked for
    /// after the one before.
    pub fn place_of(&self, keys: &[&str]) -> String {
        let text = self.text.to_ascii_lowercase();
        let end_of = |start: usize, key: &&str| {
            let is_key = |end: &usize| {
                let is_inside_word = text[..end - key.len()]
                    .ends_with(|character: char| character.is_alphanumeric() || character == '_');
                !is_inside_word
                    && text[*end..]
                        .trim_start_matches([' ', '\t', '"', '\''])
                        .starts_with(':')
            };
            text[start..]
                .match_indices(key)
                .map(|(offset, _)| start + offset + key.len())
                .find(is_key)
                .unwrap_or(start)
        };
        let end = keys.iter().fold(0, end_of);
        format!(
            "{}:{}",
            self.path,
            1 + self.text[..end].matches('\n').count()
        )
    }
}

/// Trims all keys of a JSON value, at any depth, and puts them in lower case.
pub fn with_plain_keys(value: Value) -> Value {
    match value {
        Value::Object(all) => all
            .into_iter()
            .map(|(key, child)| (key.trim().to_lowercase(), with_plain_keys(child)))
            .collect(),
        Value::Array(all) => all.into_iter().map(with_plain_keys).collect(),
        other => other,
    }
}

/// Masks anything that looks like a secret in the texts of a JSON value, as a stored recording
/// does.
pub fn masked(value: Value) -> Value {
    match value {
        Value::Object(all) => all
            .into_iter()
            .map(|(key, child)| (key, masked(child)))
            .collect(),
        // A list of words may be a command, in which a flag tells that the next word is secret.
        Value::Array(all) if all.iter().all(Value::is_string) => {
            let words = Vec::from_iter(all.iter().filter_map(Value::as_str));
            let mut words = kymo_store::mask_command(&words);
            if let Some(first) = words.first_mut() {
                *first = kymo_store::mask_argument(first);
            }
            words.into()
        }
        Value::Array(all) => all.into_iter().map(masked).collect(),
        Value::String(text) => kymo_store::mask_argument(&text).into(),
        other => other,
    }
}

/// A JSON value as the values that would follow a flag on a command line.
pub fn words_of(value: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(all) => all.iter().flat_map(words_of).collect(),
        Value::String(text) => vec![text.trim().into()],
        other => vec![other.to_string()],
    }
}

pub fn cannot_write(path: &Path, cause: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("cannot write {path:?}: {cause}. Check the folder's permissions and free space")
}

/// Makes the folder that holds `path`, and returns it.
pub fn make_parent(path: &Path) -> Result<&Path> {
    let folder = path
        .parent()
        .filter(|parent| *parent != Path::new(""))
        .unwrap_or(Path::new("."));
    fs::create_dir_all(folder).map_err(|error| cannot_write(folder, error))?;
    Ok(folder)
}

/// Has `fill` write an empty file, which then replaces `path` and has the permissions `mode`.
pub fn replace(path: &Path, mode: u32, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    make_parent(path)?;
    // A device or a pipe, such as /dev/null, is written to and stays.
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return fill(path).map_err(|error| cannot_write(path, error));
    }
    let write = || -> Result<()> {
        let staged = kymo_export::stage(path, mode)?.into_temp_path();
        fill(&staged)?;
        Ok(staged.persist(path)?)
    };
    write().map_err(|error| cannot_write(path, error))
}

pub fn write_with(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> Result<()> {
    replace(path, 0o666, |staged| {
        let mut out = BufWriter::new(File::create(staged)?);
        Ok(write(&mut out).and_then(|()| out.flush())?)
    })
}

pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    write_with(path, |out| out.write_all(contents.as_ref()))
}

pub fn export(run: &Run, filter: &ExportFilter, format: Format, path: &Path) -> Result<()> {
    replace(path, 0o666, |staged| {
        // A device or a pipe is written to directly, and must stay.
        let _on_signal = (staged != path).then(|| kymo_export::RemoveOnSignal::new(staged));
        Ok(kymo_export::export_filtered(run, filter, format, staged)?)
    })
}
