//! The drop-in for `rocprof-sys-attach`, which records running processes. Each of them gets a
//! recorder process of its own, which detaches when its stdin ends.

use std::io::{self, BufRead, Read};
use std::process::{ChildStdin, Command, Stdio};

use anyhow::{Context, Result, ensure};
use kymo_report::terminal;
use rustix::process::{Signal, getpid, kill_process};

use super::recording::Recording;
use super::run::choose;
use super::settings::Settings;
use super::target::command_of;
use crate::flags::{self, CommandLine};
use crate::keys::Keys;
use crate::tool::Tool;
use crate::words::items;

/// Each setting that `--format` decides, and the value of the flag that turns it on.
const FORMATS: [(&str, &str); 2] = [("TRACE", "perfetto"), ("USE_ROCPD", "rocpd")];

pub fn main(tool: &Tool) -> Result<kymo_record::Exit> {
    let table = flags::table(include_str!("../../tables/attach.txt"));
    let Some(line) = tool.read(table, "")? else {
        return Ok(kymo_record::Exit::SUCCESS);
    };
    let number = |text: &str| {
        text.parse()
            .ok()
            .filter(|pid| *pid > 0)
            .with_context(|| format!("--pid: {text:?} is no process's id"))
    };
    let mut pids = line
        .values("--pid")
        .into_iter()
        .flat_map(items)
        .map(number)
        .collect::<Result<Vec<u32>>>()?;
    ensure!(
        !pids.is_empty() && line.rest.is_empty(),
        "name the processes with -p, as in: -p 4242,4243"
    );
    let mut seen = std::collections::BTreeSet::new();
    pids.retain(|pid| seen.insert(*pid));

    let recording = recording_of(tool, &line, pids[tool.pass.unwrap_or(0) % pids.len()])?;
    if tool.pass.is_some() {
        return recording
            .attach(|| _ = std::thread::spawn(leave_at_end_of_input))
            .map(|()| kymo_record::Exit::SUCCESS);
    }
    tool.notice(
        "Kymo samples a running process and reads its counters. GPU work needs rocprof-sys-run",
    );
    let start = |pass| {
        let command = tool.command_of_pass(pass)?;
        Ok(Command::new(&command[0])
            .args(&command[1..])
            .stdin(Stdio::piped())
            .spawn()?)
    };
    let mut recorders = (0..pids.len()).map(start).collect::<Result<Vec<_>>>()?;
    let inputs = Vec::from_iter(recorders.iter_mut().map(|recorder| recorder.stdin.take()));
    // SAFETY: no handler is installed. Ctrl-C reaches the recorders, which are then waited for.
    unsafe { libc::signal(libc::SIGINT, libc::SIG_IGN) };
    let _held = if line.has("--detach-after") {
        inputs
    } else {
        let list = String::from_iter(
            (1..)
                .zip(&pids)
                .map(|(number, pid)| format!("{number} for {pid}, ")),
        );
        let advice = if pids.len() > 1 {
            format!("type {list}or a for all,")
        } else {
            "press Enter".into()
        };
        terminal::say(format_args!("{advice} to detach"));
        std::thread::spawn(|| obey_input(inputs));
        Vec::new()
    };
    let statuses = recorders
        .iter_mut()
        .map(|recorder| recorder.wait())
        .collect::<io::Result<Vec<_>>>()?;
    Ok(kymo_record::Exit::Status(u8::from(
        !statuses.iter().all(|status| status.success()),
    )))
}

fn recording_of<'a>(tool: &'a Tool<'a>, line: &CommandLine, pid: u32) -> Result<Recording<'a>> {
    let mut settings = Settings::of_flags(tool, line)?;
    line.uses("--format")
        .try_for_each(|given| choose(&mut settings, given, &FORMATS))?;
    // Nothing else would be recorded.
    for (name, value) in [
        ("USE_SAMPLING", "on"),
        ("SAMPLING_DELAY", "0"),
        ("CPU_FREQ_ENABLED", "on"),
    ] {
        settings.imply(name, value)?;
    }
    if line.has("--format") {
        settings.set(
            "PROFILE",
            "off",
            super::settings::Precedence::File,
            "--format",
        )?;
    }
    Recording::new(
        settings,
        Keys {
            pid,
            job: None,
            ..Keys::of(&command_of(pid))
        },
    )
}

fn leave_at_end_of_input() {
    let _ = io::stdin().read_to_end(&mut Vec::new());
    let _ = kill_process(getpid(), Signal::INT);
}

/// Detaches the recorders that the user names on the terminal, by closing their stdin.
fn obey_input(mut inputs: Vec<Option<ChildStdin>>) {
    for answer in io::stdin().lock().lines().map_while(Result::ok) {
        let chosen = answer
            .trim()
            .parse::<usize>()
            .ok()
            .and_then(|number| number.checked_sub(1));
        if inputs.iter().flatten().count() <= 1 || answer.trim().eq_ignore_ascii_case("a") {
            return;
        } else if let Some(input) = chosen.and_then(|index| inputs.get_mut(index)) {
            *input = None;
        }
    }
}
