//! Reads rocprofv3's input files, in text, YAML or JSON. Each *job* in one is a run of the program,
//! with flags beyond those of the command line.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value};
use yaml_rust2::Yaml;

use crate::files::{Text, with_plain_keys, words_of};
use crate::flags::{CommandLine, GivenFlag};
use crate::tool::Tool;
use crate::words::{items, nearest, one_of};

/// The keys of older tools that a text file may have, and that have no effect.
const IDLE_KEYS: [&str; 3] = ["gpu", "range", "kernel"];
/// The key for several sets of counters in one job.
const GROUPS: &str = "pmc_groups";
const MAX_BYTES: u64 = 1 << 20;
/// This limit and the next two bound memory, as each job has its own copy of the values that it
/// shares with others.
const MAX_JOBS: usize = 1000;
const MAX_JOB_WORDS: usize = 4096;
const MAX_JOB_BYTES: usize = 1 << 16;
/// The flags that a job cannot have.
const NOT_KEYS: [&str; 4] = ["--input", "--help", "--version", "--list-avail"];

/// The jobs of the file that `--input` names, or else the command line as the only one.
pub fn jobs(tool: &Tool, line: &CommandLine) -> Result<Vec<Job>> {
    let Some(path) = line.value("--input") else {
        return Ok(vec![Job {
            line: line.clone(),
            folder: String::new(),
        }]);
    };
    extension(path)?;
    jobs_of(tool, line, &Text::read_at_most(path, MAX_BYTES)?)
}

fn extension(path: &str) -> Result<&'static str> {
    one_of(
        path.rsplit('.').next().unwrap_or_default(),
        "txt,yaml,yml,json",
    )
    .map_err(|_| anyhow!("--input: the name {path:?} must end in .txt, .yaml, .yml or .json"))
}

/// The jobs of an input file. There is at least one.
pub fn jobs_of(tool: &Tool, line: &CommandLine, file: &Text) -> Result<Vec<Job>> {
    let (path, extension) = (&file.path, extension(&file.path)?);
    let (stem, all) = match extension {
        "txt" => ("pmc", of_text(tool, line, file)?),
        "json" => ("pass", of_document(tool, line, file, &file.json()?)?),
        _ => ("pass", of_document(tool, line, file, &yaml(file)?)?),
    };
    let form = if extension == "txt" {
        "a line such as \"pmc: SQ_WAVES\""
    } else {
        "a list under \"jobs\""
    };
    ensure!(!all.is_empty(), "{path}:1: there is no job. Write {form}");
    let is_lone = all.len() == 1 && all[0].iter().all(|given| given.flag.name() != "--pmc");
    let job = |(number, given): (usize, Vec<GivenFlag>)| {
        let folder = if is_lone {
            String::new()
        } else {
            format!("{stem}_{number}")
        };
        Ok(Job {
            line: joined(tool, line, given)?,
            folder,
        })
    };
    (1..).zip(all).map(job).collect()
}

/// The command line with a job's flags added. A flag that both have must have the same values.
fn joined(tool: &Tool, line: &CommandLine, given: Vec<GivenFlag>) -> Result<CommandLine> {
    let (mut all, mut added) = (
        line.clone(),
        CommandLine {
            given: Vec::new(),
            ..line.clone()
        },
    );
    for of_job in given {
        let name = of_job.flag.name();
        let words = |values: Vec<&str>| {
            Vec::from_iter(values.into_iter().flat_map(items).map(String::from))
        };
        if !line.has(name) {
            added.given.push(of_job);
        } else if words(line.values(name))
            != words(of_job.values.iter().map(|value| &**value).collect())
        {
            bail!(
                "{} differs from {name} on the command line. Keep one",
                of_job.place
            );
        }
    }
    tool.notice_idle_flags(&added);
    all.given.extend(added.given);
    Ok(all)
}

fn counters(line: &CommandLine, names: &[String], place: &str) -> Result<GivenFlag> {
    line.flag("--pmc")
        .expect("it is in the table")
        .with(names, place)
}

fn add(jobs: &mut Vec<Vec<GivenFlag>>, job: Vec<GivenFlag>, file: &Text) -> Result<()> {
    let words = || job.iter().flat_map(|given| &given.values);
    file.limit(jobs.len() + 1, MAX_JOBS, "jobs")?;
    file.limit(words().count(), MAX_JOB_WORDS, "values in a job")?;
    file.limit(
        words().map(String::len).sum(),
        MAX_JOB_BYTES,
        "bytes in a job",
    )?;
    jobs.push(job);
    Ok(())
}

/// The jobs of a text file, which has a line `pmc: COUNTER...` for each.
fn of_text(tool: &Tool, line: &CommandLine, file: &Text) -> Result<Vec<Vec<GivenFlag>>> {
    let mut jobs = Vec::new();
    for (place, text) in file.lines() {
        let text = text.split('#').next().unwrap_or(text);
        let (key, rest) = text.split_once(':').unwrap_or((text, ""));
        match &*key.trim().to_lowercase() {
            "pmc" => {
                let names = Vec::from_iter(items(rest).map(String::from));
                add(
                    &mut jobs,
                    vec![counters(line, &names, &format!("{place}: pmc"))?],
                    file,
                )?;
            }
            key if IDLE_KEYS.contains(&key) && rest.trim().is_empty() => {}
            key if IDLE_KEYS.contains(&key) => tool.notice(format_args!(
                "{place}: {key} has no effect. Use --kernel-include-regex and \
                 --kernel-iteration-range"
            )),
            _ => tool.notice(format_args!(
                "{place}: this line has no effect. A job's begins with pmc:"
            )),
        }
    }
    Ok(jobs)
}

