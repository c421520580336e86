//! The drop-in for `rocprof-sys-instrument`, which traces chosen functions of a program. It can run
//! the program, attach to it, or write a rewritten copy that keeps the choice and some settings.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use kymo_patch::Selection;
use kymo_record::Origin;
use kymo_report::terminal;

use super::recording::Recording;
use super::settings::{self, PREFIX, Precedence, Settings};
use super::{config, function_lists};
use crate::flags::{self, CommandLine};
use crate::keys::Keys;
use crate::tool::{Tool, variable};
use crate::{files, native};

/// The key that stands for `--label args` among the stored settings. No variable has such a name.
const KEEPS_PARAMETERS: &str = "label=args";
/// AMD's tool leaves out functions with fewer instructions than this, or fewer bytes than the next
/// constant.
const DEFAULT_INSTRUCTIONS: u64 = 1024;
const DEFAULT_BYTES: u64 = 4096;
/// The functions that no flag selects: start-up code, and the insides of the C and C++ libraries.
const NEVER: [&str; 4] = [
    r"^(_init|_fini|_start|frame_dummy|(de)?register_tm_clones|__do_global_dtors_aux)$",
    r"^(_IO_|___|__libc_|__cxa_|__pthread_|__hip_|Kokkos::Profiling::|(non-)?virtual thunk|transaction clone)",
    r"^([^(<]* )?(std::_|__gnu_cxx::)",
    r"^[^(]*(rocprofsys|::_M_|::_S_)",
];
/// The libraries that are the system's or a vendor's, by their folders and by their names.
const SYSTEM_FOLDERS: [&str; 4] = ["/lib", "/usr/lib", "/opt/rocm", "/usr/local/cuda"];
const SYSTEM_LIBRARIES: [&str; 12] = [
    "libc.",
    "libm.",
    "libstdc++",
    "libgcc_s",
    "libgomp",
    "libomp",
    "libtbb",
    "libunwind",
    "libhsa-",
    "libamdhip",
    "librocprof",
    "libroctx",
];

pub fn main(tool: &Tool) -> Result<kymo_record::Exit> {
    let table = flags::table(include_str!("../../tables/instrument.txt"));
    let Some(line) = tool.read(table, "-- COMMAND...")? else {
        return Ok(kymo_record::Exit::SUCCESS);
    };
    let pid = line.number("--pid").map(u32::try_from).transpose()?;
    let command = match (pid, line.value("--command")) {
        (Some(pid), _) => super::target::command_of(pid),
        (_, Some(text)) if !text.trim().is_empty() => {
            text.split_whitespace().map(Into::into).collect()
        }
        _ => line.command()?.to_vec(),
    };
    ensure!(
        pid.is_none() || !line.has("--output"),
        "--pid cannot be used with --output. Keep one"
    );
    let target = find_library(&command[0]);
    let origin = pid.map_or(Origin::Program(&target), Origin::Process);
    let binaries = kymo_record::binaries_of(origin)?;
    let output = line
        .has("--output")
        .then(|| output_path(&line, &command[0], &binaries[0]))
        .transpose()?;

    let cannot_run = pid.is_none() && output.is_none() && is_library(&binaries[0]);
    if cannot_run {
        tool.notice(
            "a library cannot be run, so its functions are only listed. Rewrite it with -o",
        );
    }
    let simulates = cannot_run || line.is_on("--simulate");

    let mut keys = Keys::of(&command);
    keys.pid = pid.unwrap_or(keys.pid);
    if let Some(output) = &output {
        keys.command[0] = output.to_string_lossy().into();
    }
    let mut settings = Settings::of_flags(tool, &line)?;
    for word in line.values("--env") {
        let (name, value) = word
            .split_once('=')
            .with_context(|| format!("--env: write NAME=VALUE, not {word:?}"))?;
        take_variable(&mut settings, name, value, "--env")?;
    }
    let stored = to_store(&settings, &keys, &line)?;
    let mut recording = Recording::new(settings, keys)?;
    recording.keeps_parameters = stored.contains_key(KEEPS_PARAMETERS);
    let has_libraries = output.is_none() && !line.is_on("--exe-only");
    let libraries = if has_libraries { &binaries[1..] } else { &[] };
    // The settings of the moment are not those that a copy will run with.
    let mode = if output.is_some() {
        "trace"
    } else {
        recording.settings.text("MODE")
    };
    recording.selection =
        selection_flags(tool, &line, line.value("--mode").unwrap_or(mode), libraries)?;

    let selection = native::options(&recording.selection)?
        .selection
        .context("the flags select nothing")?;
    let origin = if output.is_some() {
        Origin::File(&binaries[0])
    } else {
        origin
    };
    let listing = kymo_record::simulate(origin, &selection)?;
    function_lists::write(&recording, &line, &listing, &selection)?;
    if let Some(complaint) = listing.complaints.first().filter(|_| line.is_on("--error")) {
        bail!("{complaint}");
    } else if output.is_some() || simulates {
        // A recording has them as gaps.
        listing
            .complaints
            .iter()
            .for_each(|complaint| tool.warn(complaint));
    }
    match (output, pid) {
        _ if simulates => Ok(kymo_record::Exit::SUCCESS),
        (Some(output), _) => {
            rewrite(
                &binaries[0],
                &Selection {
                    stored_settings: stored,
                    ..selection
                },
                &output,
            )?;
            tool.say_written(&output);
            Ok(kymo_record::Exit::SUCCESS)
        }
        (_, Some(_)) => recording
            .attach(|| terminal::say("Ctrl-C ends the recording"))
            .map(|()| kymo_record::Exit::SUCCESS),
        _ => recording.launch(&command),
    }
}

