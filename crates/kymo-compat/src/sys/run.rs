//! `rocprof-sys-run` and `rocprof-sys-sample`

use anyhow::{Result, bail};

use super::launcher::program_after_launcher;
use super::recording::Recording;
use super::settings::{DEFINITIONS, PREFIX, Settings, Source};
use super::{instrument, metadata, presets};
use crate::flags::{self, Flag, Given, Line};
use crate::keys::Keys;
use crate::tool::{self, Tool};
use crate::words::{items, text_of};
use crate::{files, output};

/// Each value of `--include` and `--exclude`, and its setting.
const PARTS: [(&str, &str); 9] = [
    ("kokkosp", "USE_KOKKOSP"),
    ("mpip", "USE_MPIP"),
    ("ompt", "USE_OMPT"),
    ("rcclp", "USE_RCCLP"),
    ("amd-smi", "USE_AMD_SMI"),
    ("rocm", "USE_ROCM"),
    ("mutex-locks", "TRACE_THREAD_LOCKS"),
    ("spin-locks", "TRACE_THREAD_SPIN_LOCKS"),
    ("rw-locks", "TRACE_THREAD_RW_LOCKS"),
];
/// Each setting, and the values of the flag that turn it on. It is off without them.
const OUTPUT_FORMATS: [(&str, &str); 6] = [
    ("TRACE", "proto pftrace perfetto"),
    ("USE_ROCPD", "rocpd"),
    ("PROFILE", "json text txt"),
    ("JSON_OUTPUT", "json"),
    ("TREE_OUTPUT", "json"),
    ("TEXT_OUTPUT", "text txt"),
];
const PROFILE_FORMATS: [(&str, &str); 4] = [
    ("TEXT_OUTPUT", "text"),
    ("JSON_OUTPUT", "json"),
    ("TREE_OUTPUT", "json"),
    ("COUT_OUTPUT", "console"),
];
const RUNTIMES: [(&str, &str); 4] = [
    ("USE_MPIP", "mpi"),
    ("USE_OMPT", "openmp"),
    ("USE_KOKKOSP", "kokkos"),
    ("USE_RCCLP", "rccl"),
];
/// The short forms of `--gpu` and of `--rocm`.
const METRICS: [(&str, &str); 4] = [
    ("temperature", "temp"),
    ("usage", "busy"),
    ("utilization", "busy"),
    ("memory", "mem_usage"),
];
const DOMAINS: [(&str, &str); 6] = [
    ("hip", "hip_runtime_api"),
    ("kernel", "kernel_dispatch"),
    ("memory", "memory_copy"),
    ("hsa", "hsa_api"),
    ("marker", "marker_api"),
    ("rccl", "rccl_api"),
];
const CONFLICTS: [(&str, &str); 5] = [
    ("--flat-profile", "--profile"),
    ("--output-format", "--trace"),
    ("--output-format", "--profile"),
    ("--output-format", "--flat-profile"),
    ("--output-format", "--profile-format"),
];

/// Those of the table, and one for each preset and each other setting.
fn all_flags() -> Vec<Flag> {
    let mut all = flags::table(include_str!("../../tables/run.txt"));
    for [name, help, _] in presets::built_in() {
        all.push(Flag {
            names: vec![format!("--{name}")],
            takes: "",
            effect: "",
            help,
        });
    }
    for it in DEFINITIONS.iter() {
        let names = vec![metadata::flag_of(it)];
        let takes = match it.kind.split(' ').next() {
            Some("bool") => "[BOOL]",
            Some(
                "some" | "list" | "ids" | "devices" | "events" | "categories" | "periods"
                | "speedups" | "patterns",
            ) => "VALUE...",
            _ => "VALUE",
        };
        if !all.iter().any(|known| known.names.contains(&names[0])) {
            let help = if it.has_effect {
                it.help
            } else {
                "It has no effect"
            };
            all.push(Flag {
                names,
                takes,
                effect: it.name,
                help,
            });
        }
    }
    all
}

