//! Writes the output files of rocprofiler-systems from a run: the Perfetto trace, the rocpd
//! database, profiles, coverage and metadata.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kymo_export::{ExportFilter, Format, TimemoryOptions, TimemoryProfile};
use kymo_store::{Purpose, Run};
use serde_json::json;

use super::difference::EarlierProfiles;
use super::folder::Folder;
use super::metadata::WrittenFile;
use super::settings::Settings;
use super::{components, export_filter, metadata, sampling};
use crate::keys::Keys;
use crate::{files, output};

const TIME_UNITS: [(&str, u64); 6] = [
    ("nsec", 1),
    ("usec", 1_000),
    ("msec", 1_000_000),
    ("sec", 1_000_000_000),
    ("min", 60_000_000_000),
    ("hr", 3_600_000_000_000),
];
const MEMORY_UNITS: [(&str, u64); 9] = [
    ("B", 1),
    ("KB", 1_000),
    ("MB", 1_000_000),
    ("GB", 1_000_000_000),
    ("TB", 1_000_000_000_000),
    ("KiB", 1 << 10),
    ("MiB", 1 << 20),
    ("GiB", 1 << 30),
    ("TiB", 1 << 40),
];
/// More decimal places would show only noise.
const MAX_DECIMALS: usize = 20;

/// The files that one recording is to write.
pub struct Outputs<'a> {
    keys: &'a Keys,
    /// Whether the names of regions have their parameters.
    keeps_parameters: bool,
    settings: &'a Settings<'a>,
    folder: &'a Folder,
    /// The path of the Perfetto trace.
    trace: PathBuf,
    /// The profiles to compare with, under `DIFF_OUTPUT`.
    earlier: Option<EarlierProfiles>,
}

