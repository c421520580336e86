//! `kymo report`

use std::io::Write;
use std::path::PathBuf;

use kymo_analysis::Summary;
use kymo_report::{json, text};
use kymo_store::{Error, Purpose};
use kymo_view::Index;
use serde_json::Value;

use crate::exporting;
use crate::output::{print, say};
use crate::reading::{self, Source};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
    /// Print whole lists as JSON
    #[arg(long)]
    json: bool,
    /// Write one page for a browser, which needs no other file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Leave the lines of source code out of that page
    #[arg(long, requires = "html")]
    no_source: bool,
    /// Replace that file if it exists
    #[arg(long, requires = "html")]
    force: bool,
}

pub fn report(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments {
        source,
        json,
        html,
        no_source,
        force,
    } = arguments;
    let print_json = |report: &Value| print(&format!("{report:#}\n"));
    let Some(file) = html else {
        let (run, summary) = source.summarise()?;
        return if json {
            print_json(&json::of(&run, &summary))
        } else {
            print(&text::full(&run, &summary))
        };
    };
    exporting::check_place(&file, force)?;
    let (run, window) = source.open(Purpose::Events)?;
    let summary = Summary::of(&run, window, &mut reading::progress(&run, "Reading"))?;
    let mut index = Index::of(&run, window, &mut reading::progress(&run, "Drawing"))?;
    let (report, mut heading) = (json::of(&run, &summary), text::heading(&run));
    heading["findings"] = report["findings"].clone();
    let sources = if no_source {
        Vec::new()
    } else {
        kymo_report::html::source_lines(&run, &summary)
    };
    let page = kymo_view::report_page(&run, &summary, &mut index, heading, &report, &sources)?;
    exporting::write_whole(&file, force, 0o666, |mut file| {
        file.write_all(page.as_bytes()).map_err(Error::Output)
    })?;
    if !sources.is_empty() {
        say(format_args!(
            "the page holds lines of source code from {} file(s). --no-source leaves them out",
            sources.len()
        ));
    }
    if json { print_json(&report) } else { Ok(()) }
}
