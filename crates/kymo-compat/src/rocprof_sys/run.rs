//! The drop-ins for `rocprof-sys-run` and `rocprof-sys-sample`, which record one program. Most of
//! their flags only set a setting, and the rest are handled here.

use anyhow::{Result, bail};

use super::launcher::program_after_launcher;
use super::recording::Recording;
use super::settings::{DEFINITIONS, PREFIX, Precedence, Settings};
use super::{instrument, metadata, presets};
use crate::flags::{self, CommandLine, Flag, GivenFlag};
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
/// Each setting that `--output-format` decides, and the values of the flag that turn it on. It is
/// off without them.
const OUTPUT_FORMATS: [(&str, &str); 6] = [
    ("TRACE", "proto pftrace perfetto"),
    ("USE_ROCPD", "rocpd"),
    ("PROFILE", "json text txt"),
    ("JSON_OUTPUT", "json"),
    ("TREE_OUTPUT", "json"),
    ("TEXT_OUTPUT", "text txt"),
];
/// Each setting that `--profile-format` decides, and the value of the flag that turns it on.
const PROFILE_FORMATS: [(&str, &str); 4] = [
    ("TEXT_OUTPUT", "text"),
    ("JSON_OUTPUT", "json"),
    ("TREE_OUTPUT", "json"),
    ("COUT_OUTPUT", "console"),
];
/// Each setting that `--parallel` decides, and the value of the flag that turns it on.
const RUNTIMES: [(&str, &str); 4] = [
    ("USE_MPIP", "mpi"),
    ("USE_OMPT", "openmp"),
    ("USE_KOKKOSP", "kokkos"),
    ("USE_RCCLP", "rccl"),
];
/// The short forms of the values of `--gpu`.
const METRICS: [(&str, &str); 4] = [
    ("temperature", "temp"),
    ("usage", "busy"),
    ("utilization", "busy"),
    ("memory", "mem_usage"),
];
/// The short forms of the values of `--rocm`.
const DOMAINS: [(&str, &str); 6] = [
    ("hip", "hip_runtime_api"),
    ("kernel", "kernel_dispatch"),
    ("memory", "memory_copy"),
    ("hsa", "hsa_api"),
    ("marker", "marker_api"),
    ("rccl", "rccl_api"),
];
/// The pairs of flags that cannot be used together.
const CONFLICTS: [(&str, &str); 5] = [
    ("--flat-profile", "--profile"),
    ("--output-format", "--trace"),
    ("--output-format", "--profile"),
    ("--output-format", "--flat-profile"),
    ("--output-format", "--profile-format"),
];

/// The flags of the table, and one for each preset and each other setting.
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
    for definition in DEFINITIONS.iter() {
        let names = vec![metadata::flag_of(definition)];
        let takes = match definition.kind.split(' ').next() {
            Some("bool") => "[BOOL]",
            Some(
                "some" | "list" | "ids" | "devices" | "events" | "categories" | "periods"
                | "speedups" | "patterns",
            ) => "VALUE...",
            _ => "VALUE",
        };
        if !all.iter().any(|known| known.names.contains(&names[0])) {
            let help = if definition.has_effect {
                definition.help
            } else {
                "It has no effect"
            };
            all.push(Flag {
                names,
                takes,
                effect: definition.name,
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
        .map(|program| instrument::take_stored(&mut settings, program));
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
                |path| files::write(path.as_ref(), &text),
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

fn settings_of<'a>(tool: &'a Tool<'a>, line: &CommandLine) -> Result<Settings<'a>> {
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
        // Either flag alone switches the other's counters off.
        let (host, device) = (
            host.or(device.filter(|is_on| *is_on).map(|_| false)),
            device.or(host.filter(|is_on| *is_on).map(|_| false)),
        );
        for (name, is_on) in [("CPU_FREQ_ENABLED", host), ("USE_AMD_SMI", device)] {
            is_on.map_or(Ok(()), |is_on| {
                settings.switch(name, is_on, "--host or --device")
            })?;
        }
        if host == Some(true) || device == Some(true) {
            settings.switch("USE_PROCESS_SAMPLING", true, "--host or --device")?;
        }
    }
    Ok(settings)
}

/// Turns each setting on if `given` has one of its values, and else off.
pub fn choose(settings: &mut Settings, given: &GivenFlag, all: &[(&str, &str)]) -> Result<()> {
    let has_any = |values| {
        given.values.is_empty()
            || items(values).any(|value| given.values.iter().any(|own| own == value))
    };
    all.iter()
        .try_for_each(|(name, values)| settings.switch(name, has_any(values), &given.place))
}

/// Applies a flag that does more than give a setting its value.
fn take_own_flag(settings: &mut Settings, given: &GivenFlag) -> Result<()> {
    let GivenFlag {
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
                .find(|(short, _)| short.eq_ignore_ascii_case(word))
                .map_or(word, |(_, long)| long)
        };
        match Vec::from_iter(values.iter().flat_map(|value| items(value)).map(whole)).join(",") {
            all if all.is_empty() => Ok(()),
            all => settings.set(list, &all, Precedence::Flag, place),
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
            settings.set("PROFILE", "on", Precedence::File, place)?;
            choose(settings, given, &PROFILE_FORMATS)
        }
        "--sample" => {
            settings.switch("USE_SAMPLING", true, place)?;
            values.iter().try_for_each(|trigger| {
                settings.switch(&format!("SAMPLING_{}", trigger.to_uppercase()), true, place)
            })
        }
        name @ ("--include" | "--exclude") => {
            for (part, setting) in PARTS {
                if values.iter().any(|value| value == part || value == "all") {
                    settings.switch(setting, name == "--include", place)?;
                }
            }
            Ok(())
        }
        "--preset" => presets::apply(settings, &values[0]),
        name if presets::built_in().any(|[preset, ..]| preset == &name[2..]) => {
            presets::apply(settings, &name[2..])
        }
        _ => Ok(()),
    }
}
