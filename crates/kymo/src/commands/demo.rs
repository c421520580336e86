//! `kymo demo`

use std::path::PathBuf;

use anyhow::{anyhow, ensure};
use kymo_record::{Options, Output, Selection};
use kymo_store::{Run, Window};
use regex::Regex;

use super::run::DEFAULT_MAX_SIZE;
use crate::output::{print, shell_word};
use crate::report::text;
use crate::{reading, units};

#[derive(clap::Args)]
pub struct Arguments {
    /// The run to write [default: demo.kymo, numbered if that exists]
    #[arg(short, long, value_name = "RUN")]
    output: Option<PathBuf>,
    /// Replace the run if it exists
    #[arg(long)]
    force: bool,
}

pub fn demo(arguments: Arguments) -> anyhow::Result<()> {
    let functions =
        Some(Regex::new("^kymo::commands::demo_workload::(draw|escape|sharpen)[a-z_]*$")?);
    let outcome = kymo_record::record(&Options {
        program: std::env::current_exe()?.into(),
        arguments: vec!["demo-workload".into()],
        output: arguments.output.map_or(Output::Numbered("demo".into()), Output::Named),
        force: arguments.force,
        max_bytes: units::parse_size(DEFAULT_MAX_SIZE).map_err(|error| anyhow!(error))?,
        selection: Some(Selection { functions, libraries: Vec::new() }),
    })?;
    ensure!(
        outcome.status.success(),
        "the workload ended with {}. Please report this",
        outcome.status
    );
    let run = Run::open(&[&outcome.run])?;
    print(&text::full(&run, &reading::summarise(&run, Window::ALL)?))?;

    let kymo = std::env::args_os().next().map_or("kymo".into(), |it| shell_word(it.as_ref()));
    let path = shell_word(&outcome.run);
    print(&format!(
        "\nFour threads drew strips of the Mandelbrot set, and the middle strips took longest.\n\
         \nTry next\n  \
         {kymo} export {path} --format perfetto -o demo.pftrace   # open it at ui.perfetto.dev\n  \
         {kymo} export {path} --format rocpd -o demo.db           # sqlite3 demo.db 'SELECT * FROM top'\n  \
         {kymo} report {path} --json\n  \
         {kymo} run --functions -- ./your-program\n"
    ))
}
