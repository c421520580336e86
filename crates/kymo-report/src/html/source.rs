//! The source code around the most sampled lines, for the HTML report.
//!
//! A run (a stored recording) holds only the paths of source files, so the text is read from the
//! machine that makes the report, where it has them.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use kymo_analysis::Summary;
use kymo_store::{NameId, Run};
use serde::{Serialize, Serializer};

use super::names::shortened;

/// How many of the most sampled lines are shown.
const HOT_LINES: usize = 60;
/// A hot line has at least one in this many samples.
const HOT_ONE_IN: f64 = 200.0;
/// How many lines are shown before and after a hot one.
const CONTEXT: u32 = 3;
const MAX_FILE_BYTES: u64 = 16 << 20;
/// Only files of these kinds are read. A run from elsewhere could name any file, and the page is
/// made to be passed on.
const EXTENSIONS: &str = "c h cc cpp cxx c++ hh hpp hxx tcc inc inl ipp rs go f f77 f90 f95 f03 f08 for cu cuh hip cl py pyx s asm zig d jl";

/// The excerpts of one source file.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceFile {
    file: String,
    /// Whether the file has changed since the run began, so that its lines may have moved.
    is_newer: bool,
    lines: Vec<ShownLine>,
}

struct ShownLine {
    number: u32,
    /// The line's share of all samples, if it has any.
    percent: Option<f64>,
    text: String,
}

/// The page reads a line as an array.
impl Serialize for ShownLine {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.number, self.percent, &self.text).serialize(serializer)
    }
}

/// The excerpts of each file that has hot lines and can be read, the hottest file first.
pub fn source_lines(run: &Run, summary: &Summary) -> Vec<SourceFile> {
    let total = summary.profile.on_cpu.root().total.max(1) as f64;
    let mut percents = BTreeMap::<_, f64>::new();
    let mut wanted: Vec<(NameId, BTreeSet<u32>)> = Vec::new();
    for (index, sampled) in summary.profile.lines().into_iter().enumerate() {
        let (file, number, weight) = (sampled.file, sampled.line, sampled.samples.weight as f64);
        *percents.entry((file, number)).or_default() += 100.0 * weight / total;
        if index < HOT_LINES && weight >= total / HOT_ONE_IN {
            let around = number.saturating_sub(CONTEXT).max(1)..=number.saturating_add(CONTEXT);
            match wanted.iter_mut().find(|(known, _)| *known == file) {
                Some((_, numbers)) => numbers.extend(around),
                None => wanted.push((file, around.collect())),
            }
        }
    }

    let mut files = Vec::new();
    for (file, numbers) in wanted {
        let Some(source) = read_source(Path::new(run.text(file)), run) else {
            continue;
        };
        let mut lines = Vec::new();
        for (number, text) in (1..).zip(source.text.lines()) {
            if numbers.contains(&number) {
                lines.push(ShownLine {
                    number,
                    percent: percents.get(&(file, number)).copied(),
                    text: shortened(text).into(),
                });
            }
        }
        files.push(SourceFile {
            file: run.text(file).into(),
            is_newer: source.is_newer,
            lines,
        });
    }
    files
}

struct SourceText {
    text: String,
    is_newer: bool,
}

/// Reads `path`, unless it is missing, too large or no source file.
fn read_source(path: &Path, run: &Run) -> Option<SourceText> {
    let path = path.canonicalize().ok()?;
    let extension = path.extension()?.to_str()?.to_lowercase();
    let metadata = path.metadata().ok()?;
    let is_source = EXTENSIONS.split(' ').any(|known| known == extension);
    if !is_source || !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return None;
    }
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path).ok()?;
    kymo_store::text::decoder(file)
        .read_to_end(&mut bytes)
        .ok()?;
    // A source file is only shown, so a comment in another encoding must not hide its code.
    let text = String::from_utf8_lossy(&bytes);
    let run_start = UNIX_EPOCH + Duration::from_nanos(run.start.wall);
    Some(SourceText {
        // Compilers count a lone carriage return as the end of a line too.
        text: text.replace("\r\n", "\n").replace('\r', "\n"),
        is_newer: metadata.modified().is_ok_and(|time| time > run_start),
    })
}
