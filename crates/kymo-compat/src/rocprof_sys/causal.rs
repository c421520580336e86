//! The drop-in for `rocprof-sys-causal`, which runs a program again and again under `kymo causal`.
//! That pretends to speed up parts of the program, to predict what each would gain.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, ensure};
use kymo_export::{ExportFilter, Format};
use kymo_store::{Run, file_name};

use super::folder::Folder;
use super::settings::{Definition, Settings};
use super::{config, launcher, periods, value_kinds};
use crate::flags::{self, CommandLine, GivenFlag};
use crate::keys::Keys;
use crate::tool::Tool;
use crate::{files, native};

const ALL_SPEEDUPS: &str = "5-100";
/// The word that stands for the program in `CAUSAL_BINARY_SCOPE`.
const MAIN: &str = "%MAIN%";
const INTERNAL_FUNCTIONS: &str = "^_|^[^(]*::_M";

pub fn main(tool: &Tool) -> Result<kymo_record::Exit> {
    let table = flags::table(include_str!("../../tables/causal.txt"));
    let Some(line) = tool.read(table, "-- COMMAND...")? else {
        return Ok(kymo_record::Exit::SUCCESS);
    };
    let (command, pass) = (line.command()?, tool.pass.unwrap_or(0));
    let repeats = line.number("--iterations").unwrap_or(1) as usize;
    ensure!(repeats > 0, "--iterations: write 1 or more");
    let (mut settings, variants) = settings_of(tool, &line, pass)?;
    let launched = launcher::program_after_launcher(&line)?;
    let mut keys = Keys::of(&command[launched.unwrap_or(0)..]);
    if launched.is_some() {
        settings.imply("CAUSAL_BINARY_SCOPE", program_pattern(&keys))?;
    }
    if !line.is_on("--no-defaults") {
        settings.imply("TIME_OUTPUT", false)?;
        settings.imply("USE_PID", false)?;
    }
    settings.switch("USE_CAUSAL", true, tool.name)?;
    if pass > 0 {
        settings.switch("CAUSAL_FILE_RESET", false, "a later run")?;
    }
    settings.complete(&mut keys)?;
    if line.has("--generate-configs") {
        let folder = Path::new(
            line.value("--generate-configs")
                .unwrap_or("rocprof-sys-causal-config"),
        );
        let chosen = settings
            .chosen()
            .map(|(name, _)| name)
            .chain(["TIME_OUTPUT", "USE_PID"]);
        let chosen = Vec::from_iter(
            std::collections::BTreeSet::from_iter(chosen)
                .into_iter()
                .map(Definition::of),
        );
        files::write(
            &folder.join(format!("causal-{pass}.cfg")),
            config::written(&settings, &chosen, "txt", false),
        )?;
    }
    tool.go_on(
        run_once(&settings, &keys, command)?,
        variants.saturating_mul(repeats),
    )
}

/// The settings of one pass, and the number of *variants*. A flag can list several values, and each
/// variant takes one from each such list.
fn settings_of<'a>(
    tool: &'a Tool<'a>,
    line: &CommandLine,
    pass: usize,
) -> Result<(Settings<'a>, usize)> {
    let is_varied = |flag: &flags::Flag| flag.is_list() && flag.effect.starts_with("CAUSAL");
    let (mut settings, mut variants) = (Settings::new(tool), 1usize);
    line.given
        .iter()
        .filter(|given| !is_varied(&given.flag))
        .try_for_each(|given| settings.take_flag(given))?;
    for flag in line.flags.iter().filter(|flag| is_varied(flag)) {
        let uses = line.uses(flag.name());
        let words = Vec::from_iter(uses.flat_map(|given| {
            given.values.iter().map(|word| GivenFlag {
                values: vec![word.clone()],
                ..given.clone()
            })
        }));
        // A wrong word of a later variant stops the first too.
        words
            .iter()
            .try_for_each(|given| Settings::new(tool).take_flag(given))?;
        if !words.is_empty() {
            settings.take_flag(&words[pass / variants % words.len()])?;
            variants = variants.saturating_mul(words.len());
        }
    }
    Ok((settings, variants))
}

