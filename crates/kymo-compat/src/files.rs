//! Reads the files that people write, and writes files whose names appear only once they are whole.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use kymo_export::{ExportFilter, Format};
use kymo_store::Run;
use serde_json::Value;

/// A `metadata.json` of a large program has some megabytes.
const MAX_BYTES: u64 = 16 << 20;
/// Of JSON or XML. A value takes far more memory than text.
pub const MAX_VALUES: usize = 200_000;
/// Finding one's place takes a pass through the file.
const MAX_SETTINGS: usize = 4096;

/// A file's text, in any usual encoding, with line feeds for its line ends.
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

    /// Fails if the file's `count` of `things` is over `most`.
    pub fn limit(&self, count: usize, most: usize, things: &str) -> Result<()> {
        ensure!(
            count <= most,
            "{}:1: it has over {most} {things}. Keep fewer",
            self.path
        );
        Ok(())
    }

    pub fn limit_settings(&self, count: usize) -> Result<()> {
        self.limit(count, MAX_SETTINGS, "settings")
    }

    /// Each line without its comment, after its place.
    pub fn lines(&self) -> impl Iterator<Item = (String, &str)> {
        let lines = (1..).zip(self.text.lines()).map(|(number, line)| {
            let begins_word =
                |at: &usize| line[..*at].chars().last().is_none_or(char::is_whitespace);
            let comment = line.match_indices('#').map(|it| it.0).find(begins_word);
            (
                format!("{}:{number}", self.path),
                line[..comment.unwrap_or(line.len())].trim(),
            )
        });
        lines.filter(|it| !it.1.is_empty())
    }

    /// Its keys are in lower case.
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

    /// The file and line of the last of `keys` in JSON or YAML. Each is looked for after the one before.
    pub fn place_of(&self, keys: &[&str]) -> String {
        let text = self.text.to_ascii_lowercase();
        let end_of = |start: usize, key: &&str| {
            let is_key = |end: &usize| {
                let is_inside_word =
                    text[..end - key.len()].ends_with(|it: char| it.is_alphanumeric() || it == '_');
                !is_inside_word
                    && text[*end..]
                        .trim_start_matches([' ', '\t', '"', '\''])
                        .starts_with(':')
            };
            text[start..]
                .match_indices(key)
                .map(|it| start + it.0 + key.len())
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

pub fn with_plain_keys(value: Value) -> Value {
    match value {
        Value::Object(all) => all
            .into_iter()
            .map(|(key, it)| (key.trim().to_lowercase(), with_plain_keys(it)))
            .collect(),
        Value::Array(all) => all.into_iter().map(with_plain_keys).collect(),
        other => other,
    }
}

/// With what looks like a secret masked in each text, as it is in a run.
pub fn masked(value: Value) -> Value {
    match value {
        Value::Object(all) => all.into_iter().map(|(key, it)| (key, masked(it))).collect(),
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

/// A value of JSON as the words of a flag.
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

/// Returns that folder.
pub fn make_parent(path: &Path) -> Result<&Path> {
    let folder = path
        .parent()
        .filter(|it| *it != Path::new(""))
        .unwrap_or(Path::new("."));
    fs::create_dir_all(folder).map_err(|error| cannot_write(folder, error))?;
    Ok(folder)
}

/// `fill` is given an empty file, which then replaces `path`.
pub fn replace(path: &Path, mode: u32, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    make_parent(path)?;
    // A device or a pipe, such as /dev/null, is written to and stays.
    if path.metadata().is_ok_and(|it| !it.is_file()) {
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

pub fn export(run: &Run, sieve: &ExportFilter, format: Format, path: &Path) -> Result<()> {
    replace(path, 0o666, |staged| {
        // A device or a pipe is written to directly, and must stay.
        let _on_signal = (staged != path).then(|| kymo_export::RemoveOnSignal::new(staged));
        Ok(kymo_export::export_filtered(run, sieve, format, staged)?)
    })
}

/// It has at least one word.
pub fn command_of(pid: u32) -> Vec<OsString> {
    let words = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let words = words
        .strip_suffix(&[0])
        .unwrap_or(&words)
        .split(|it| *it == 0);
    words.map(|it| OsString::from_vec(it.into())).collect()
}
