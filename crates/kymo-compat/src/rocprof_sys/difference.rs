//! Compares a profile with an earlier one, for rocprofiler-systems' `DIFF_OUTPUT`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::settings::Settings;
use crate::keys::Keys;
use crate::words::{aligned, text_of};

/// Where the earlier profiles are.
pub struct EarlierProfiles {
    folder: PathBuf,
    /// What their names begin with.
    prefix: String,
    /// This process's rank, which chooses among the profiles of several.
    rank: Option<u32>,
}

/// One call path of a profile.
struct Row<'a> {
    /// The labels from the root to it.
    path: Vec<&'a str>,
    calls: i64,
    /// The total, in the metric's unit.
    sum: f64,
}

/// The rows in the flat part of one metric's profile.
fn rows(metric: &Value) -> Vec<Row<'_>> {
    let ranks = metric["ranks"].as_array().into_iter().flatten();
    let mut path = Vec::new();
    let rows = ranks
        .flat_map(|rank| rank["graph"].as_array())
        .flatten()
        .map(|row| {
            path.truncate(row["depth"].as_u64().unwrap_or(0) as usize);
            path.push(row["prefix"].as_str().unwrap_or_default());
            let (calls, sum) = (
                row["entry"]["laps"].as_i64(),
                row["entry"]["repr_data"].as_f64(),
            );
            Row {
                path: path.clone(),
                calls: calls.unwrap_or(0),
                sum: sum.unwrap_or(0.0),
            }
        });
    rows.collect()
}

impl EarlierProfiles {
    pub fn find(settings: &Settings, keys: &Keys) -> Result<Option<Self>> {
        if !settings.is_on("DIFF_OUTPUT") {
            return Ok(None);
        }
        let expanded = |name| settings.blame(name, keys.input_path(settings.text(name)));
        let (folder, prefix) = (expanded("INPUT_PATH")?, expanded("INPUT_PREFIX")?);
        let (below, prefix) = prefix.rsplit_once('/').unwrap_or(("", &prefix));
        let folder = PathBuf::from(folder).join(below);
        let place = settings.place("DIFF_OUTPUT");
        ensure!(
            folder.is_dir(),
            "{place}: set ROCPROFSYS_INPUT_PATH to the earlier folder, not to {folder:?}"
        );
        Ok(Some(Self {
            folder,
            prefix: prefix.into(),
            rank: keys.job.map(|job| job.rank),
        }))
    }

    /// The newest earlier profile of this name, whatever process wrote it.
    fn file(&self, name: &str) -> Result<PathBuf> {
        let (start, own) = (
            [&self.prefix, name].concat(),
            self.rank.map(|rank| rank.to_string()),
        );
        let fits = |entry: &std::fs::DirEntry| {
            let whole = entry.file_name().into_string().ok()?;
            let suffix = whole.strip_prefix(&start)?.strip_suffix(".json")?;
            let number = suffix
                .strip_prefix('-')
                .filter(|digits| digits.parse::<u32>().is_ok());
            Some(
                suffix.is_empty()
                    || number.is_some_and(|number| own.as_ref().is_none_or(|own| own == number)),
            )
        };
        let all = self
            .folder
            .read_dir()?
            .flatten()
            .filter(|entry| fits(entry) == Some(true));
        let newest = all.max_by_key(|entry| {
            entry
                .metadata()
                .and_then(|metadata| metadata.modified())
                .ok()
        });
        Ok(newest
            .with_context(|| format!("{:?} has no {start}.json", self.folder))?
            .path())
    }

    /// The difference of the profile `own` from the earlier one, as JSON and as a table. It has
    /// each row that both have.
    pub fn difference(&self, name: &str, metric: &str, own: &[u8]) -> Result<[String; 2]> {
        let path = self.file(name)?;
        let [earlier, own] = [&std::fs::read(&path)?, own].map(flat_part);
        let (earlier, own) = (
            earlier.with_context(|| format!("{path:?} is no profile"))?,
            own.context("it has no rows")?,
        );
        let (earlier, own) = (&earlier[metric], &own[metric]);
        let unit = |value: &Value| value["unit_value"].as_f64().unwrap_or(1.0);
        let (scale, before) = (unit(earlier) / unit(own), rows(earlier));
        let before = BTreeMap::from_iter(before.iter().map(|row| (&row.path, row)));

        let mut graph = Vec::new();
        let mut table = vec![["LABEL", "COUNT", "SUM"].map(String::from).to_vec()];
        for now in rows(own) {
            let Some(then) = before.get(&now.path) else {
                continue;
            };
            let (calls, sum) = (
                now.calls.saturating_sub(then.calls),
                now.sum - then.sum * scale,
            );
            let (depth, label) = (now.path.len() - 1, now.path[now.path.len() - 1]);
            graph.push(json!({
                "prefix": label,
                "depth": depth,
                "entry": {"laps": calls, "repr_data": sum},
            }));
            table.push(vec![
                label.replace(char::is_control, " "),
                format!("{calls:+}"),
                format!("{sum:+.6}"),
            ]);
        }
        let profile =
            json!({"unit_repr": own["unit_repr"], "ranks": [{"rank": 0, "graph": graph}]});
        let document = json!({"timemory": {metric: profile}});
        Ok([format!("{document}\n"), text_of(aligned(&table, " | "))])
    }
}

/// The flat part of each metric in a profile's JSON. The nested part is passed over, as it may be
/// too deep to read.
fn flat_part(bytes: &[u8]) -> Option<Value> {
    type Object<'a> = BTreeMap<String, &'a serde_json::value::RawValue>;
    let document: BTreeMap<String, BTreeMap<String, Object>> =
        serde_json::from_slice(bytes).ok()?;
    let read = |metric: &Object| {
        let fields = ["ranks", "unit_value", "unit_repr"].into_iter();
        Value::from_iter(fields.filter_map(|key| {
            Some((
                key,
                serde_json::from_str::<Value>(metric.get(key)?.get()).ok()?,
            ))
        }))
    };
    Some(
        document
            .get("timemory")?
            .iter()
            .map(|(name, metric)| (name.clone(), read(metric)))
            .collect(),
    )
}