fn program_pattern(keys: &Keys) -> String {
    let program = Path::new(&keys.command[0]);
    let program = program.canonicalize().unwrap_or(program.into());
    format!("^{}$", regex::escape(file_name(&program.to_string_lossy())))
}

/// The flags of `kymo causal` for these settings.
fn flags_of(settings: &Settings, keys: &Keys) -> Vec<String> {
    let speedups = Some(settings.text("CAUSAL_FIXED_SPEEDUP")).filter(|list| !list.is_empty());
    let mut flags = vec![
        format!("--mode={}", settings.text("CAUSAL_MODE")),
        format!("--backend={}", settings.text("CAUSAL_BACKEND")),
        format!("--speedups={}", speedups.unwrap_or(ALL_SPEEDUPS)),
    ];
    let is_whole = settings.is_on("CAUSAL_END_TO_END");
    flags.extend(is_whole.then(|| "--end-to-end".into()));
    for (name, flag) in [
        ("CAUSAL_DELAY", "--delay"),
        ("CAUSAL_DURATION", "--duration"),
    ] {
        match settings.number(name) {
            0.0 => {}
            _ if is_whole => {
                settings.notice(name, "this has no effect, as each run is one experiment")
            }
            seconds => flags.push(format!("{flag}={}", periods::polled(seconds))),
        }
    }
    let seed = settings
        .text("CAUSAL_RANDOM_SEED")
        .parse::<i64>()
        .ok()
        .filter(|seed| *seed != 0);
    flags.extend(seed.map(|seed| format!("--seed={}", seed.cast_unsigned())));
    let own = program_pattern(keys);
    for kind in ["binary", "source", "function"] {
        for rule in ["scope", "exclude"] {
            let name = format!("CAUSAL_{kind}_{rule}").to_uppercase();
            let patterns = Vec::from_iter(value_kinds::patterns(settings.text(&name)));
            // Kymo's default is the executable of each process, which a wrapper script does not
            // hide.
            if patterns != [MAIN] || rule == "exclude" {
                flags.extend(patterns.iter().map(|pattern| {
                    format!(
                        "--{kind}-{rule}={}",
                        if *pattern == MAIN { &own } else { *pattern }
                    )
                }));
            }
        }
    }
    if settings.is_on("CAUSAL_FUNCTION_EXCLUDE_DEFAULTS") {
        flags.push(format!("--function-exclude={INTERNAL_FUNCTIONS}"));
    }
    flags
}

/// Adds one run's experiments to the results. Returns the exit status.
pub fn run_once(
    settings: &Settings,
    keys: &Keys,
    command: &[OsString],
) -> Result<kymo_record::Exit> {
    let (tool, folder) = (settings.tool, Folder::new(settings, keys)?.below("causal"));
    let mut name = settings.blame("CAUSAL_FILE", keys.path(settings.text("CAUSAL_FILE")))?;
    if let Some(job) = keys
        .job
        .filter(|job| job.size != Some(1) && !settings.is_on("USE_PID"))
    {
        // Ranks cannot take turns at one file.
        name += &format!("-{}", job.rank);
    }
    let [path, json, coz] = ["kymo", "json", "coz"].map(|extension| folder.file(&name, extension));
    let is_reset = settings.is_on("CAUSAL_FILE_RESET");
    ensure!(
        is_reset || !json.exists() || kymo_store::is_run(&path),
        "Kymo can add only to its own results, and {json:?} has no run beside it. Move it away, \
         or drop it with --reset"
    );
    let mut flags = flags_of(settings, keys);
    flags.extend([
        format!("--output={}", path.display()),
        if is_reset { "--force" } else { "--append" }.into(),
    ]);
    if settings.verbosity() >= 1 {
        tool.say_translation("causal", &flags);
    }
    let status = tool.in_folder_of(&path, || native::causal(&flags, command))?;
    let run = Run::open(&[&path])?;
    for (format, path) in [(Format::Causal, json), (Format::Coz, coz)] {
        files::export(&run, &ExportFilter::default(), format, &path)?;
        if settings.verbosity() >= 0 {
            tool.say_written(&path);
        }
    }
    Ok(status)
}
