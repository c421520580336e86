//! `metadata.json`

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
pub fn flag_of(it: &Definition) -> String {
    format!("--{}", it.name.to_lowercase().replace('_', "-"))
}

pub fn settings<'a>(settings: &Settings, which: impl Iterator<Item = &'a Definition>) -> Value {
    let describe = |it: &Definition| {
        let (key, value) = (format!("{PREFIX}{}", it.name), settings.json(it));
        let data_type = match it.kind {
            "bool" => "bool",
            "integer" | "count" => "int",
            "number" | "seconds" => "double",
            _ => "string",
        };
        let entry = json!({
            "name": it.name.to_lowercase(), "environ": key, "description": it.help, "count": -1, "max_count": 1,
            "cmdline": [flag_of(it)], "categories": [it.category], "data_type": data_type, "value": value,
            "initial": Settings::new(settings.tool).json(it), "updated": settings.is_set(it.name), "enabled": it.has_effect,
        });
        (key, entry)
    };
    which.map(describe).collect()
}

pub fn document(own: &Settings, keys: &Keys, run: &Run, written: &[Written]) -> Value {
    let mut settings = settings(own, DEFINITIONS.iter().filter(|it| own.belongs_in_file(it)));
    settings["command_line"] = json!(keys.command);
    let environment = std::env::vars_os().map(|(key, value)| {
        let (key, value) = (key.to_string_lossy(), value.to_string_lossy());
        json!({"key": key, "value": kymo_store::mask_variable(&key, &value)})
    });
    let output = ["json", "text", "protobuf", "rocpd"].map(|kind| {
        let files = written.iter().filter(|it| it.kind == kind);
        (
            kind,
            Value::from_iter(
                files.map(|it| json!({"key": it.key, "value": [it.path.to_string_lossy()]})),
            ),
        )
    });
    let info = info(keys, run);
    let mut document = masked(json!({
        "info": info, "settings": settings, "environment": Value::from_iter(environment),
        "output": Value::from_iter(output),
    }));
    // The names of binaries are never masked.
    document["info"]["memory_maps_files"] = info["memory_maps_files"].clone();
    document
}

fn info(keys: &Keys, run: &Run) -> Value {
    let cpus = read_to_string("/proc/cpuinfo").unwrap_or_default();
    let each = |name: &'static str| {
        let pairs = cpus.lines().filter_map(|it| it.split_once(':'));
        pairs
            .filter(move |it| it.0.trim() == name)
            .map(|it| it.1.trim())
    };
    let first = |name| each(name).next().unwrap_or_default();
    let sampled = run.stacks.locations.iter().map(|it| run.text(it.module));
    let binaries = sampled
        .chain(run.modules.iter().map(|it| &*it.path))
        .filter(|it| it.starts_with('/'));
    let [major, minor, patch] = VERSION;
    let mut info = json!({
        "CPU_MODEL": first("model name"), "CPU_VENDOR": first("vendor_id"),
        "CPU_FREQUENCY": first("cpu MHz").parse::<f64>().unwrap_or(0.0).round() as u64,
        "CPU_FEATURES": Vec::from_iter(first("flags").split_whitespace()),
        "HW_CONCURRENCY": each("processor").count(),
        "HW_PHYSICAL_CPU": BTreeSet::from_iter(each("physical id").zip(each("core id"))).len(),
        "LAUNCH_DATE": keys.started.format("%D").to_string(), "LAUNCH_TIME": keys.started.format("%H:%M").to_string(),
        "ROCPROFSYS_VERSION": format!("{major}.{minor}.{patch}"), "ROCPROFSYS_VERSION_MAJOR": major,
        "ROCPROFSYS_VERSION_MINOR": minor, "ROCPROFSYS_VERSION_PATCH": patch,
        "KYMO_VERSION": env!("CARGO_PKG_VERSION"), "PWD": std::env::current_dir().unwrap_or_default().to_string_lossy(),
        "memory_maps_files": BTreeSet::from_iter(binaries), "memory_maps": [],
    });
    for name in ["HOME", "SHELL", "USER"] {
        info[name] = json!(variable(name).unwrap_or_default());
    }
    for level in 1..=3 {
        info[format!("HW_L{level}_CACHE_SIZE")] = json!(cache_bytes(level).unwrap_or(0));
    }
    info
}

/// Of the first CPU's cache for data.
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
pub struct Written {
    pub kind: &'static str,
    pub key: String,
    pub path: PathBuf,
}
