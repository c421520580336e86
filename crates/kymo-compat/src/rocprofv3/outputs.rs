//! Exports a run under rocprofv3's names, with a set of files for each process that has records.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use kymo_export::{AgentIndex, ExportFilter, Format};
use kymo_store::{Category, Run};
use serde_json::{Value, json};

use super::input::Job;
use super::{domains, summary};
use crate::files;
use crate::flags::CommandLine;
use crate::keys::Keys;
use crate::tool::Tool;
use crate::words::without_parameters;

/// The formats that are one file: rocprofv3's name for each, and the end of the file's name.
const FILES: [(&str, Format, &str); 3] = [
    ("json", Format::Json, "results.json"),
    ("pftrace", Format::Perfetto, "results.pftrace"),
    ("rocpd", Format::Rocpd, "results.db"),
];

/// The files that one job is to write.
pub struct Outputs<'a> {
    tool: &'a Tool<'a>,
    line: &'a CommandLine,
    job_folder: &'a str,
    keys: Keys,
    /// The flags of the kinds of event that are traced.
    traced: Vec<&'static str>,
    formats: Vec<&'a str>,
}

/// A kernel's name without its scope, template and parameters: `scale` for `void
/// ns::scale<2>(float*)`.
fn base_name(kernel: &str) -> String {
    let mut depth = 0;
    let outside = String::from_iter(without_parameters(kernel).chars().filter(|character| {
        let was_inside = depth > 0;
        depth += i32::from(*character == '<') - i32::from(*character == '>');
        !was_inside && depth == 0
    }));
    outside
        .rsplit([' ', ':'])
        .find(|piece| !piece.is_empty())
        .unwrap_or(kernel)
        .into()
}

impl<'a> Outputs<'a> {
    /// Works out the outputs, so that anything wrong with the job shows before the program runs.
    pub fn plan(tool: &'a Tool<'a>, Job { line, folder }: &'a Job) -> Result<Self> {
        let mut formats = Some(line.values("--output-format"))
            .filter(|formats| !formats.is_empty())
            .unwrap_or(vec!["rocpd"]);
        if formats.contains(&"otf2") {
            tool.notice("Kymo writes no OTF2, and a Perfetto trace in its place");
            formats.push("pftrace");
        }
        if line.is_on("--stats") && !formats.contains(&"csv") {
            tool.notice("--stats writes files only with --output-format csv");
        }
        let mut traced = domains::traced(line);
        traced.extend(line.is_on("--kokkos-trace").then_some("--kokkos-trace"));
        let outputs = Self {
            tool,
            line,
            job_folder: folder,
            keys: Keys::of(&line.rest),
            traced,
            formats,
        };
        if outputs.traced.is_empty() && !outputs.looks_inside_kernels() {
            tool.notice("nothing is chosen, so the files will be empty. Add --runtime-trace");
        }
        outputs.run_path().map(|_| outputs)
    }

    fn looks_inside_kernels(&self) -> bool {
        self.line.has("--pmc") || self.line.has("--pc-sampling-method")
    }

    /// What the paths of a process's files begin with.
    fn stem(&self, pid: u32) -> Result<String> {
        let keys = Keys {
            pid,
            ..self.keys.clone()
        };
        let expanded = |flag, default| match self.line.uses(flag).last() {
            Some(given) => keys
                .path(&given.values[0])
                .map_err(|error| anyhow!("{}: {error}", given.place)),
            None => keys.path(default),
        };
        let (folder, name) = (
            expanded("--output-directory", ".")?,
            expanded("--output-file", "%hostname%/%pid%")?,
        );
        // An absolute name stands for itself.
        Ok(PathBuf::from(folder)
            .join(self.job_folder)
            .join(name + "_")
            .to_string_lossy()
            .into())
    }

    pub fn run_path(&self) -> Result<PathBuf> {
        Ok((self.stem(self.keys.pid)? + "results.kymo").into())
    }

