//! The drop-in for `rocprof-sys-avail`, which lists the settings, the things that profiles can
//! measure, and the hardware counters. It also generates config files.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use kymo_devices::counting::CounterCatalog;
use kymo_gpu::Definitions as CounterDefinitions;
use kymo_linux::perf::Event;
use regex::{Regex, RegexBuilder};

use super::settings::{DEFINITIONS, Definition, PREFIX, Settings};
use super::{components, config};
use crate::flags::{self, CommandLine};
use crate::keys::{self, Keys};
use crate::tool::Tool;
use crate::words::{aligned, items, one_of, text_of};
use crate::{files, output};

const OTHER_CATEGORIES: [&str; 3] = ["component", "CPU", "GPU"];

/// One line of a list.
struct Row {
    name: String,
    /// The value of a setting, or for anything else whether it is available.
    value: String,
    is_available: bool,
    description: String,
    category: &'static str,
}

impl Row {
    fn new(name: &str, is_available: bool, description: &str, category: &'static str) -> Self {
        let value = is_available.to_string();
        Self {
            name: name.into(),
            value,
            is_available,
            description: description.into(),
            category,
        }
    }

    fn of_setting(definition: &Definition, settings: &Settings) -> Self {
        let help = if definition.has_effect {
            definition.help.into()
        } else {
            format!("No effect. {}", definition.help)
        };
        let row = Self::new(
            &format!("{PREFIX}{}", definition.name),
            definition.has_effect,
            &help,
            definition.category,
        );
        Self {
            value: settings.text(definition.name).into(),
            ..row
        }
    }
}

/// Regular expressions. A text passes if it matches a wanted one, or there is none, and matches no
/// unwanted one.
#[derive(Default)]
struct Patterns {
    wanted: Vec<Regex>,
    unwanted: Vec<Regex>,
}

impl Patterns {
    fn add(&mut self, word: &str, line: &CommandLine) -> Result<()> {
        let (list, text) = match word.strip_prefix('~') {
            Some(text) => (&mut self.unwanted, text),
            None => (&mut self.wanted, word),
        };
        let regex = RegexBuilder::new(text)
            .case_insensitive(line.is_on("--ignore-case"))
            .build();
        list.push(regex.map_err(|_| anyhow!("{text:?} is not a regular expression"))?);
        Ok(())
    }

    fn take(&self, texts: &[&str]) -> bool {
        let matches = |regex: &Regex| texts.iter().any(|text| regex.is_match(text));
        (self.wanted.is_empty() || self.wanted.iter().any(matches))
            && !self.unwanted.iter().any(matches)
    }
}

/// The rows that the command line asks for.
#[derive(Default)]
struct Filter {
    rows: Patterns,
    categories: Patterns,
    only_available: bool,
}

fn categories() -> BTreeSet<&'static str> {
    DEFINITIONS
        .iter()
        .map(|definition| definition.category)
        .chain(OTHER_CATEGORIES)
        .collect()
}

impl Filter {
    fn of(tool: &Tool, line: &CommandLine) -> Result<Self> {
        let mut filter = Self {
            only_available: line.is_on("--available"),
            ..Self::default()
        };
        let free = line.rest.iter().map(|word| word.to_string_lossy());
        for word in free.chain(line.values("--filter").into_iter().map(Into::into)) {
            filter.rows.add(&word, line)?;
        }
        for word in line.values("--category-filter") {
            filter.categories.add(word, line)?;
        }
        let known = Vec::from_iter(categories()).join(",");
        for word in line.values("--categories") {
            match one_of(word.rsplit("::").next().unwrap_or(word), &known) {
                Ok(name) => filter.categories.add(&format!("^{name}$"), line)?,
                // AMD's tool has many more.
                Err(error) => tool.notice(format_args!("--categories: {error}")),
            }
        }
        Ok(filter)
    }

