//! `kymo demo`

use std::path::PathBuf;

use anyhow::{anyhow, bail};
use kymo_analysis::Summary;
use kymo_record::{Options, Output, Selection, Trigger};
use kymo_report::text;
use kymo_store::{Run, Window};

use crate::output::{print, shell_word};
use crate::recording::DEFAULT_MAX_SIZE;
use crate::{reading, selecting};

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
    let pattern = "^kymo::commands::demo_workload::(draw|escape|sharpen)[a-z_]*$".parse();
    let pattern = Some(pattern.map_err(|error: String| anyhow!(error))?);
    arguments
        .output
        .as_deref()
        .map(kymo_record::check_keys)
        .transpose()
        .map_err(crate::output::Usage)?;
    let options = Options {
        output: arguments
            .output
            .map_or(Output::Numbered("demo".into()), Output::Named),
        force: arguments.force,
        max_bytes: kymo_config::values::parse_size(DEFAULT_MAX_SIZE)
            .map_err(|error| anyhow!(error))?,
        selection: Some(Selection {
            pattern,
            ..selecting::everything()
        }),
        trigger: Some(Trigger::default()),
        ..Options::default()
    };
    let program = std::env::current_exe()?;
    let outcome = kymo_record::record(&options, program.as_ref(), &["demo-workload".into()])?;
    if let Some(status) = outcome.status.filter(|status| !status.success()) {
        bail!("the workload ended with {status}. Please report this");
    }
    let run = Run::open(&[outcome.destination.run()])?;
    print(&text::full(
        &run,
        &Summary::of(&run, Window::ALL, &mut reading::progress(&run, "Reading"))?,
    ))?;

    let kymo = std::env::args_os()
        .next()
        .map_or("kymo".into(), |it| shell_word(it.as_ref()));
    let path = shell_word(outcome.destination.run());
    print(&format!(
        "\nFour threads drew strips of the Mandelbrot set, and the middle strips took longest.\n\
         \nTry next\n  \
         {kymo} export {path} --format perfetto -o demo.pftrace   # open it at ui.perfetto.dev\n  \
         {kymo} export {path} --format rocpd -o demo.db           # sqlite3 demo.db 'SELECT * FROM top'\n  \
         {kymo} report {path} --json\n  \
         {kymo} run -- ./your-program                                # add --functions for every call\n"
    ))
}