    /// Chooses the events that the job asks for, and gives the run's kernels the names that it asks
    /// for.
    fn filter(&self, run: &mut Run) -> ExportFilter {
        let is_kernel = |name: &kymo_store::Name| Category::KERNELS.contains(&name.category);
        for name in run
            .names
            .iter_mut()
            .filter(|name| is_kernel(name) && self.line.is_on("--truncate-kernels"))
        {
            name.text = base_name(&name.text);
        }
        let mut kernel_names = Vec::new();
        let kind = run
            .names
            .iter()
            .find(|name| is_kernel(name))
            .map(|name| name.category);
        if let Some(category) =
            kind.filter(|_| self.line.is_on("--kernel-rename") || self.line.is_on("--kokkos-trace"))
        {
            for range in run.ranges.clone() {
                kernel_names
                    .push(run.intern(kymo_store::Name::new(category, run.text(range.name).into())));
            }
        }
        let is_shown = |name| {
            domains::flag_of(name).is_some_and(|flag| self.traced.contains(&&*flag))
                || is_kernel(name) && self.looks_inside_kernels()
        };
        ExportFilter {
            hidden_names: run.names.iter().map(|name| !is_shown(name)).collect(),
            hidden_counters: vec![true; run.counters.len()],
            kernel_names,
            agents: match self.line.value("--agent-index") {
                Some("absolute") => AgentIndex::Absolute,
                Some("type-relative") => AgentIndex::TypeRelative,
                _ => AgentIndex::Relative,
            },
            ..ExportFilter::default()
        }
    }

    /// Writes the files of each process. `open` opens the run anew, for one process to be picked
    /// from it.
    pub fn write(&self, mut run: Run, open: &dyn Fn() -> Result<Run>) -> Result<()> {
        let filter = self.filter(&mut run);
        let statistics = kymo_export::domain_statistics(&run, &filter)?;
        let active = run
            .processes
            .iter()
            .zip(&statistics)
            .filter(|(_, statistics)| !statistics.is_empty());
        let mut active =
            Vec::from_iter(active.map(|(process, statistics)| (process, &statistics[..])));
        if active.is_empty() {
            self.tool
                .warn("the program did nothing of what was to be traced");
            active.extend(run.processes.first().map(|process| (process, &[][..])));
        }
        let mut taken = BTreeSet::new();
        for (process, statistics) in active {
            let is_command = process.parent_pid == self.keys.pid;
            let mut stem = self.stem(if is_command {
                self.keys.pid
            } else {
                process.pid
            })?;
            if !taken.insert(stem.clone()) {
                stem += &format!("{}_", process.pid);
            }
            let mut own = open()?;
            own.keep(|_, other| (other.pid, other.start.0) == (process.pid, process.start.0));
            self.write_process(own, &stem)?;
            summary::write(self.tool, self.line, statistics, &stem)?;
        }
        Ok(())
    }

    fn write_process(&self, mut run: Run, stem: &str) -> Result<()> {
        let (filter, mut written) = (self.filter(&mut run), Vec::new());
        let mut place = |name: &str| {
            written.push(PathBuf::from([stem, name].concat()));
            written[written.len() - 1].clone()
        };
        for (_, format, name) in FILES
            .into_iter()
            .filter(|(name, ..)| self.formats.contains(name))
        {
            files::export(&run, &filter, format, &place(name))?;
        }
        if self.formats.contains(&"csv") {
            let first = PathBuf::from([stem, "csv"].concat());
            let folder = files::make_parent(&first)?;
            let staged = tempfile::TempDir::with_prefix_in("kymo-export-", folder)
                .map_err(|error| files::cannot_write(folder, error))?;
            let _on_signal = kymo_export::RemoveOnSignal::new(staged.path());
            kymo_export::export_filtered(&run, &filter, Format::Csv, staged.path())?;
            for table in staged.path().read_dir()? {
                let (from, name) = table.map(|entry| {
                    (
                        entry.path(),
                        entry.file_name().to_string_lossy().into_owned(),
                    )
                })?;
                // Kymo's names begin with the process's id.
                if let Some((_, name)) = name
                    .split_once('_')
                    .filter(|(_, name)| self.wants_table(name))
                {
                    let path = place(name);
                    fs::rename(from, &path).map_err(|error| files::cannot_write(&path, error))?;
                }
            }
        }
        if self.line.is_on("--output-config") {
            let options = self.line.given.iter().map(|given| {
                (
                    given.flag.name()[2..].replace('-', "_"),
                    json!(given.values),
                )
            });
            let options = options.filter(|(key, _)| key != "input");
            files::write(
                &place("config.json"),
                format!(
                    "{:#}\n",
                    files::masked(json!({"jobs": [Value::from_iter(options)]}))
                ),
            )?;
        }
        written.sort();
        written.iter().for_each(|path| self.tool.say_written(path));
        Ok(())
    }

    fn wants_table(&self, name: &str) -> bool {
        (self.line.is_on("--stats") || !name.ends_with("_stats.csv"))
            && (self.traced.contains(&"--kernel-trace") || !name.starts_with("kernel_"))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_base_name_has_no_scope_template_or_parameter() {
        let names = [
            "void ns::scale<Pair<1, (unsigned int)2> >(float*, A<3>)",
            "(anonymous namespace)::scale(int)",
            "scale",
        ];
        assert_eq!(names.map(super::base_name), ["scale"; 3]);
    }
}
