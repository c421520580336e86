//! `kymo causal`: runs a program with experiments that predict what speeding up its code would gain.
//!
//! A process records only once. So for `--repeat`, Kymo replaces itself with a new process after each
//! run, and only the last one prints the summary.

use kymo_config::flags::CausalFlags;
use kymo_record::Exit;
use kymo_report::terminal::warn;

pub fn execute(flags: CausalFlags) -> anyhow::Result<Exit> {
    let options = flags.options()?;
    let command = flags.command();
    let outcome = kymo_record::record(&options, &command[0], &command[1..])?;
    let exit = Exit::of_program(outcome.status);

    let later_runs = flags.later_runs();
    if later_runs > 0 && exit == Exit::SUCCESS {
        for warning in &outcome.warnings {
            warn(warning);
        }
        let own_arguments = Vec::from_iter(std::env::args_os().skip(1));
        let arguments = flags.arguments_of_next(&own_arguments, outcome.destination.run());
        // This returns only if it fails.
        let error = kymo_record::run_unrecorded(std::env::current_exe()?.as_ref(), &arguments);
        warn(format_args!(
            "the other {later_runs} run(s) are left out: {error}"
        ));
    } else if later_runs > 0 {
        warn(format_args!(
            "the program failed, so the other {later_runs} run(s) are left out"
        ));
    }
    kymo_record::post_run(&outcome, &options, &[]);
    Ok(exit)
}
