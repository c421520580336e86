//! The lists in `instrumentation/`, and those that `--print-*` shows.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use kymo_patch::{Selection, TraceStatus, Verdict};
use kymo_record::Listing;
use kymo_report::terminal;
use kymo_store::file_name;
use serde_json::{Value, json};

use super::folder::Folder;
use super::recording::Recording;
use super::xml;
use crate::flags::Line;
use crate::words::{aligned, text_of, without_parameters};
use crate::{files, output};

const COLUMNS: &str = "StartAddress AddressRange #Instructions Ratio Linkage Visibility Module Function FunctionSignature";
/// Kymo does not select by linkage or visibility, and does not keep them.
const UNKNOWN: &str = "unknown";

/// Whether a list has a function.
type Membership<'a> = &'a dyn Fn(&Function) -> bool;

struct Function<'a> {
    verdict: &'a Verdict,
    /// Its source file, or else its binary.
    module: String,
    bytes: u64,
    instructions: u64,
    /// Those as text, if they are asked for.
    code: Option<Vec<String>>,
}

impl Function<'_> {
    fn is_patched(&self) -> bool {
        matches!(
            self.verdict.status,
            Some(TraceStatus::Exact | TraceStatus::Estimated(_))
        )
    }

    fn name(&self) -> String {
        without_parameters(&self.verdict.name)
    }

    fn reason(&self) -> String {
        let (Ok(why) | Err(why)) = self.verdict.choice;
        match &self.verdict.status {
            Some(TraceStatus::Skipped(doubt) | TraceStatus::Estimated(doubt)) => {
                format!("{why}, but {doubt}")
            }
            _ => why.into(),
        }
    }

    fn row(&self) -> Vec<String> {
        let ratio = self.bytes as f64 / self.instructions.max(1) as f64;
        let numbers = [
            format!("{:#x}", self.verdict.address),
            self.bytes.to_string(),
            self.instructions.to_string(),
            format!("{ratio:.2}"),
        ];
        let texts = [
            UNKNOWN,
            UNKNOWN,
            &self.module,
            &self.name(),
            &self.verdict.name,
        ];
        numbers
            .into_iter()
            .chain(texts.map(|it| it.replace(char::is_control, " ")))
            .collect()
    }

    fn json(&self) -> Value {
        let mut described = json!({
            "start_address": format!("{:#x}", self.verdict.address), "address_range": self.bytes,
            "num_instructions": self.instructions, "module": self.module, "function": self.name(),
            "signature": self.verdict.name, "linkage": UNKNOWN, "visibility": UNKNOWN,
            "heuristics": {"should_instrument": self.is_patched(), "reason": self.reason()},
        });
        self.code
            .iter()
            .for_each(|it| described["instructions"] = json!(it));
        described
    }

    /// `form` is a value of `--print-available`.
    fn shown(&self, form: &str) -> String {
        let name = if form.ends_with('+') {
            self.verdict.name.clone()
        } else {
            self.name()
        };
        match form {
            "modules" => format!("[{}]", self.module),
            "pair" | "pair+" => format!("[{}] --> [{name}][{}]", self.module, self.instructions),
            _ => format!("[{name}][{}]", self.instructions),
        }
    }
}

fn functions<'a>(
    recording: &Recording,
    line: &Line,
    listing: &'a Listing,
) -> Result<Vec<Function<'a>>> {
    let mut all = Vec::new();
    for (path, verdicts) in &listing.binaries {
        let verdicts = match verdicts {
            Ok(verdicts) => verdicts,
            Err(refusal) => {
                recording.settings.tool.warn(format_args!(
                    "the functions of {path:?} cannot be traced: {refusal}"
                ));
                continue;
            }
        };
        let code = line
            .is_on("--print-instructions")
            .then(|| kymo_record::instructions(path, verdicts));
        let mut code = code.transpose()?.into_iter().flatten();
        for (verdict, source) in verdicts
            .iter()
            .zip(kymo_record::source_files(path, verdicts)?)
        {
            let code = code.next();
            // A loop has no size.
            let Some(kymo_patch::CodeSize {
                bytes,
                instructions,
            }) = verdict.size
            else {
                continue;
            };
            let module = file_name(&source.unwrap_or(path.to_string_lossy().into())).into();
            all.push(Function {
                verdict,
                module,
                bytes,
                instructions,
                code,
            });
        }
    }
    Ok(all)
}

pub fn write(
    recording: &Recording,
    line: &Line,
    listing: &Listing,
    selection: &Selection,
) -> Result<()> {
    let Recording { settings, keys, .. } = recording;
    let (all, folder) = (
        functions(recording, line, listing)?,
        Folder::new(settings, keys)?.below("instrumentation"),
    );
    let chosen_folder = line
        .value("--print-dir")
        .map(|it| keys.path(it))
        .transpose()?;
    let formats = Some(line.values("--print-format"))
        .filter(|it| !it.is_empty())
        .unwrap_or(vec!["txt", "json"]);
    if line.is_on("--print-instructions") && formats.iter().all(|it| *it == "txt") {
        settings
            .tool
            .notice("--print-instructions needs --print-format json or xml");
    }
    let lists: [(&str, Membership); 5] = [
        ("available", &|_| true),
        ("instrumented", &|it| {
            it.is_patched() && selection.traces_calls
        }),
        ("excluded", &|it| !it.is_patched()),
        ("overlapping", &|it| {
            matches!(it.verdict.status, Some(TraceStatus::Skipped(_)))
        }),
        ("coverage", &|it| {
            it.is_patched() && selection.coverage.is_some()
        }),
    ];
    for (name, has) in lists {
        let (own, flag) = (
            Vec::from_iter(all.iter().filter(|it| has(it))),
            format!("--print-{name}"),
        );
        if line.has(&flag) {
            let form = line.value(&flag).unwrap_or("functions");
            let shown = BTreeSet::from_iter(own.iter().map(|it| it.shown(form)));
            output::print(&text_of(shown.iter().map(|it| format!("[{name}] {it}"))))?;
        }
        for format in formats
            .iter()
            .filter(|_| name != "coverage" || selection.coverage.is_some())
        {
            let file = format!("{name}.{format}");
            let path = chosen_folder
                .as_ref()
                .map_or(folder.shared(&file), |it| PathBuf::from(it).join(&file));
            files::write(&path, contents(&own, format))?;
            if settings.verbosity() >= 1 || line.is_on("--simulate") {
                settings.tool.say_written(&path);
            }
        }
    }
    let patched = all.iter().filter(|it| it.is_patched()).count();
    if settings.verbosity() >= 0 && line.value("--mode") != Some("sampling") {
        let advice = if patched == 0 {
            ". Lower -i, or name some with -I"
        } else {
            ""
        };
        terminal::say(format_args!(
            "{patched} of {} functions are selected{advice}",
            all.len()
        ));
    }
    Ok(())
}

fn contents(functions: &[&Function], format: &str) -> String {
    let document = || json!({"rocprofsys": {"module_functions": Value::from_iter(functions.iter().map(|it| it.json()))}});
    match format {
        "json" => format!("{:#}\n", document()),
        "xml" => xml::written(&document()),
        _ => {
            let heading = Vec::from_iter(COLUMNS.split(' ').map(String::from));
            let rows = Vec::from_iter(
                [heading]
                    .into_iter()
                    .chain(functions.iter().map(|it| it.row())),
            );
            text_of(aligned(&rows, "  "))
        }
    }
}
