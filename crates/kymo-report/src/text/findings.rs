//! The sections of the text report that say what to fix: the *findings*, and the *critical path*, which is the
//! chain of threads and GPU streams that decides when the program ends.

use kymo_analysis::{Diagnosis, Lack, Summary};
use kymo_store::Run;

use crate::json;
use crate::table::Table;
use crate::terminal::printable;
use crate::units::{count, duration};

/// The numbered list of the first `rows` findings.
pub fn findings(run: &Run, diagnosis: &Diagnosis, rows: usize) -> String {
    let findings = json::findings::findings(run, diagnosis);
    if findings.is_empty() {
        return String::new();
    }
    let mut text = String::from("\nFindings\n");
    for (number, finding) in (1..).zip(findings.iter().take(rows)) {
        let (kind, cost) = (finding.kind, duration(finding.cost_ns));
        let share = match finding.share_of_steps {
            Some(share) => format!("{share:.0}% of the steady steps"),
            None => format!("{:.0}% of the time", finding.share),
        };
        let mark = if finding.estimated {
            " (estimated)"
        } else {
            ""
        };
        text += &format!("  {number}. {kind}: {cost}, {share}{mark}\n");
        text += &format!("     {}\n", printable(&finding.message));
        text += &format!("     Next: {}\n", printable(&finding.next_step));
    }
    if findings.len() > rows {
        text += &format!("  … and {} more\n", findings.len() - rows);
    }
    text
}

/// Says which findings could not be looked for.
pub fn unchecked(lacks: &[Lack]) -> String {
    let texts = Vec::from_iter(
        lacks
            .iter()
            .map(|lack| json::steps::Unchecked::of(*lack).text),
    );
    match texts[..] {
        [] => String::new(),
        _ => format!("\nNot checked\n  - {}\n", texts.join("\n  - ")),
    }
}

/// The table of the critical path. One that stays on a single thread says nothing, and is left out.
pub fn critical_path(run: &Run, summary: &Summary, diagnosis: &Diagnosis, rows: usize) -> String {
    let path = &diagnosis.path;
    if path.handovers == 0 {
        return String::new();
    }
    let path = json::critical_path::CriticalPath::of(run, summary, path);
    let mut title = format!("Critical path, with {} handover(s)", count(path.handovers));
    if path.estimated {
        title += ", estimated from an excerpt";
    }
    let mut table = Table::new(
        &title,
        ["time", "share", "waiting", "inferred"],
        "thread or stream, and its top function",
    );
    table.first_rows(path.legs, rows, |leg| {
        let figures = [
            duration(leg.total_ns),
            format!("{:.1}%", leg.share),
            duration(leg.waiting_ns),
            duration(leg.inferred_ns),
        ];
        let name = format!("{}  {}", leg.name, leg.label.unwrap_or_default());
        (figures, name.trim_end().into())
    });
    table.render()
}