fn take_variable(settings: &mut Settings, name: &str, value: &str, place: &str) -> Result<()> {
    if settings::is_key(name) || name.starts_with(PREFIX) && place == "--env" {
        settings.set_key(name, value, Precedence::Stored, place)
    } else {
        settings.export(name, value)
    }
}

/// The settings that a rewritten copy keeps: `--mode`, `--env`, and what the files of `--config`
/// say now.
fn to_store(
    settings: &Settings,
    keys: &Keys,
    line: &CommandLine,
) -> Result<BTreeMap<String, String>> {
    let mut settings = settings.clone();
    if settings.is_set("CONFIG_FILE") {
        config::read_all(&mut settings, keys)?;
    }
    let is_kept = |name: &str| name == "MODE" || settings.source(name) < Some(Precedence::Flag);
    let chosen = settings.chosen().filter(|(name, _)| is_kept(name));
    let mut all =
        BTreeMap::from_iter(chosen.map(|(name, value)| (format!("{PREFIX}{name}"), value.into())));
    all.extend(settings.exported.clone());
    if line.values("--label").contains(&"args") {
        all.insert(KEEPS_PARAMETERS.into(), String::new());
    }
    Ok(all)
}

/// Takes in what a rewritten `program` keeps. Returns whether its regions are named with their
/// parameters.
pub fn take_stored(settings: &mut Settings, program: &OsStr) -> Result<bool> {
    let mut stored = kymo_record::carried_selection(program)
        .unwrap_or_default()
        .stored_settings;
    let keeps_parameters = stored.remove(KEEPS_PARAMETERS).is_some();
    for (name, value) in stored {
        take_variable(settings, &name, &value, &program.to_string_lossy())?;
    }
    Ok(keeps_parameters)
}

fn is_library(path: &Path) -> bool {
    kymo_store::file_name(&path.to_string_lossy())
        .split('.')
        .skip(1)
        .any(|piece| piece == "so")
}

/// The path of a library that is named as the loader would look for it. Any other name stays as it
/// is.
fn find_library(name: &OsString) -> OsString {
    let is_sought = is_library(name.as_ref()) && !Path::new(name).exists();
    let folders = std::env::var_os("LD_LIBRARY_PATH").filter(|_| is_sought);
    let mut paths = folders
        .iter()
        .flat_map(std::env::split_paths)
        .map(|folder| folder.join(name));
    paths
        .find(|path| path.is_file())
        .map_or(name.clone(), Into::into)
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let [a, b] = [a, b].map(|path| {
        path.metadata()
            .ok()
            .map(|metadata| (metadata.dev(), metadata.ino()))
    });
    a.is_some() && a == b
}

