//! Builds rocprofiler-systems' `metadata.json`, which describes the machine, the settings, the
//! environment and the files that were written.

use std::collections::BTreeSet;
use std::fs::read_to_string;
use std::path::PathBuf;

use kymo_store::Run;
use serde_json::{Value, json};

use super::settings::{DEFINITIONS, Definition, PREFIX, Settings};
use crate::files::masked;
use crate::keys::Keys;
use crate::tool::variable;

/// The version of AMD's tool whose files these are.
const VERSION: [u32; 3] = [1, 2, 0];

/// The flag of `rocprof-sys-run` that has a setting's name.
pub fn flag_of(definition: &Definition) -> String {
    format!("--{}", definition.name.to_lowercase().replace('_', "-"))
}

/// The settings `which`, each with its definition and its value.
pub fn settings<'a>(settings: &Settings, which: impl Iterator<Item = &'a Definition>) -> Value {
    let describe = |definition: &Definition| {
        let (key, value) = (
            format!("{PREFIX}{}", definition.name),
            settings.json(definition),
        );
        let data_type = match definition.kind {
            "bool" => "bool",
            "integer" | "count" => "int",
            "number" | "seconds" => "double",
            _ => "string",
        };
        let entry = json!({
            "name": definition.name.to_lowercase(),
            "environ": key,
            "description": definition.help,
            "count": -1,
            "max_count": 1,
            "cmdline": [flag_of(definition)],
            "categories": [definition.category],
            "data_type": data_type,
            "value": value,
            "initial": Settings::new(settings.tool).json(definition),
            "updated": settings.is_set(definition.name),
            "enabled": definition.has_effect,
        });
        (key, entry)
    };
    which.map(describe).collect()
}

/// The whole of the file, with secrets masked.
pub fn document(own: &Settings, keys: &Keys, run: &Run, written: &[WrittenFile]) -> Value {
    let mut settings = settings(
        own,
        DEFINITIONS
            .iter()
            .filter(|definition| own.belongs_in_file(definition)),
    );
    settings["command_line"] = json!(keys.command);
    let environment = std::env::vars_os().map(|(key, value)| {
        let (key, value) = (key.to_string_lossy(), value.to_string_lossy());
        json!({"key": key, "value": kymo_store::mask_variable(&key, &value)})
    });
    let output = ["json", "text", "protobuf", "rocpd"].map(|kind| {
        let files = written.iter().filter(|file| file.kind == kind);
        (
            kind,
            Value::from_iter(
                files.map(|file| json!({"key": file.key, "value": [file.path.to_string_lossy()]})),
            ),
        )
    });
    let info = info(keys, run);
    let mut document = masked(json!({
        "info": info,
        "settings": settings,
        "environment": Value::from_iter(environment),
        "output": Value::from_iter(output),
    }));
    // The names of binaries are never masked.
    document["info"]["memory_maps_files"] = info["memory_maps_files"].clone();
    document
}

/// The description of the machine and the process.
fn info(keys: &Keys, run: &Run) -> Value {
    let cpus = read_to_string("/proc/cpuinfo").unwrap_or_default();
    let each = |name: &'static str| {
        let pairs = cpus.lines().filter_map(|line| line.split_once(':'));
        pairs
            .filter(move |(key, _)| key.trim() == name)
            .map(|(_, value)| value.trim())
    };
    let first = |name| each(name).next().unwrap_or_default();
    let sampled = run
        .stacks
        .locations
        .iter()
        .map(|location| run.text(location.module));
    let binaries = sampled
        .chain(run.modules.iter().map(|module| &*module.path))
        .filter(|path| path.starts_with('/'));
    let [major, minor, patch] = VERSION;
    let mut info = json!({
        "CPU_MODEL": first("model name"),
        "CPU_VENDOR": first("vendor_id"),
        "CPU_FREQUENCY": first("cpu MHz").parse::<f64>().unwrap_or(0.0).round() as u64,
        "CPU_FEATURES": Vec::from_iter(first("flags").split_whitespace()),
        "HW_CONCURRENCY": each("processor").count(),
        "HW_PHYSICAL_CPU": BTreeSet::from_iter(each("physical id").zip(each("core id"))).len(),
        "LAUNCH_DATE": keys.started.format("%D").to_string(),
        "LAUNCH_TIME": keys.started.format("%H:%M").to_string(),
        "ROCPROFSYS_VERSION": format!("{major}.{minor}.{patch}"),
        "ROCPROFSYS_VERSION_MAJOR": major,
        "ROCPROFSYS_VERSION_MINOR": minor,
        "ROCPROFSYS_VERSION_PATCH": patch,
        "KYMO_VERSION": env!("CARGO_PKG_VERSION"),
        "PWD": std::env::current_dir().unwrap_or_default().to_string_lossy(),
        "memory_maps_files": BTreeSet::from_iter(binaries),
        "memory_maps": [],
    });
    for name in ["HOME", "SHELL", "USER"] {
        info[name] = json!(variable(name).unwrap_or_default());
    }
    for level in 1..=3 {
        info[format!("HW_L{level}_CACHE_SIZE")] = json!(cache_bytes(level).unwrap_or(0));
    }
    info
}

/// The size of the first CPU's data cache at this level.
fn cache_bytes(level: u32) -> Option<u64> {
    let caches = std::fs::read_dir("/sys/devices/system/cpu/cpu0/cache").ok()?;
    caches.flatten().find_map(|cache| {
        let read = |name| {
            Some(
                read_to_string(cache.path().join(name))
                    .ok()?
                    .trim()
                    .to_owned(),
            )
        };
        (read("level")? == level.to_string() && read("type")? != "Instruction").then_some(())?;
        Some(read("size")?.strip_suffix('K')?.parse::<u64>().ok()? << 10)
    })
}

/// A file, as `metadata.json` lists it.
pub struct WrittenFile {
    pub kind: &'static str,
    pub key: String,
    pub path: PathBuf,
}