fn profile_options(settings: &Settings) -> TimemoryOptions {
    let usual = TimemoryOptions::default();
    let number = |name| settings.number(name) as usize;
    let unit = |all: &[(&'static str, u64)], name| {
        all.iter()
            .copied()
            .find(|(unit, _)| unit.starts_with(settings.text(name)))
    };
    TimemoryOptions {
        is_flat: settings.is_on("FLAT_PROFILE"),
        merges_threads: settings.is_on("COLLAPSE_THREADS"),
        merges_processes: settings.is_on("COLLAPSE_PROCESSES"),
        max_depth: number("MAX_DEPTH"),
        max_label: number("MAX_WIDTH"),
        decimals: number("TIMING_PRECISION").min(MAX_DECIMALS),
        time_unit: unit(&TIME_UNITS, "TIMING_UNITS").unwrap_or(usual.time_unit),
        memory_unit: unit(&MEMORY_UNITS, "MEMORY_UNITS").unwrap_or(usual.memory_unit),
        has_rows: settings.is_on("JSON_OUTPUT"),
        has_tree: settings.is_on("TREE_OUTPUT"),
    }
}

impl<'a> Outputs<'a> {
    /// Works out the outputs, so that anything wrong with the settings shows before the program
    /// runs.
    pub fn plan(
        settings: &'a Settings<'a>,
        keys: &'a Keys,
        keeps_parameters: bool,
        folder: &'a Folder,
    ) -> Result<Self> {
        let trace = folder.trace(settings, keys)?;
        let earlier = EarlierProfiles::find(settings, keys)?;
        Ok(Self {
            keys,
            keeps_parameters,
            settings,
            folder,
            trace,
            earlier,
        })
    }

    /// Writes all files of this process.
    pub fn write(&self, mut run: Run) -> Result<()> {
        let (settings, folder, mut written) = (self.settings, self.folder, Vec::new());
        let filter = export_filter::of_settings(settings, &mut run, self.keeps_parameters);
        let is_covered = !run.points.is_empty();
        if settings.text("MODE") == "coverage" && !is_covered {
            settings.tool.warn(
                "nothing was counted. Select functions with rocprof-sys-instrument -M coverage",
            );
        }
        if settings.is_on("TRACE") {
            self.write_trace(&run, &filter, &self.trace)?;
            let path = self.trace.clone();
            written.push(WrittenFile {
                kind: "protobuf",
                key: "perfetto".into(),
                path,
            });
        }
        for (is_wanted, format, kind, key, path) in [
            (
                settings.is_on("USE_ROCPD"),
                Format::Rocpd,
                "rocpd",
                "rocpd",
                folder.file("rocpd", "db"),
            ),
            (
                is_covered,
                Format::Coverage,
                "json",
                "coverage",
                folder.file("coverage", "json"),
            ),
            (
                is_covered,
                Format::CoverageText,
                "text",
                "coverage",
                folder.file("coverage", "txt"),
            ),
        ] {
            if is_wanted {
                files::export(&run, &filter, format, &path)?;
                written.push(WrittenFile {
                    kind,
                    key: key.into(),
                    path,
                });
            }
        }
        if settings.is_on("PROFILE") {
            self.write_profiles(&run, &filter, &mut written)?;
        }

        let names = run.names.iter().zip(&filter.hidden_names);
        let regions = names.filter(|(name, is_hidden)| name.category.is_region() && !**is_hidden);
        let functions = BTreeMap::from_iter(
            regions.map(|(name, _)| (&name.text, [TimemoryProfile::hash(&name.text)])),
        );
        let metadata = metadata::document(settings, self.keys, &run, &written);
        for (name, contents) in [("functions", json!(functions)), ("metadata", metadata)] {
            let path = folder.file(name, "json");
            let document = json!({
                "rocprofiler-systems": {name: contents},
            });
            files::write(&path, format!("{document:#}\n"))?;
            written.push(WrittenFile {
                kind: "json",
                key: name.into(),
                path,
            });
        }
        written.iter().for_each(|file| self.announce(&file.path));
        Ok(())
    }

    fn write_trace(&self, run: &Run, filter: &ExportFilter, path: &Path) -> Result<()> {
        let (settings, mut filter) = (self.settings, filter.clone());
        if settings.text("PERFETTO_FILL_POLICY") == "ring_buffer" {
            let bytes = (settings.number("PERFETTO_BUFFER_SIZE_KB").max(1.0) as u64) << 10;
            filter.events.from.0 = run.start_of_last(bytes)?.0;
        }
        if filter.events.from.0 > 0 {
            settings.notice(
                "PERFETTO_FILL_POLICY",
                "the trace has only the end of the run",
            );
        }
        files::export(run, &filter, Format::Perfetto, path)
    }

    fn announce(&self, path: &Path) {
        if self.settings.verbosity() >= 0 {
            self.settings.tool.say_written(path);
        }
    }

    /// Writes one trace of all the ranks in `run`.
    pub fn merge(&self, run: &Path) -> Result<()> {
        if self.settings.is_on("TRACE") {
            let mut run = Run::open_for(&[run], Purpose::Timeline)?;
            let path = self.folder.shared("merged.proto");
            let filter = export_filter::of_settings(self.settings, &mut run, self.keeps_parameters);
            self.write_trace(&run, &filter, &path)?;
            self.announce(&path);
        }
        Ok(())
    }

    fn write_profiles(
        &self,
        run: &Run,
        filter: &ExportFilter,
        written: &mut Vec<WrittenFile>,
    ) -> Result<()> {
        let (settings, wanted) = (self.settings, components::metrics(self.settings));
        // The differences are made from the rows.
        let profile_options = TimemoryOptions {
            has_rows: self.earlier.is_some() || profile_options(settings).has_rows,
            ..profile_options(settings)
        };
        let mut profiles = vec![TimemoryProfile::of_regions(run, filter, profile_options)?];
        if settings.is_on("USE_SAMPLING") {
            profiles.extend(TimemoryProfile::of_samples(run, filter, profile_options)?);
        }
        let counts_calls = wanted.iter().any(|metric| metric == "trip_count");
        for (index, profile) in profiles.iter().enumerate() {
            let is_wanted = |name: &&str| match *name {
                _ if index == 0 => wanted.iter().any(|metric| metric == name),
                "trip_count" => !counts_calls,
                "sampling_cpu_clock" => sampling::has_cpu_clock(settings),
                "sampling_wall_clock" => run.sampling.is_clock || filter.has_states,
                _ => true,
            };
            let mut names = profile.metric_names().into_iter().filter(is_wanted);
            names.try_for_each(|name| self.write_profile(profile, name, written))?;
        }
        Ok(())
    }

    fn write_profile(
        &self,
        profile: &TimemoryProfile,
        metric: &str,
        written: &mut Vec<WrittenFile>,
    ) -> Result<()> {
        let (settings, name) = (self.settings, metric.replace('/', "_"));
        let mut place = |kind, name: &str, extension| {
            let path = self.folder.file(name, extension);
            written.push(WrittenFile {
                kind,
                key: name.into(),
                path: path.clone(),
            });
            path
        };
        if settings.is_on("COUT_OUTPUT") {
            let mut table = Vec::new();
            profile.write_text(Some(metric), &mut table)?;
            output::print(&String::from_utf8_lossy(&table))?;
        }
        if !settings.is_on("FILE_OUTPUT") {
            return Ok(());
        }
        // The difference comes first, as the new files may replace the earlier ones.
        if let Some(earlier) = &self.earlier {
            let mut own = Vec::new();
            profile.write_json(Some(metric), &mut own)?;
            match earlier.difference(&name, metric, &own) {
                Ok([json, text]) => {
                    files::write(&place("json", &format!("{name}.diff"), "json"), json)?;
                    files::write(&place("text", &format!("{name}.diff"), "txt"), text)?;
                }
                Err(error) => settings
                    .tool
                    .warn(format_args!("{name} is not compared: {error}")),
            }
        }
        if settings.is_on("JSON_OUTPUT") || settings.is_on("TREE_OUTPUT") {
            files::write_with(&place("json", &name, "json"), |out| {
                profile.write_json(Some(metric), out)
            })?;
        }
        if settings.is_on("TEXT_OUTPUT") {
            files::write_with(&place("text", &name, "txt"), |out| {
                profile.write_text(Some(metric), out)
            })?;
        }
        Ok(())
    }
}