fn yaml(file: &Text) -> Result<Value> {
    fn plain(value: Yaml) -> Value {
        match value {
            Yaml::Hash(all) => {
                let pairs = all
                    .into_iter()
                    .map(|(key, child)| (words_of(&plain(key)).concat(), plain(child)));
                let mut own = Map::from_iter(pairs);
                // `<<: *other` takes in the keys that it lacks.
                if let Some(Value::Object(other)) = own.get("<<").cloned() {
                    own.remove("<<");
                    for (key, value) in other {
                        own.entry(key).or_insert(value);
                    }
                }
                own.into()
            }
            Yaml::Array(all) => all.into_iter().map(plain).collect(),
            Yaml::String(text) | Yaml::Real(text) => text.into(),
            Yaml::Integer(number) => number.into(),
            Yaml::Boolean(is_on) => is_on.into(),
            _ => Value::Null,
        }
    }
    // YAML takes neither for a blank, though editors and web pages put them in.
    let text = file.text.replace('\t', "    ").replace('\u{a0}', " ");
    let documents = kymo_gpu::load_yaml(&text)
        .map_err(|error| anyhow!("{}:{}: {}", file.path, error.line, error.reason))?;
    ensure!(
        documents.len() <= 1,
        "{}:1: it has several documents. Put all jobs into one",
        file.path
    );
    Ok(with_plain_keys(
        documents.into_iter().next().map_or(Value::Null, plain),
    ))
}

/// The jobs of a JSON or YAML file, whose keys are the names of flags.
fn of_document(
    tool: &Tool,
    line: &CommandLine,
    file: &Text,
    document: &Value,
) -> Result<Vec<Vec<GivenFlag>>> {
    let mut tops = document.as_object().into_iter().flat_map(|top| top.keys());
    if let Some(key) = tops.find(|key| *key != "jobs" && *key != "$schema") {
        bail!(
            "{}: there is no key {key:?} here. The nearest is jobs",
            file.place_of(&[key])
        );
    }
    let entries = document["jobs"].as_array().map_or(&[][..], Vec::as_slice);
    let mut jobs = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        let place_of = |key: &str| {
            let earlier = entries[..index].iter().filter(|job| job.get(key).is_some());
            let keys = Vec::from_iter(["jobs", key].into_iter().chain(earlier.map(|_| key)));
            format!("{}: {key}", file.place_of(&keys))
        };
        let pairs = entry.as_object().with_context(|| {
            format!(
                "{}: job {} is not a list of keys and values",
                file.place_of(&["jobs"]),
                index + 1
            )
        })?;
        let options = pairs.iter().filter(|(key, _)| *key != GROUPS);
        let options =
            options.filter_map(|(key, value)| option(line, key, value, &place_of(key)).transpose());
        let given = options.collect::<Result<Vec<_>>>()?;
        let Some(groups) = entry.get(GROUPS).filter(|groups| !groups.is_null()) else {
            add(&mut jobs, given, file)?;
            continue;
        };
        let place = place_of(GROUPS);
        ensure!(
            entry["pmc"].is_null(),
            "{place} cannot be used with pmc. Keep one"
        );
        let groups = groups.as_array().filter(|groups| !groups.is_empty());
        tool.notice(format_args!("{place}: each group gets a run of its own"));
        for group in
            groups.with_context(|| format!("{place}: write a list of lists of counters"))?
        {
            add(
                &mut jobs,
                [&given[..], &[counters(line, &words_of(group), &place)?]].concat(),
                file,
            )?;
        }
    }
    Ok(jobs)
}

/// The flag that one key of a job stands for, or `None` if its value is empty.
fn option(line: &CommandLine, key: &str, value: &Value, place: &str) -> Result<Option<GivenFlag>> {
    let name = format!("--{}", key.replace('_', "-"));
    let flag = line
        .flag(&name)
        .filter(|_| !NOT_KEYS.contains(&&*name))
        .with_context(|| {
            let names = line
                .flags
                .iter()
                .flat_map(|flag| &flag.names)
                .map(|name| &**name);
            let known = names.filter(|name| name.starts_with("--") && !NOT_KEYS.contains(name));
            let near = nearest(&name, known.chain(["--pmc-groups"]))[2..].replace('-', "_");
            format!("{place} is no key of a job. The nearest is {near}")
        })?;
    ensure!(!value.is_object(), "{place} takes {}", flag.takes);
    let words = words_of(value);
    // Files often spell out an option that is not used.
    (!words.iter().all(String::is_empty))
        .then(|| flag.with(&words, place))
        .transpose()
}

/// One run of the program.
pub struct Job {
    /// The command line, with the job's own flags.
    pub line: CommandLine,
    /// The folder for its files, such as `pmc_1`, or empty.
    pub folder: String,
}
