//! `kymo report`: summarises runs as text, as JSON, or as one page for a browser.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use kymo_analysis::Summary;
use kymo_export::files;
use kymo_report::reading::progress;
use kymo_report::terminal::{print, say};
use kymo_report::{html, json, text};
use kymo_store::{Error, Purpose};
use kymo_view::Index;

use crate::run_input::RunInput;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: RunInput,
    /// Print whole lists as JSON
    #[arg(long)]
    json: bool,
    /// Print only these sections
    #[arg(long, value_name = "NAME", value_delimiter = ',', conflicts_with_all = ["json", "html"])]
    #[arg(value_parser = PossibleValuesParser::new(text::section_names()))]
    section: Vec<String>,
    /// Print this many rows of each table
    #[arg(long, value_name = "N", conflicts_with_all = ["json", "html"])]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    top: Option<u32>,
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

pub fn execute(arguments: Arguments) -> Result<()> {
    if let Some(file) = &arguments.html {
        return write_page(&arguments, file);
    }
    let (run, summary) = arguments.input.summarise()?;
    if arguments.json {
        print(&format!(
            "{:#}\n",
            json::Report::of(&run, &summary).to_value()
        ))
    } else {
        let choice = text::Choice {
            sections: arguments.section,
            top: arguments.top.map(|rows| rows as usize),
        };
        print(&text::full(&run, &summary, &choice))
    }
}

/// Writes the page of `--html`, and also prints the JSON if that is asked for.
fn write_page(arguments: &Arguments, output: &Path) -> Result<()> {
    files::check_replaceable(output, arguments.force)?;
    let (run, range) = arguments.input.open(Purpose::Events)?;
    let summary = Summary::of(&run, range, &mut progress(&run, "Reading"))?;
    let mut index = Index::of(&run, range, &mut progress(&run, "Drawing"))?;
    let report = json::Report::of(&run, &summary).to_value();
    let mut heading = serde_json::to_value(text::heading(&run))?;
    heading["findings"] = report["findings"].clone();
    let sources = if arguments.no_source {
        Vec::new()
    } else {
        html::source_lines(&run, &summary)
    };
    let page = kymo_view::report_page(&run, &summary, &mut index, heading, &report, &sources)?;
    files::write_whole(output, arguments.force, files::FILE_MODE, |mut file| {
        file.write_all(page.as_bytes()).map_err(Error::Output)
    })?;
    if !sources.is_empty() {
        say(format_args!(
            "the page holds lines of source code from {} file(s). --no-source leaves them out",
            sources.len()
        ));
    }
    if arguments.json {
        print(&format!("{report:#}\n"))?;
    }
    Ok(())
}
