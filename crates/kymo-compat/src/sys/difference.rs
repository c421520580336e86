//! A profile's difference from an earlier one.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::settings::Settings;
use crate::keys::Keys;
use crate::words::{aligned, text_of};

/// Where the earlier profiles are.
pub struct Earlier {
    folder: PathBuf,
    /// What their names begin with.
    prefix: String,
    /// Chooses among those of several ranks.
    rank: Option<u32>,
}

struct Row<'a> {
    /// The labels from the root to it.
    path: Vec<&'a str>,
    calls: i64,
    /// In the metric's unit.
    sum: f64,
}

/// The flat part of a profile.
fn rows(metric: &Value) -> Vec<Row<'_>> {
    let ranks = metric["ranks"].as_array().into_iter().flatten();
    let mut path = Vec::new();
    let rows = ranks
        .flat_map(|it| it["graph"].as_array())
        .flatten()
        .map(|it| {
            path.truncate(it["depth"].as_u64().unwrap_or(0) as usize);
            path.push(it["prefix"].as_str().unwrap_or_default());
            let (calls, sum) = (
                it["entry"]["laps"].as_i64(),
                it["entry"]["repr_data"].as_f64(),
            );
            Row {
                path: path.clone(),
                calls: calls.unwrap_or(0),
                sum: sum.unwrap_or(0.0),
            }
        });
    rows.collect()
}

impl Earlier {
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
            rank: keys.job.map(|it| it.rank),
        }))
    }

    /// The newest, whatever process wrote it.
    fn file(&self, name: &str) -> Result<PathBuf> {
        let (start, own) = (
            [&self.prefix, name].concat(),
            self.rank.map(|it| it.to_string()),
        );
        let fits = |it: &std::fs::DirEntry| {
            let whole = it.file_name().into_string().ok()?;
            let suffix = whole.strip_prefix(&start)?.strip_suffix(".json")?;
            let number = suffix
                .strip_prefix('-')
                .filter(|it| it.parse::<u32>().is_ok());
            Some(
                suffix.is_empty()
                    || number.is_some_and(|it| own.as_ref().is_none_or(|own| own == it)),
            )
        };
        let all = self
            .folder
            .read_dir()?
            .flatten()
            .filter(|it| fits(it) == Some(true));
        let newest = all.max_by_key(|it| it.metadata().and_then(|it| it.modified()).ok());
        Ok(newest
            .with_context(|| format!("{:?} has no {start}.json", self.folder))?
            .path())
    }

    /// As JSON and as a table, for each row of `own` that the earlier file has too.
    pub fn difference(&self, name: &str, metric: &str, own: &[u8]) -> Result<[String; 2]> {
        let path = self.file(name)?;
        let [earlier, own] = [&std::fs::read(&path)?, own].map(flat_part);
        let (earlier, own) = (
            earlier.with_context(|| format!("{path:?} is no profile"))?,
            own.context("it has no rows")?,
        );
        let (earlier, own) = (&earlier[metric], &own[metric]);
        let unit = |it: &Value| it["unit_value"].as_f64().unwrap_or(1.0);
        let (scale, before) = (unit(earlier) / unit(own), rows(earlier));
        let before = BTreeMap::from_iter(before.iter().map(|it| (&it.path, it)));

        let (mut graph, mut table) = (
            Vec::new(),
            vec![["LABEL", "COUNT", "SUM"].map(String::from).to_vec()],
        );
        for now in rows(own) {
            let Some(then) = before.get(&now.path) else {
                continue;
            };
            let (calls, sum) = (
                now.calls.saturating_sub(then.calls),
                now.sum - then.sum * scale,
            );
            let (depth, label) = (now.path.len() - 1, now.path[now.path.len() - 1]);
            graph.push(json!({"prefix": label, "depth": depth, "entry": {"laps": calls, "repr_data": sum}}));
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

/// By metric. The nested part is passed over, as it may be too deep to read.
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
            .map(|(name, it)| (name.clone(), read(it)))
            .collect(),
    )
}