pub fn main(tool: &Tool) -> Result<kymo_record::Exit> {
    let Some(line) = tool.read(all_flags(), "-- COMMAND...")? else {
        return Ok(kymo_record::Exit::SUCCESS);
    };
    if line.has("--list-presets") {
        return output::print(&presets::listed()).map(|()| kymo_record::Exit::SUCCESS);
    } else if let Some(name) = line.value("--explain") {
        let mut preset = Settings::new(tool);
        presets::apply(&mut preset, name)?;
        let lines = preset
            .chosen()
            .map(|(name, value)| format!("{PREFIX}{name} = {value}"));
        return output::print(&text_of(lines)).map(|()| kymo_record::Exit::SUCCESS);
    }
    let mut settings = settings_of(tool, &line)?;
    if let Some(place) = program_after_launcher(&line)? {
        let own = tool
            .own_command()?
            .into_iter()
            .chain(line.words_without("--launcher"));
        let mut command = line.rest.clone();
        command.splice(place..place, own.chain(["--".into()]));
        return tool::become_command(&command);
    }
    let stored = line
        .rest
        .first()
        .map(|it| instrument::take_stored(&mut settings, it));
    let keeps_parameters = stored.transpose()?.unwrap_or(false);
    let recording = Recording {
        keeps_parameters,
        ..Recording::new(settings, Keys::of(&line.rest))?
    };
    if line.has("--export-config") {
        if !line.rest.is_empty() {
            tool.notice("--export-config runs nothing");
        }
        let text = presets::exported(&recording.settings);
        let file = line.value("--export-config");
        return file
            .map_or_else(
                || output::print(&text),
                |it| files::write(it.as_ref(), &text),
            )
            .map(|()| kymo_record::Exit::SUCCESS);
    }
    if let Some(value) = line.value("--hsa-interrupt") {
        tool::export("HSA_ENABLE_INTERRUPT", value)?;
    }
    tool.advise_on_launcher(
        &line.rest,
        ["--output-path", recording.settings.text("OUTPUT_PATH")],
    );
    recording.launch(line.command()?)
}

fn settings_of<'a>(tool: &'a Tool<'a>, line: &Line) -> Result<Settings<'a>> {
    if let Some((a, b)) = CONFLICTS.iter().find(|(a, b)| line.has(a) && line.has(b)) {
        bail!("{a} cannot be used with {b}. Keep one");
    }
    let mut settings = Settings::new(tool);
    if tool.name == "rocprof-sys-sample" {
        settings.switch("USE_SAMPLING", true, tool.name)?;
    }
    for given in &line.given {
        settings.take_flag(given)?;
        take_own_flag(&mut settings, given)?;
    }
    let (host, device) = (line.switch("--host"), line.switch("--device"));
    if host.or(device).is_some() {
        // One alone switches the other off.
        let (host, device) = (
            host.or(device.filter(|it| *it).map(|_| false)),
            device.or(host.filter(|it| *it).map(|_| false)),
        );
        for (name, is_on) in [("CPU_FREQ_ENABLED", host), ("USE_AMD_SMI", device)] {
            is_on.map_or(Ok(()), |it| settings.switch(name, it, "--host or --device"))?;
        }
        if host == Some(true) || device == Some(true) {
            settings.switch("USE_PROCESS_SAMPLING", true, "--host or --device")?;
        }
    }
    Ok(settings)
}

/// Turns each setting on if `given` has one of its values, and else off.
pub fn choose(settings: &mut Settings, given: &Given, all: &[(&str, &str)]) -> Result<()> {
    let has_any = |values| {
        given.values.is_empty() || items(values).any(|it| given.values.iter().any(|own| own == it))
    };
    all.iter()
        .try_for_each(|(name, values)| settings.switch(name, has_any(values), &given.place))
}

/// For those that do more than give a setting its value.
fn take_own_flag(settings: &mut Settings, given: &Given) -> Result<()> {
    let Given {
        flag,
        place,
        values,
    } = given;
    let mut enable = |switches: &[&str], list: &str, short_forms: &[(&str, &str)]| {
        switches
            .iter()
            .try_for_each(|name| settings.switch(name, true, place))?;
        let whole = |word| {
            short_forms
                .iter()
                .find(|it| it.0.eq_ignore_ascii_case(word))
                .map_or(word, |it| it.1)
        };
        match Vec::from_iter(values.iter().flat_map(|it| items(it)).map(whole)).join(",") {
            all if all.is_empty() => Ok(()),
            all => settings.set(list, &all, Source::Flag, place),
        }
    };
    match flag.name() {
        "--gpu" => enable(
            &["USE_PROCESS_SAMPLING", "USE_AMD_SMI"],
            "AMD_SMI_METRICS",
            &METRICS,
        ),
        "--rocm" => enable(&["USE_ROCM"], "ROCM_DOMAINS", &DOMAINS),
        "--parallel" => choose(settings, given, &RUNTIMES),
        "--output-format" => choose(settings, given, &OUTPUT_FORMATS),
        "--profile-format" => {
            settings.set("PROFILE", "on", Source::File, place)?;
            choose(settings, given, &PROFILE_FORMATS)
        }
        "--sample" => {
            settings.switch("USE_SAMPLING", true, place)?;
            values.iter().try_for_each(|it| {
                settings.switch(&format!("SAMPLING_{}", it.to_uppercase()), true, place)
            })
        }
        name @ ("--include" | "--exclude") => {
            let mut parts = PARTS
                .iter()
                .filter(|part| values.iter().any(|it| it == part.0 || it == "all"));
            parts.try_for_each(|it| settings.switch(it.1, name == "--include", place))
        }
        "--preset" => presets::apply(settings, &values[0]),
        name if presets::built_in().any(|it| it[0] == &name[2..]) => {
            presets::apply(settings, &name[2..])
        }
        _ => Ok(()),
    }
}
