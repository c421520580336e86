//! What must hold of Kymo's parsers for any input. The seeded tests and cargo-fuzz share it.
//!
//! Each function panics at a fault, and says whether its input was accepted.

mod framing;
mod promises;

use std::fs;
use std::path::Path;

pub use framing::{pack_run, ring_item};
use kymo_gpu::{Definitions, Formulas};
use kymo_import::{Import, ImportOptions};
use kymo_patch::{Coverage, Label, Selection};
use kymo_query::validation::Rules;
use kymo_store::{Anchor, Destination, Host, PartWriter};
use tempfile::TempDir;

fn folder() -> TempDir {
    TempDir::with_prefix("kymo-fuzz-").expect("there is a temporary folder")
}

fn with_file<T>(input: &[u8], read: impl FnOnce(&Path) -> T) -> T {
    let folder = folder();
    let path = folder.path().join("input");
    fs::write(&path, input).expect("there is room");
    read(&path)
}

/// A run, as [`pack_run`] gives it, is refused or keeps a reader's promises.
pub fn run(input: &[u8]) -> bool {
    let folder = folder();
    framing::unpack_run(input, &folder.path().join("part-0"));
    promises::check(folder.path()).is_ok()
}

/// Any [`ring_item`]s become a readable run. They are accepted if it has events.
pub fn ring(input: &[u8]) -> bool {
    let folder = folder();
    let destination = Destination::at(folder.path(), false).expect("the folder is empty");
    let part = PartWriter::create(&destination, Host::default(), Anchor::default(), u64::MAX);
    kymo_record::replay_records(part.expect("there is room"), |ticks| {
        framing::records(input, ticks)
    })
    .expect("the part is closed");
    promises::check(folder.path()).expect("the recorder's run is readable") > 0
}

/// A binary is refused, or is planned for and rewritten.
pub fn binary(input: &[u8]) -> bool {
    let selection = Selection {
        traces_calls: true,
        traces_loops: true,
        coverage: Some(Coverage::Block),
        label: Some(Label::Line),
        ..Selection::default()
    };
    with_file(input, |path| {
        let output = fs::File::create(path.with_file_name("output")).expect("there is room");
        kymo_record::instrument(path, &selection).is_ok_and(|copy| copy.write(&output).is_ok())
    })
}

/// Another tool's file is refused, or becomes a readable run.
pub fn import(input: &[u8]) -> bool {
    with_file(input, |path| {
        let destination = Destination::at(&path.with_file_name("run"), false).expect("it is new");
        let written = Import::of(&[path])
            .and_then(|import| import.write(&destination, ImportOptions::default()));
        written
            .inspect(|_| _ = promises::check(destination.run()).expect("the import is readable"))
            .is_ok()
    })
}

/// Definitions of counters are refused, or each can be asked for.
pub fn counters(input: &[u8]) -> bool {
    let mut definitions = Definitions::default();
    let is_accepted = definitions
        .add("input", &String::from_utf8_lossy(input))
        .is_ok();
    for chip in [["GH100", "nvidia"], ["gfx942", "amd"]] {
        for definition in definitions.of_chip(&chip) {
            let formulas =
                Formulas::new(std::slice::from_ref(&definition.name), &definitions, &chip);
            formulas
                .iter()
                .for_each(|formula| _ = formula.first_with_instances());
        }
    }
    is_accepted
}

/// Rules for `kymo validate` are read, or refused with their file's name.
pub fn rules(input: &[u8]) -> bool {
    with_file(input, |path| {
        Rules::read(path)
            .inspect_err(|error| assert!(error.contains("input")))
            .is_ok()
    })
}

/// A config file or an input file of rocprofv3 is read, or refused with its name. The first byte
/// says which: from `0` to `5`, settings as text, JSON or XML, and jobs as text, YAML or JSON.
pub fn config(input: &[u8]) -> bool {
    const NAMES: [&str; 6] = [
        "in.cfg", "in.json", "in.xml", "in.txt", "in.yaml", "in.json",
    ];
    let Some((first, contents)) = input.split_first() else {
        return false;
    };
    let form = usize::from(*first) % NAMES.len();
    let check = if form < 3 {
        kymo_compat::fuzzing::check_config
    } else {
        kymo_compat::fuzzing::check_input
    };
    let name = NAMES[form];
    check(name, contents)
        .inspect_err(|error| assert!(error.to_string().contains(name), "{error}"))
        .is_ok()
}
