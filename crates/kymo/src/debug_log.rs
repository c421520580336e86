//! The debug log: what Kymo's own processes do, on stderr, if `KYMO_LOG` asks for it.
//!
//! The libraries log with the `tracing` macros. Without the variable no subscriber is installed, and
//! each macro costs one load and a branch. The recorder forks, so the log starts no thread, buffers
//! nothing between lines, and does not take the lock of stderr.

use std::{fmt, io};

use kymo_config::settings::LOG_VARIABLE;
use kymo_report::terminal::Usage;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;

/// Starts the log if the variable is set. An empty one counts as unset.
pub fn start() -> anyhow::Result<()> {
    let Some(value) = std::env::var_os(LOG_VARIABLE).filter(|value| !value.is_empty()) else {
        return Ok(());
    };
    let targets = parse_targets(&value.to_string_lossy())?;
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| UnlockedStderr)
        .with_timer(write_time_and_pid as fn(&mut Writer) -> fmt::Result)
        .with_thread_names(true)
        .log_internal_errors(false);
    tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(lines).with(targets),
    )?;
    tracing::debug!(version = env!("CARGO_PKG_VERSION"), "starting");
    Ok(())
}

/// Reads a level such as `debug`, or a list such as `info,kymo_record=trace`.
fn parse_targets(text: &str) -> Result<Targets, Usage> {
    // The library takes any other word for the name of a crate, so a misspelled level would log nothing.
    let is_kymos = |target: &str| target.starts_with("kymo") && !target.contains('-');
    match text.trim().parse::<Targets>() {
        Ok(targets) if targets.iter().all(|(target, _)| is_kymos(target)) => Ok(targets),
        _ => Err(Usage(format!(
            "{LOG_VARIABLE} cannot be {text:?}: write a level (off, error, warn, info, debug or \
             trace), or crates with their levels, such as kymo_record=trace,kymo_config=debug"
        ))),
    }
}

/// Begins a line. The lines of a job's ranks, and of a recorder's helper processes, share one stderr.
fn write_time_and_pid(line: &mut Writer) -> fmt::Result {
    let seconds = kymo_linux::clock::now() as f64 / 1e9;
    write!(line, "{seconds:.6} [{}]", std::process::id())
}

/// Writes straight to descriptor 2. A forked child may have inherited the lock of `io::stderr` in a
/// held state.
struct UnlockedStderr;

impl io::Write for UnlockedStderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::io::write(io::stderr(), bytes)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
