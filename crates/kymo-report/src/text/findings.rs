//! The sections of the text report that say what to fix: the *findings*, and the *critical path*, which is the
//! chain of threads and GPU streams that decides when the program ends.

use kymo_analysis::{CriticalPath, Summary};
use kymo_store::Run;

use crate::json;
use crate::table::Table;
use crate::terminal::printable;
use crate::units::{count, duration};

/// The numbered list of findings.
pub fn findings(run: &Run, summary: &Summary, path: &CriticalPath) -> String {
    let findings = json::findings::findings(run, summary, path);
    if findings.is_empty() {
        return String::new();
    }
    let mut text = String::from("\nFindings\n");
    for (number, finding) in (1..).zip(findings) {
        let (kind, cost, share) = (finding.kind, duration(finding.cost_ns), finding.share);
        text += &format!("  {number}. {kind}: {cost}, {share:.0}% of the time\n");
        text += &format!("     {}\n", printable(&finding.message));
        text += &format!("     Next: {}\n", printable(&finding.next_step));
    }
    text
}

/// The table of the critical path. One that stays on a single thread says nothing, and is left out.
pub fn critical_path(run: &Run, summary: &Summary, path: &CriticalPath, rows: usize) -> String {
    if path.handovers == 0 {
        return String::new();
    }
    let path = json::critical_path::CriticalPath::of(run, summary, path);
    let title = format!("Critical path, with {} handover(s)", count(path.handovers));
    let mut table = Table::new(
        &title,
        ["time", "share", "waiting"],
        "thread or stream, and its top function",
    );
    table.first_rows(path.legs, rows, |leg| {
        let figures = [
            duration(leg.total_ns),
            format!("{:.1}%", leg.share),
            duration(leg.waiting_ns),
        ];
        let name = format!("{}  {}", leg.name, leg.label.unwrap_or_default());
        (figures, name.trim_end().into())
    });
    table.render()
}
