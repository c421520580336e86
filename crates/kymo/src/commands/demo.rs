//! `kymo demo`: records Kymo's own binary as it runs `demo_workload.rs`, and prints the report.

use std::path::{Path, PathBuf};

use anyhow::bail;
use kymo_analysis::Summary;
use kymo_config::flags::all_functions;
use kymo_config::{DEFAULT_MAX_BYTES, Options, Output, check_keys};
use kymo_linux::perf::Trigger;
use kymo_patch::Selection;
use kymo_report::reading::progress;
use kymo_report::terminal::{Usage, print, shell_word};
use kymo_report::text;
use kymo_store::{Run, TimeRange};

/// The functions of the workload that are traced.
const TRACED: &str = "^kymo::commands::demo_workload::(draw|escape|sharpen)[a-z_]*$";

#[derive(clap::Args)]
pub struct Arguments {
    /// The run to write [default: demo.kymo, numbered if that exists]
    #[arg(short, long, value_name = "RUN")]
    output: Option<PathBuf>,
    /// Replace the run if it exists
    #[arg(long)]
    force: bool,
}

pub fn execute(Arguments { output, force }: Arguments) -> anyhow::Result<()> {
    if let Some(path) = &output {
        check_keys(path).map_err(Usage)?;
    }
    let options = Options {
        output: output.map_or(Output::Numbered("demo".into()), Output::Named),
        force,
        max_bytes: DEFAULT_MAX_BYTES,
        selection: Some(Selection {
            pattern: Some(TRACED.parse().map_err(anyhow::Error::msg)?),
            ..all_functions()
        }),
        trigger: Some(Trigger::default()),
        ..Options::default()
    };
    let program = std::env::current_exe()?;
    let outcome = kymo_record::record(&options, program.as_ref(), &["demo-workload".into()])?;
    if let Some(status) = outcome.status
        && !status.success()
    {
        bail!("the workload ended with {status}. Please report this");
    }
    let run = Run::open(&[outcome.destination.run()])?;
    let summary = Summary::of(&run, TimeRange::ALL, &mut progress(&run, "Reading"))?;
    print(&text::full(&run, &summary, &text::Choice::default()))?;
    print(&next_steps(outcome.destination.run()))
}

fn next_steps(run: &Path) -> String {
    let own_name = std::env::args_os().next().unwrap_or("kymo".into());
    let kymo = shell_word(own_name.as_ref());
    let path = shell_word(run);
    format!(
        "\nFour threads drew strips of the Mandelbrot set, and the middle strips took longest.\n\
         \nTry next\n  \
         {kymo} export {path} --format perfetto -o demo.pftrace   # open it at ui.perfetto.dev\n  \
         {kymo} export {path} --format rocpd -o demo.db           # sqlite3 demo.db 'SELECT * FROM top'\n  \
         {kymo} report {path} --json\n  \
         {kymo} run -- ./your-program                                # add --functions for every call\n"
    )
}
