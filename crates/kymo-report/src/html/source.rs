//! The source text around the hottest lines, where this machine has it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use kymo_analysis::Summary;
use kymo_store::{NameId, Run};
use serde_json::{Value, json};

use super::names::shortened;

const HOT_LINES: usize = 60;
const CONTEXT: u32 = 3;
const MAX_BYTES: u64 = 16 << 20;
/// A run from elsewhere could name any file, and the page is made to be passed on.
const EXTENSIONS: &str = "c h cc cpp cxx c++ hh hpp hxx tcc inc inl ipp rs go f f77 f90 f95 f03 f08 for cu cuh hip cl py pyx s asm zig d jl";

/// For each file, the hottest first: its name, and its lines with their shares of the samples in percent.
pub fn source_lines(run: &Run, summary: &Summary) -> Vec<Value> {
    let (all, total) = (
        summary.profile.lines(),
        summary.profile.on_cpu.root().total.max(1) as f64,
    );
    let (mut shares, mut files) = (BTreeMap::<_, f64>::new(), Vec::<(_, BTreeSet<u32>)>::new());
    all.iter().for_each(|((_, file, line), it)| {
        *shares.entry((*file, *line)).or_default() += 100.0 * it.weight as f64 / total
    });
    for ((_, file, line), _) in all
        .into_iter()
        .take(HOT_LINES)
        .filter(|it| it.1.weight as f64 >= total / 200.0)
    {
        if files.iter().all(|it| it.0 != file) {
            files.push((file, BTreeSet::new()));
        }
        let around = line.saturating_sub(CONTEXT).max(1)..=line.saturating_add(CONTEXT);
        files
            .iter_mut()
            .filter(|it| it.0 == file)
            .for_each(|it| it.1.extend(around.clone()));
    }
    let describe = |(file, numbers): (NameId, BTreeSet<u32>)| {
        let (text, is_newer) = read(Path::new(run.text(file)), run)?;
        let lines = (1..).zip(text.lines()).filter(|it| numbers.contains(&it.0));
        let lines = lines
            .map(|(number, text)| json!([number, shares.get(&(file, number)), shortened(text)]));
        Some(json!({"file": run.text(file), "isNewer": is_newer, "lines": Value::from_iter(lines)}))
    };
    files.into_iter().filter_map(describe).collect()
}

/// With whether it has been changed since the run began.
fn read(path: &Path, run: &Run) -> Option<(String, bool)> {
    let path = path.canonicalize().ok()?;
    let extension = path.extension()?.to_str()?.to_lowercase();
    let found = path.metadata().ok().filter(|it| {
        it.is_file() && it.len() <= MAX_BYTES && EXTENSIONS.split(' ').any(|it| it == extension)
    })?;
    let is_newer = found
        .modified()
        .is_ok_and(|it| it > UNIX_EPOCH + Duration::from_nanos(run.start.wall));
    let mut bytes = Vec::new();
    kymo_store::text::decoder(std::fs::File::open(path).ok()?)
        .read_to_end(&mut bytes)
        .ok()?;
    // A source file is only shown, so a comment in another encoding must not hide its code.
    let text = String::from_utf8_lossy(&bytes);
    // Compilers count a lone carriage return as the end of a line too.
    Some((text.replace("\r\n", "\n").replace('\r', "\n"), is_newer))
}
