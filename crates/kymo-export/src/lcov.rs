//! lcov's tracefile. Code without debug information has no place in it.

use std::collections::BTreeMap;
use std::io::{self, Write};

use kymo_analysis::{Coverage, finest_points};
use kymo_store::Run;

use crate::writer::one_line;

#[derive(Default)]
struct Source<'a> {
    /// By name: the line and the calls.
    functions: BTreeMap<&'a str, (u32, u64)>,
    lines: BTreeMap<u32, u64>,
}

pub fn write(run: &Run, out: &mut impl Write) -> io::Result<()> {
    let mut sources = BTreeMap::<_, Source>::new();
    for (point, (file, line)) in run
        .points
        .iter()
        .filter(|it| !it.is_block)
        .filter_map(|it| Some((it, it.lines.first()?)))
    {
        let functions = &mut sources.entry(run.text(*file)).or_default().functions;
        functions
            .entry(run.text(point.function))
            .or_insert((*line, 0))
            .1 += point.count;
    }
    // In one function, a line has run as often as the busiest of its blocks.
    let mut busiest = BTreeMap::new();
    for point in finest_points(run) {
        for (file, line) in &point.lines {
            let count = busiest
                .entry((*file, *line, point.module, point.function))
                .or_insert(0);
            *count = point.count.max(*count);
        }
    }
    for ((file, line, ..), count) in busiest {
        *sources
            .entry(run.text(file))
            .or_default()
            .lines
            .entry(line)
            .or_default() += count;
    }
    for (file, Source { functions, lines }) in sources {
        writeln!(out, "TN:\nSF:{}", one_line(file))?;
        functions
            .iter()
            .try_for_each(|(name, (line, _))| writeln!(out, "FN:{line},{}", one_line(name)))?;
        functions
            .iter()
            .try_for_each(|(name, (_, calls))| writeln!(out, "FNDA:{calls},{}", one_line(name)))?;
        let Coverage { hit, total: all } =
            Coverage::of(functions.into_values().map(|(_, calls)| calls));
        writeln!(out, "FNF:{all}\nFNH:{hit}")?;
        lines
            .iter()
            .try_for_each(|(line, count)| writeln!(out, "DA:{line},{count}"))?;
        let Coverage { hit, total: all } = Coverage::of(lines.into_values());
        writeln!(out, "LF:{all}\nLH:{hit}\nend_of_record")?;
    }
    Ok(())
}
