//! *Presets*, which are named sets of rocprofiler-systems' settings. Some are built in, and others
//! are JSON files with keys of their own.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::settings::{Definition, PREFIX, Precedence, Settings};
use crate::files::{Text, words_of};
use crate::tool::variable;
use crate::words::{self, aligned, boolean, nearest, one_of, text_of};

const FOLDER: &str = "share/rocprofiler-systems/presets";
/// Kymo's own section, for the settings that AMD's have no key for.
const OTHERS: &str = "settings";
/// The keys that only hold others, so that their own switch says nothing more.
const GROUPS: [&str; 2] = ["domains.parallel", "hardware_counters"];

/// The name of each built-in preset, what it is for, and its settings.
pub fn built_in() -> impl Iterator<Item = [&'static str; 3]> {
    words::rows(include_str!("../../tables/presets.txt"))
}

/// Each key of a preset's JSON, with its setting. A key that ends in a dot has a switch below it
/// for each item of a list.
fn keys() -> impl Iterator<Item = [&'static str; 2]> {
    words::rows(include_str!("../../tables/preset_keys.txt"))
}

/// The preset files by name. Of several with one name, that in the later folder wins.
fn installed() -> BTreeMap<String, PathBuf> {
    let prefix = std::env::current_exe()
        .ok()
        .and_then(|path| Some(path.parent()?.parent()?.join(FOLDER)));
    let rocm = variable("ROCM_PATH").map(|root| PathBuf::from(root).join(FOLDER));
    let folders = [
        rocm,
        prefix,
        variable("ROCPROFSYS_PRESET_DIR").map(PathBuf::from),
    ];
    let files = folders
        .iter()
        .flatten()
        .flat_map(|folder| folder.read_dir())
        .flatten()
        .flatten();
    let named = |entry: std::fs::DirEntry| {
        Some((
            entry
                .file_name()
                .to_str()?
                .to_lowercase()
                .strip_suffix(".json")?
                .into(),
            entry.path(),
        ))
    };
    files.filter_map(named).collect()
}

/// Applies the preset with this name or path.
pub fn apply(settings: &mut Settings, name: &str) -> Result<()> {
    let (plain, installed) = (name.trim().to_lowercase(), installed());
    if plain.ends_with(".json") || plain.contains('/') {
        return take(settings, &Text::read(name)?, Precedence::Preset);
    } else if let Some(path) = installed.get(&plain) {
        return take(
            settings,
            &Text::read(&path.to_string_lossy())?,
            Precedence::Preset,
        );
    }
    let Some([_, _, all]) = built_in().find(|[name, ..]| *name == plain) else {
        let known = built_in()
            .map(|[name, ..]| name)
            .chain(installed.keys().map(|key| &**key));
        bail!(
            "there is no preset {name:?}. The nearest is {}",
            nearest(name, known)
        );
    };
    let mut pairs = all.split(' ').filter_map(|pair| pair.split_once('='));
    pairs.try_for_each(|(key, value)| {
        settings.set(key, value, Precedence::Preset, &format!("preset {plain}"))
    })
}

/// The text of `--list-presets`.
pub fn listed() -> String {
    let mut all = BTreeMap::from_iter(
        built_in().map(|[name, purpose, _]| (name.to_owned(), purpose.to_owned())),
    );
    all.extend(
        installed()
            .into_iter()
            .map(|(name, path)| (name, path.to_string_lossy().into())),
    );
    text_of(aligned(
        &Vec::from_iter(all.into_iter().map(|(name, purpose)| vec![name, purpose])),
        "  ",
    ))
}

/// Adds each plain value in `value` to `all`, with the keys that lead to it.
fn leaves<'a>(value: &'a Value, path: Vec<&'a str>, all: &mut Vec<(Vec<&'a str>, &'a Value)>) {
    let Value::Object(children) = value else {
        return all.push((path, value));
    };
    let is_remark = |key: &str| ["metadata", "description", "$schema"].contains(&key);
    for (key, child) in children.iter().filter(|(key, _)| !is_remark(key)) {
        leaves(child, [&path[..], &[key]].concat(), all);
    }
}

