//! How soon input that is past a stated limit is refused, with a gigabyte of address space.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::row::Row;
use crate::workbench::Workbench;

const IMPORT: &str = "import input -o run";
const COUNT: &str = "run -o run --extra-counters input --gpu-counters a -- true";
const VALIDATE: &str = "validate absent.db -r input";
const EVENTS: &str = r#"{"traceEvents": [{"ph":"i","ts":1},"#;
const EXPRESSION: &str = "a: {architectures: {nvidia: {expression: '";

/// The file has a start, a piece that repeats with its number in place of `#`, and an end.
type Case<'a> = (&'a str, &'a str, [&'a str; 3], usize, &'a str);

pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    let event = |field: &str| format!(r#"{{"ph":"i","ts":1,{field}}},"#);
    let [pid, tid, name] = ["\"pid\":#", "\"tid\":#", "\"name\":\"#\""].map(event);
    let long_name = name.replace('#', &("#".to_owned() + &"x".repeat(1 << 20)));
    let [letters, brackets] = ["x", "["].map(|it| it.repeat(1 << 20));
    let value = format!("{EVENTS}\"");
    let cases: [Case; 12] = [
        (
            "a JSON value of 1.1 GB",
            IMPORT,
            [&value, &letters, "\"]}"],
            1050,
            "over 16 MiB",
        ),
        (
            "JSON that is a million deep",
            IMPORT,
            [EVENTS, &brackets, ""],
            1,
            "over 100 deep",
        ),
        (
            "a line of CSV of 1.1 GB",
            IMPORT,
            ["", &letters, ""],
            1050,
            "over 1 MiB",
        ),
        (
            "a million processes",
            IMPORT,
            [EVENTS, &pid, "{}]}"],
            1 << 20,
            "processes",
        ),
        (
            "two million threads",
            IMPORT,
            [EVENTS, &tid, "{}]}"],
            2 << 20,
            "threads",
        ),
        (
            "four million names",
            IMPORT,
            [EVENTS, &name, "{}]}"],
            4 << 20,
            " names",
        ),
        (
            "1.1 GB of names",
            IMPORT,
            [EVENTS, &long_name, "{}]}"],
            1050,
            "bytes of names",
        ),
        (
            "counters' definitions of 1.1 GB",
            COUNT,
            ["", &letters, ""],
            1050,
            "over 4 MiB",
        ),
        (
            "YAML that is 100,000 deep",
            COUNT,
            ["", "- ", "a"],
            100_000,
            "deep",
        ),
        (
            "an expression that is a million deep",
            COUNT,
            [EXPRESSION, "(", "'}}}"],
            1 << 20,
            "deep",
        ),
        (
            "rules of 1.1 GB",
            VALIDATE,
            ["", &letters, ""],
            1050,
            "over 4 MiB",
        ),
        (
            "rules that are a million deep",
            VALIDATE,
            ["{\"required_tables\":", &brackets, ""],
            1,
            "malformed",
        ),
    ];
    cases.into_iter().map(|case| refuse(bench, case)).collect()
}

fn refuse(bench: &Workbench, (what, line, [start, piece, end], count, words): Case) -> Result<Row> {
    let mut file = BufWriter::new(File::create(bench.path("input"))?);
    file.write_all(start.as_bytes())?;
    (0..count).try_for_each(|it| file.write_all(piece.replace('#', &it.to_string()).as_bytes()))?;
    file.write_all(end.as_bytes())?;
    file.flush()?;
    let began = Instant::now();
    let status = bench
        .command(&format!("prlimit --as=1000000000 kymo {line}"), &[])?
        .status()?;
    let (seconds, said) = (began.elapsed().as_secs_f64(), bench.text("stderr")?);
    ensure!(
        matches!(status.code(), Some(1 | 125)) && said.contains(words),
        "{what}: {said}"
    );
    Ok(Row::new(&format!("Refusing {what}"), seconds, "s").at_most(10.0))
}
