//! `kymo attach`: records a process that is already running, and leaves it running.

use kymo_config::flags::RecordingFlags;
use kymo_config::{Options, RegionTrigger};
use kymo_record::Origin;
use kymo_report::terminal::{Usage, say};

use crate::commands::simulate::print_verdicts;

const NO_GPU_WORK: &str = "CUDA and ROCm load their tools only at their start, so `attach` records \
    no GPU work. Use `kymo run`, or --no-config if a file asks for it";
const NO_LOCKS: &str = "calls are wrapped when a program starts, so `attach` records no locks. Use \
    `kymo run`, or read its waits in the report";
const NO_PYTHON: &str = "Python's calls are hooked when it starts, so `attach` traces none. Use \
    `kymo run`, or read its sampled Python frames";

#[derive(clap::Args)]
pub struct Arguments {
    /// The process. Threads and children that it starts from now on are followed too
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pid: u32,
    #[command(flatten)]
    flags: RecordingFlags,
}

pub fn execute(Arguments { pid, flags }: Arguments) -> anyhow::Result<()> {
    let formats = flags.formats();
    let simulates = flags.simulates();
    let options = flags.into_options()?;
    if needs_gpu_tools(&options) {
        return Err(Usage(NO_GPU_WORK.into()).into());
    }
    if simulates && let Some(selection) = &options.selection {
        return print_verdicts(Origin::Process(pid), selection);
    }
    if options.locks {
        return Err(Usage(NO_LOCKS.into()).into());
    }
    if options.python.is_some() {
        return Err(Usage(NO_PYTHON.into()).into());
    }
    let outcome = kymo_record::attach(&options, pid, |process| {
        say(format_args!(
            "attached to {pid} ({}). Ctrl-C ends the recording, and not the process",
            process.name
        ));
    })?;
    kymo_record::post_run(&outcome, &options, &formats);
    Ok(())
}

fn needs_gpu_tools(options: &Options) -> bool {
    options.all_gpu_calls
        || options.launch_stacks
        || options.torch
        || options.gpu_counting.is_some()
        || matches!(options.schedule.trigger, Some(RegionTrigger::ProfilerCalls))
}