    fn takes(&self, row: &Row) -> bool {
        self.rows.take(&[&row.name, &row.description])
            && self.categories.take(&[row.category])
            && (row.is_available || !self.only_available)
    }
}

pub fn main(tool: &Tool) -> Result<kymo_record::Exit> {
    let table = flags::table(include_str!("../../tables/avail.txt"));
    let Some(line) = tool.read(table, "[REGEX...]")? else {
        return Ok(kymo_record::Exit::SUCCESS);
    };
    let mut keys = Keys::of(&[line.value("--tag").unwrap_or(tool.name).into()]);
    let (mut settings, filter) = (Settings::new(tool), Filter::of(tool, &line)?);
    settings.complete(&mut keys)?;
    let shows_idle = line.is_on("--advanced") || line.is_on("--all");
    let chosen = DEFINITIONS
        .iter()
        .filter(|definition| definition.has_effect || shows_idle);
    let chosen = Vec::from_iter(
        chosen.filter(|definition| filter.takes(&Row::of_setting(definition, &settings))),
    );
    if line.has("--generate-config") {
        let name = keys.input_path(
            line.value("--generate-config")
                .unwrap_or("rocprof-sys-config"),
        )?;
        return generate(&settings, &chosen, &line, &name).map(|()| kymo_record::Exit::SUCCESS);
    }
    let text = if line.has("--list-categories") {
        text_of(categories().into_iter().map(Into::into))
    } else if line.has("--list-domains") {
        text_of(
            items(Definition::of("ROCM_DOMAINS").kind)
                .skip(1)
                .map(Into::into),
        )
    } else if line.has("--list-keys") {
        let row = |[key, meaning]: [&str; 2]| {
            let value = line
                .is_on("--expand-keys")
                .then(|| keys.input_path(key))
                .transpose()?;
            Ok([key.to_owned(), meaning.into()]
                .into_iter()
                .chain(value)
                .collect())
        };
        text_of(aligned(
            &keys::described().map(row).collect::<Result<Vec<_>>>()?,
            "  ",
        ))
    } else {
        let mut rows = Vec::from_iter(
            chosen
                .iter()
                .map(|definition| Row::of_setting(definition, &settings)),
        );
        let is_path = |row: &&mut Row| {
            ["_PATH", "_PREFIX", "_FILE"]
                .iter()
                .any(|end| row.name.ends_with(end))
        };
        for row in rows
            .iter_mut()
            .filter(is_path)
            .filter(|_| line.is_on("--expand-keys"))
        {
            row.value = keys.path(&row.value)?;
        }
        tables(&line, &filter, rows)?
    };
    match line.value("--output") {
        Some(path) => files::write(path.as_ref(), text),
        None => output::print(&text),
    }
    .map(|()| kymo_record::Exit::SUCCESS)
}

/// Writes a config file with the `chosen` settings, in each format that is asked for.
fn generate(
    settings: &Settings,
    chosen: &[&Definition],
    line: &CommandLine,
    name: &str,
) -> Result<()> {
    let (stem, own) = name
        .rsplit_once('.')
        .filter(|(_, extension)| ["cfg", "txt", "json", "xml"].contains(extension))
        .unwrap_or((name, "cfg"));
    let own_format = if own == "cfg" { "txt" } else { own };
    let formats = Some(line.values("--config-format"))
        .filter(|formats| !formats.is_empty())
        .unwrap_or(vec![own_format]);
    let path_of = |format: &str| {
        let extension = match format {
            "txt" if own != "txt" => "cfg",
            _ => format,
        };
        PathBuf::from(format!("{stem}.{extension}"))
    };
    for path in formats.iter().map(|format| path_of(format)) {
        ensure!(
            line.is_on("--force") || !path.exists(),
            "{path:?} already exists. Replace it with --force"
        );
    }
    let is_explained = line.is_on("--description") || line.is_on("--all");
    formats.iter().try_for_each(|format| {
        files::write(
            &path_of(format),
            config::written(settings, chosen, format, is_explained),
        )?;
        settings.tool.say_written(&path_of(format));
        Ok(())
    })
}