/// Applies a preset's JSON file.
pub fn take(settings: &mut Settings, file: &Text, source: Precedence) -> Result<()> {
    let (document, mut all, mut lists) = (file.json()?, Vec::new(), BTreeMap::new());
    leaves(&document, Vec::new(), &mut all);
    file.limit_settings(all.len())?;
    ensure!(
        document.is_object(),
        "{}:1: write an object, as --export-config does",
        file.path
    );
    for (path, value) in all {
        let (place, text) = (file.place_of(&path), words_of(value).join(";"));
        let is_switch = path.last() == Some(&"enabled");
        let named = path
            .strip_suffix(&["enabled"])
            .or(path.strip_suffix(&["value"]));
        let key = named.unwrap_or(&path).join(".");
        let list = keys()
            .filter(|[prefix, _]| prefix.ends_with('.'))
            .find_map(|[prefix, name]| Some((name, key.strip_prefix(prefix)?)));
        let here = format!("{place}: {key}");
        if let Some((name, item)) = list {
            let Some(is_on) = boolean(&text) else {
                bail!("{here}: write true or false")
            };
            let (items, _) = lists.entry(name).or_insert((Vec::new(), here));
            items.extend(is_on.then(|| item.to_owned()));
        } else if let Some([_, name]) = keys().find(|[known, _]| *known == key) {
            let is_beside_value = is_switch && Definition::of(name).kind != "bool";
            if !is_beside_value {
                settings.set(name, &text, source, &here)?;
            } else if boolean(&text) != Some(true) {
                settings.tool.notice(format_args!(
                    "{here}: \"enabled\" has no effect. Remove the value"
                ));
            }
        } else if key == "sampling.timer" {
            let timer = one_of(&text, "cputime,realtime")
                .map_err(|error| anyhow::anyhow!("{here}: {error}"))?;
            settings.set(
                &format!("SAMPLING_{}", timer.to_uppercase()),
                "on",
                source,
                &here,
            )?;
        } else if let Some(key) = key
            .strip_prefix(OTHERS)
            .and_then(|rest| rest.strip_prefix('.'))
        {
            settings.set_key(&key.to_uppercase(), &text, source, &place)?;
        } else if !(GROUPS.contains(&&*key) && boolean(&text) == Some(true)) {
            let near = nearest(
                &key,
                keys().map(|[known, _]| known).chain(["sampling.timer"]),
            );
            settings.tool.notice(format_args!(
                "{here} has no effect. The nearest key is {near}"
            ));
        }
    }
    lists.into_iter().try_for_each(|(name, (items, place))| {
        let is_none = items.is_empty() && name == "AMD_SMI_METRICS";
        settings.set(
            name,
            &if is_none {
                "none".into()
            } else {
                items.join(",")
            },
            source,
            &place,
        )
    })
}

/// What the user has set, as a preset's JSON.
pub fn exported(settings: &Settings) -> String {
    let mut document = json!({"metadata": {"name": "exported"}});
    for (name, _) in settings.chosen() {
        let value = settings.json(Definition::of(name));
        let mut put = |key: &str, value: Value| {
            let last = if value.is_boolean() {
                "enabled"
            } else {
                "value"
            };
            key.split('.')
                .fold(&mut document, |parent, key| &mut parent[key])[last] = value;
        };
        match keys().find(|[_, setting]| *setting == name) {
            Some([key, _]) if key.ends_with('.') => {
                settings
                    .list(name)
                    .for_each(|item| put(&format!("{key}{item}"), json!(true)));
            }
            Some([key, _]) => put(key, value),
            None => put(&format!("{OTHERS}.{PREFIX}{name}"), value),
        }
    }
    format!("{document:#}\n")
}