fn output_path(line: &CommandLine, program: &OsString, input: &Path) -> Result<PathBuf> {
    let name = PathBuf::from(Path::new(program).file_name().unwrap_or(program));
    let path = match line.value("--output") {
        Some(path) => path.into(),
        None if name.symlink_metadata().is_err() => name,
        None if is_library(&name) => Path::new("instrumented").join(name),
        None => name.with_added_extension("inst"),
    };
    ensure!(
        !is_same_file(&path, input),
        "{path:?} is the input, which is never changed. Choose another name with -o"
    );
    Ok(path)
}

fn rewrite(input: &Path, selection: &Selection, output: &Path) -> Result<()> {
    let instrumented = kymo_record::instrument_allowing_none(input, selection)?;
    // The copy does not get the set-id bits.
    let mode = input.metadata()?.mode() & 0o777 | 0o200;
    files::replace(output, mode, |staged| {
        Ok(instrumented.write(&std::fs::File::create(staged)?)?)
    })
}

/// Kymo's flags for the smallest functions that are traced, with their values. A minimum in
/// instructions that is given alone turns that in bytes off, and the reverse.
fn floors(line: &CommandLine) -> Result<[(&'static str, u64); 4]> {
    let usual = match variable("ROCPROFSYS_DEFAULT_MIN_INSTRUCTIONS") {
        Some(text) => text.trim().parse().ok().with_context(|| {
            format!("ROCPROFSYS_DEFAULT_MIN_INSTRUCTIONS: write a whole number, not {text:?}")
        })?,
        None => DEFAULT_INSTRUCTIONS,
    };
    let pair = |names: [&str; 2], otherwise: [u64; 2]| match names.map(|name| line.number(name)) {
        [None, None] => otherwise,
        given => given.map(|number| number.unwrap_or(0)),
    };
    let plain = pair(
        ["--min-instructions", "--min-address-range"],
        [usual, DEFAULT_BYTES],
    );
    let looping = pair(
        ["--min-instructions-loop", "--min-address-range-loop"],
        plain,
    );
    Ok([
        ("min-instructions", plain[0]),
        ("min-size", plain[1]),
        ("min-loop-instructions", looping[0]),
        ("min-loop-size", looping[1]),
    ])
}

fn is_systems(library: &Path) -> bool {
    let path = library.to_string_lossy();
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
        || SYSTEM_LIBRARIES
            .iter()
            .any(|start| kymo_store::file_name(&path).starts_with(start))
}

/// The flags of `kymo run` that choose the functions.
fn selection_flags(
    tool: &Tool,
    line: &CommandLine,
    mode: &str,
    libraries: &[PathBuf],
) -> Result<Vec<String>> {
    let coverage = match line.value("--coverage") {
        Some("none") => None,
        Some("basic_block") => Some("--coverage=block"),
        _ => (line.has("--coverage") || mode == "coverage").then_some("--coverage=function"),
    };
    let mut flags = Vec::from_iter(coverage.map(String::from));
    match (mode, coverage) {
        ("trace" | "causal", _) => flags.push("--functions".into()),
        (_, None) => return Ok(vec!["--function-exclude=.".into()]),
        _ => {}
    }
    for name in ["function", "module"]
        .iter()
        .flat_map(|kind| ["include", "exclude", "restrict"].map(|rule| format!("--{kind}-{rule}")))
    {
        if name == "--function-restrict" && line.has(&name) && line.has("--module-restrict") {
            tool.notice("--function-restrict has no effect beside --module-restrict");
        } else {
            flags.extend(
                line.values(&name)
                    .iter()
                    .map(|pattern| format!("{name}={pattern}")),
            );
        }
    }
    flags.extend(
        line.values("--caller-include")
            .iter()
            .map(|pattern| format!("--caller-include={pattern}")),
    );
    flags.extend(floors(line)?.map(|(name, min)| format!("--{name}={min}")));
    flags.extend(line.is_on("--instrument-loops").then(|| "--loops".into()));
    let labels = line
        .values("--label")
        .into_iter()
        .filter(|label| *label != "args");
    flags.extend(labels.map(|label| format!("--label={label}")));
    let own = libraries.iter().filter(|library| !is_systems(library));
    flags.extend(own.map(|library| {
        format!(
            "--libraries=^{}$",
            regex::escape(&library.to_string_lossy())
        )
    }));
    flags.extend(NEVER.map(|pattern| format!("--function-exclude={pattern}")));
    Ok(flags)
}