fn component_rows() -> Vec<Row> {
    let row = |component: &components::Component| {
        Row::new(component.name, true, component.description, "component")
    };
    components::MEASURED.iter().map(row).collect()
}

fn counter_rows(filter: &Filter) -> Result<Vec<Row>> {
    let cpu = Event::listed()
        .into_iter()
        .map(|(name, is_available)| Row::new(&name, is_available, "For PAPI_EVENTS", "CPU"));
    let mut rows = Vec::from_iter(cpu);
    if filter.categories.take(&["GPU"]) {
        let catalog = CounterCatalog::load(None, false);
        let derived = CounterDefinitions::shipped().map_err(anyhow::Error::msg)?;
        let (chip, has_gpu) = (catalog.architectures(), !catalog.chip.is_empty());
        rows.extend(
            derived
                .of_chip(&chip)
                .map(|counter| Row::new(&counter.name, has_gpu, &counter.description, "GPU")),
        );
        let own = catalog.kinds.iter().flat_map(|kind| &kind.counters);
        rows.extend(own.map(|counter| Row::new(&counter.name, true, &counter.description, "GPU")));
    }
    Ok(rows)
}

/// The text of all lists that the command line asks for.
fn tables(line: &CommandLine, filter: &Filter, settings: Vec<Row>) -> Result<String> {
    let wants = |flag| line.is_on(flag) || line.is_on("--all");
    let mut all = Vec::new();
    if wants("--components") {
        all.push((["COMPONENT", "AVAILABLE"], component_rows()));
    }
    if wants("--hw-counters") {
        all.push((["HARDWARE COUNTER", "AVAILABLE"], counter_rows(filter)?));
    }
    if wants("--settings") || all.is_empty() {
        all.push((["ENVIRONMENT VARIABLE", "VALUE"], settings));
    }
    let has_category =
        line.is_on("--all") || line.has("--categories") && line.values("--categories").is_empty();
    let columns = [
        true,
        !line.is_on("--brief"),
        wants("--description"),
        has_category,
    ];
    let cells = |all: [&str; 4]| {
        Vec::from_iter(
            all.into_iter()
                .zip(columns)
                .filter(|(_, is_shown)| *is_shown)
                .map(|(cell, _)| cell.to_owned()),
        )
    };
    let mut tables = Vec::new();
    for ([first, second], mut rows) in all {
        rows.retain(|row| filter.takes(row));
        if line.is_on("--alphabetical") {
            rows.sort_by(|a, b| a.name.cmp(&b.name));
        }
        let heading = cells([first, second, "DESCRIPTION", "CATEGORY"]);
        let body = rows
            .iter()
            .map(|row| cells([&row.name, &row.value, &row.description, row.category]));
        tables.extend(
            (!rows.is_empty()).then(|| table(line, [heading].into_iter().chain(body).collect())),
        );
    }
    ensure!(
        !tables.is_empty(),
        "nothing matches. Try a shorter pattern, or -i"
    );
    Ok(tables.join("\n"))
}

fn table(line: &CommandLine, mut rows: Vec<Vec<String>>) -> String {
    if line.is_on("--csv") || line.has("--csv-separator") {
        let separator = line.value("--csv-separator").unwrap_or(",");
        let cell = |text: &String| match text.contains(separator) || text.contains(['"', '\n']) {
            true => format!("\"{}\"", text.replace('"', "\"\"")),
            false => text.clone(),
        };
        return text_of(
            rows.iter()
                .map(|row| Vec::from_iter(row.iter().map(cell)).join(separator)),
        );
    }
    rows.insert(1, vec!["---".into(); rows[0].len()]);
    text_of(aligned(&rows, " | ").iter().map(|row| format!("| {row} |")))
}
