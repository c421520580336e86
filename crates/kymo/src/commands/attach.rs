//! `kymo attach`

use kymo_record::{Origin, RegionTrigger};

use crate::output::{Usage, say};
use crate::recording::Settings;
use crate::selecting;

#[derive(clap::Args)]
pub struct Arguments {
    /// The process. Threads and children that it starts from now on are followed too
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pid: u32,
    #[command(flatten)]
    settings: Settings,
}

pub fn attach(Arguments { pid, settings }: Arguments) -> anyhow::Result<()> {
    let (formats, simulates) = (settings.format.clone(), settings.selection.simulate);
    let options = settings.into_options()?;
    if options.all_gpu_calls
        || options.launch_stacks
        || options.torch
        || options.gpu_counting.is_some()
        || matches!(options.schedule.trigger, Some(RegionTrigger::ProfilerCalls))
    {
        return Err(Usage("CUDA and ROCm load their tools only at their start, so `attach` records no GPU work. Use `kymo run`, or --no-config if a file asks for it".into()).into());
    }
    if let Some(selection) = options.selection.as_ref().filter(|_| simulates) {
        return selecting::simulate(Origin::Process(pid), selection);
    }
    if options.locks {
        return Err(Usage("calls are wrapped when a program starts, so `attach` records no locks. Use `kymo run`, or read its waits in the report".into()).into());
    }
    if options.python.is_some() {
        return Err(Usage("Python's calls are hooked when it starts, so `attach` traces none. Use `kymo run`, or read its sampled Python frames".into()).into());
    }
    let outcome = kymo_record::attach(&options, pid, |process| {
        say(format_args!(
            "attached to {pid} ({}). Ctrl-C ends the recording, and not the process",
            process.name
        ));
    })?;
    crate::concluding::conclude(&outcome, &options, &formats);
    Ok(())
}
