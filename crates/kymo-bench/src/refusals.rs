//! The section `refusals`: how soon Kymo refuses input that is past one of its stated limits.
//!
//! Each command gets a gigabyte of address space, so it must refuse without loading the input.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::row::Row;
use crate::workbench::Workbench;

// The commands that read the file `input`.
const IMPORT: &str = "import input -o run";
const COUNT: &str = "run -o run --extra-counters input --gpu-counters a -- true";
const VALIDATE: &str = "validate absent.db -r input";

// The starts of a Chrome trace and of a derived counter's definition.
const EVENTS: &str = r#"{"traceEvents": [{"ph":"i","ts":1},"#;
const EXPRESSION: &str = "a: {architectures: {nvidia: {expression: '";

/// An input that is too large or too deep, and what Kymo must say of it.
struct Oversized<'a> {
    description: &'a str,
    /// The arguments of `kymo`.
    command: &'a str,
    /// The file has `start`, then `piece` repeated with its number in place of `#`, then `end`.
    start: &'a str,
    piece: &'a str,
    repeats: usize,
    end: &'a str,
    /// A part of the error message.
    expected: &'a str,
}

/// Measures the refusal of each kind of input.
pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    let event = |field: &str| format!(r#"{{"ph":"i","ts":1,{field}}},"#);
    let [pid, tid, name] = ["\"pid\":#", "\"tid\":#", "\"name\":\"#\""].map(event);
    let long_name = name.replace('#', &("#".to_owned() + &"x".repeat(1 << 20)));
    let [letters, brackets] = ["x", "["].map(|text| text.repeat(1 << 20));
    let value = format!("{EVENTS}\"");
    let cases = [
        Oversized {
            description: "a JSON value of 1.1 GB",
            command: IMPORT,
            start: &value,
            piece: &letters,
            repeats: 1050,
            end: "\"]}",
            expected: "over 16 MiB",
        },
        Oversized {
            description: "JSON that is a million deep",
            command: IMPORT,
            start: EVENTS,
            piece: &brackets,
            repeats: 1,
            end: "",
            expected: "over 100 deep",
        },
        Oversized {
            description: "a line of CSV of 1.1 GB",
            command: IMPORT,
            start: "",
            piece: &letters,
            repeats: 1050,
            end: "",
            expected: "over 1 MiB",
        },
        Oversized {
            description: "a million processes",
            command: IMPORT,
            start: EVENTS,
            piece: &pid,
            repeats: 1 << 20,
            end: "{}]}",
            expected: "processes",
        },
        Oversized {
            description: "two million threads",
            command: IMPORT,
            start: EVENTS,
            piece: &tid,
            repeats: 2 << 20,
            end: "{}]}",
            expected: "threads",
        },
        Oversized {
            description: "four million names",
            command: IMPORT,
            start: EVENTS,
            piece: &name,
            repeats: 4 << 20,
            end: "{}]}",
            expected: " names",
        },
        Oversized {
            description: "1.1 GB of names",
            command: IMPORT,
            start: EVENTS,
            piece: &long_name,
            repeats: 1050,
            end: "{}]}",
            expected: "bytes of names",
        },
        Oversized {
            description: "counters' definitions of 1.1 GB",
            command: COUNT,
            start: "",
            piece: &letters,
            repeats: 1050,
            end: "",
            expected: "over 4 MiB",
        },
        Oversized {
            description: "YAML that is 100,000 deep",
            command: COUNT,
            start: "",
            piece: "- ",
            repeats: 100_000,
            end: "a",
            expected: "deep",
        },
        Oversized {
            description: "an expression that is a million deep",
            command: COUNT,
            start: EXPRESSION,
            piece: "(",
            repeats: 1 << 20,
            end: "'}}}",
            expected: "deep",
        },
        Oversized {
            description: "rules of 1.1 GB",
            command: VALIDATE,
            start: "",
            piece: &letters,
            repeats: 1050,
            end: "",
            expected: "over 4 MiB",
        },
        Oversized {
            description: "rules that are a million deep",
            command: VALIDATE,
            start: "{\"required_tables\":",
            piece: &brackets,
            repeats: 1,
            end: "",
            expected: "malformed",
        },
    ];
    cases.iter().map(|case| refuse(bench, case)).collect()
}

fn refuse(bench: &Workbench, case: &Oversized) -> Result<Row> {
    let mut file = BufWriter::new(File::create(bench.path("input"))?);
    file.write_all(case.start.as_bytes())?;
    for number in 0..case.repeats {
        file.write_all(case.piece.replace('#', &number.to_string()).as_bytes())?;
    }
    file.write_all(case.end.as_bytes())?;
    file.flush()?;

    let line = format!("prlimit --as=1000000000 kymo {}", case.command);
    let began = Instant::now();
    let status = bench.command(&line, &[])?.status()?;
    let seconds = began.elapsed().as_secs_f64();
    let message = bench.text("stderr")?;
    let description = case.description;
    // `kymo run` fails with 125, to stand apart from its program's own exit codes.
    ensure!(
        matches!(status.code(), Some(1 | 125)) && message.contains(case.expected),
        "{description}: {message}"
    );
    Ok(Row::new(&format!("Refusing {description}"), seconds, "s").at_most(10.0))
}
