//! Writes the lists of functions that `rocprof-sys-instrument` puts into `instrumentation/` and
//! shows under `--print-*`: which are available, traced and left out.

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
use crate::flags::CommandLine;
use crate::words::{aligned, text_of, without_parameters};
use crate::{files, output};

const COLUMNS: &str = "StartAddress AddressRange #Instructions Ratio Linkage Visibility Module Function FunctionSignature";
/// Kymo does not select by linkage or visibility, and does not keep them.
const UNKNOWN: &str = "unknown";

/// Whether a list has a function.
type Membership<'a> = &'a dyn Fn(&Function) -> bool;

/// One function of a binary, with the verdict on tracing it.
struct Function<'a> {
    verdict: &'a Verdict,
    /// Its source file, or else its binary.
    module: String,
    bytes: u64,
    instructions: u64,
    /// Its instructions as text, if they are asked for.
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

    /// Why the function is traced or left out.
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
            .chain(texts.map(|text| text.replace(char::is_control, " ")))
            .collect()
    }

    fn json(&self) -> Value {
        let mut described = json!({
            "start_address": format!("{:#x}", self.verdict.address),
            "address_range": self.bytes,
            "num_instructions": self.instructions,
            "module": self.module,
            "function": self.name(),
            "signature": self.verdict.name,
            "linkage": UNKNOWN,
            "visibility": UNKNOWN,
            "heuristics": {"should_instrument": self.is_patched(), "reason": self.reason()},
        });
        if let Some(code) = &self.code {
            described["instructions"] = json!(code);
        }
        described
    }

    /// The function's line for a `--print-*` flag, whose value is `form`.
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
    line: &CommandLine,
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

/// Writes all lists, and prints those that the command line asks for.
pub fn write(
    recording: &Recording,
    line: &CommandLine,
    listing: &Listing,
    selection: &Selection,
) -> Result<()> {
    let Recording { settings, keys, .. } = recording;
    let all = functions(recording, line, listing)?;
    let folder = Folder::new(settings, keys)?.below("instrumentation");
    let chosen_folder = line
        .value("--print-dir")
        .map(|folder| keys.path(folder))
        .transpose()?;
    let formats = Some(line.values("--print-format"))
        .filter(|formats| !formats.is_empty())
        .unwrap_or(vec!["txt", "json"]);
    if line.is_on("--print-instructions") && formats.iter().all(|format| *format == "txt") {
        settings
            .tool
            .notice("--print-instructions needs --print-format json or xml");
    }
    let lists: [(&str, Membership); 5] = [
        ("available", &|_| true),
        ("instrumented", &|function| {
            function.is_patched() && selection.traces_calls
        }),
        ("excluded", &|function| !function.is_patched()),
        ("overlapping", &|function| {
            matches!(function.verdict.status, Some(TraceStatus::Skipped(_)))
        }),
        ("coverage", &|function| {
            function.is_patched() && selection.coverage.is_some()
        }),
    ];
    for (name, has) in lists {
        let (own, flag) = (
            Vec::from_iter(all.iter().filter(|function| has(function))),
            format!("--print-{name}"),
        );
        if line.has(&flag) {
            let form = line.value(&flag).unwrap_or("functions");
            let shown = BTreeSet::from_iter(own.iter().map(|function| function.shown(form)));
            output::print(&text_of(
                shown.iter().map(|entry| format!("[{name}] {entry}")),
            ))?;
        }
        for format in formats
            .iter()
            .filter(|_| name != "coverage" || selection.coverage.is_some())
        {
            let file = format!("{name}.{format}");
            let path = chosen_folder
                .as_ref()
                .map_or(folder.shared(&file), |chosen| {
                    PathBuf::from(chosen).join(&file)
                });
            files::write(&path, contents(&own, format))?;
            if settings.verbosity() >= 1 || line.is_on("--simulate") {
                settings.tool.say_written(&path);
            }
        }
    }
    let patched = all.iter().filter(|function| function.is_patched()).count();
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
    let document = || {
        json!({
            "rocprofsys": {
                "module_functions": Value::from_iter(functions.iter().map(|function| function.json())),
            },
        })
    };
    match format {
        "json" => format!("{:#}\n", document()),
        "xml" => xml::written(&document()),
        _ => {
            let heading = Vec::from_iter(COLUMNS.split(' ').map(String::from));
            let rows = Vec::from_iter(
                [heading]
                    .into_iter()
                    .chain(functions.iter().map(|function| function.row())),
            );
            text_of(aligned(&rows, "  "))
        }
    }
}
