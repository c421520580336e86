//! Writes coverage as lcov's tracefile, which has a record for each source file. Code without debug
//! information has no place in it.

use std::collections::BTreeMap;
use std::io::{self, Write};

use kymo_analysis::{Coverage, finest_points};
use kymo_store::Run;

use crate::writer::one_line;

/// The counts of one source file.
#[derive(Default)]
struct SourceFile<'a> {
    functions: BTreeMap<&'a str, Function>,
    /// How often each line has run, by its number.
    lines: BTreeMap<u32, u64>,
}

struct Function {
    first_line: u32,
    calls: u64,
}

/// Writes the whole tracefile.
pub fn write(run: &Run, out: &mut impl Write) -> io::Result<()> {
    for (path, file) in source_files(run) {
        writeln!(out, "TN:\nSF:{}", one_line(path))?;
        write_record(&file, out)?;
    }
    Ok(())
}

fn source_files(run: &Run) -> BTreeMap<&str, SourceFile<'_>> {
    let mut files = BTreeMap::<_, SourceFile>::new();
    for point in run.points.iter().filter(|point| !point.is_block) {
        let Some(&(file, first_line)) = point.lines.first() else {
            continue;
        };
        let functions = &mut files.entry(run.text(file)).or_default().functions;
        let unseen = Function {
            first_line,
            calls: 0,
        };
        functions
            .entry(run.text(point.function))
            .or_insert(unseen)
            .calls += point.count;
    }
    // In one function, a line has run as often as the busiest of its blocks.
    let mut busiest = BTreeMap::new();
    for point in finest_points(run) {
        for &(file, line) in &point.lines {
            let count = busiest
                .entry((file, line, point.module, point.function))
                .or_insert(0);
            *count = point.count.max(*count);
        }
    }
    for ((file, line, ..), count) in busiest {
        let lines = &mut files.entry(run.text(file)).or_default().lines;
        *lines.entry(line).or_default() += count;
    }
    files
}

fn write_record(file: &SourceFile, out: &mut impl Write) -> io::Result<()> {
    for (name, function) in &file.functions {
        writeln!(out, "FN:{},{}", function.first_line, one_line(name))?;
    }
    for (name, function) in &file.functions {
        writeln!(out, "FNDA:{},{}", function.calls, one_line(name))?;
    }
    let functions = Coverage::of(file.functions.values().map(|function| function.calls));
    writeln!(out, "FNF:{}\nFNH:{}", functions.total, functions.hit)?;
    for (line, count) in &file.lines {
        writeln!(out, "DA:{line},{count}")?;
    }
    let lines = Coverage::of(file.lines.values().copied());
    writeln!(out, "LF:{}\nLH:{}\nend_of_record", lines.total, lines.hit)
}
