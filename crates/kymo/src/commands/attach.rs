//! `kymo attach`

use std::time::Duration;

use crate::output::say;
use crate::recording::{self, Settings};
use crate::units::parse_seconds;

#[derive(clap::Args)]
pub struct Arguments {
    /// The process. Threads and children that it starts from now on are followed too
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pid: u32,
    /// Stop after this many seconds [default: at Ctrl-C, or when the process ends]
    #[arg(long, value_name = "S", value_parser = parse_duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    settings: Settings,
}

fn parse_duration(text: &str) -> Result<Duration, String> {
    let nanoseconds = parse_seconds(text).ok().filter(|it| *it > 0);
    nanoseconds.map(Duration::from_nanos).ok_or("write seconds above zero, such as 2.5".into())
}

pub fn attach(Arguments { pid, duration, settings }: Arguments) -> anyhow::Result<()> {
    let outcome = kymo_record::attach(&settings.into_options()?, pid, duration, |process| {
        say(format_args!(
            "attached to {pid} ({}). Ctrl-C ends the recording, and not the process",
            process.name
        ));
    })?;
    recording::conclude(&outcome);
    Ok(())
}
