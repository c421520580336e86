//! Bad input gets one message with its cause and its remedy, and nothing is lost.

use std::fs;
use std::path::PathBuf;

use crate::support::{Folder, KYMO, Recorded, assert_refused, status, succeed, text};

fn stored(folder: &Folder, name: &str) -> PathBuf {
    fs::read_dir(folder.path("run.kymo"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path()
        .join(name)
}

#[test]
fn a_program_that_cannot_run_leaves_no_run_and_keeps_the_old_one() {
    let folder = Folder::with_fib();
    fs::write(folder.path("data"), "").unwrap();
    assert_refused(
        &folder,
        &["run", "-o", "run.kymo", "--", "./absent"],
        127,
        &["not found", "Check"],
    );
    assert_refused(
        &folder,
        &["run", "-o", "run.kymo", "--", "./data"],
        126,
        &["denied", "chmod"],
    );
    assert!(!folder.path("run.kymo").exists());

    let old = folder.record(&["--functions"], &["./fib", "10"]);
    assert_refused(
        &folder,
        &["run", "-o", "run.kymo", "--force", "--", "./absent"],
        127,
        &[],
    );
    assert_refused(
        &folder,
        &["run", "-o", "run.kymo", "--", "./fib", "5"],
        125,
        &["exists", "--force"],
    );
    assert_eq!(Recorded::new(&folder, old.output).report, old.report);
    assert_eq!(
        folder
            .record(&["--functions"], &["./fib", "5"])
            .calls("fib"),
        15
    );
}

#[test]
fn force_never_removes_what_is_not_a_run() {
    let folder = Folder::new();
    fs::create_dir_all(folder.path("thesis/part-1")).unwrap();
    fs::write(folder.path("thesis/part-1/catalog"), "years of work").unwrap();
    for output in ["thesis", "thesis/part-1/catalog", "."] {
        assert_refused(
            &folder,
            &["run", "--force", "-o", output, "true"],
            125,
            &["not a Kymo run", "-o"],
        );
    }
    assert_eq!(
        fs::read(folder.path("thesis/part-1/catalog")).unwrap(),
        b"years of work"
    );
}

#[test]
fn runs_without_a_name_are_numbered() {
    let folder = Folder::new();
    (0..2).for_each(|_| _ = succeed(&mut folder.kymo(&["run", "true"])));
    assert!(folder.path("true.kymo").exists() && folder.path("true-2.kymo").exists());
}

#[test]
fn bad_options_stop_before_the_program_starts() {
    let folder = Folder::new();
    for (option, words) in [
        ("--output=absent/run.kymo", ["cannot write", "-o"]),
        ("--functions=(", ["unclosed group", "regular expression"]),
        ("--libraries=*.so", ["--libraries", "regular expression"]),
        ("--max-size=lots", ["--max-size", "500M"]),
        ("--frequency=0", ["from 1 to", "Use 1,"]),
        ("--frequency=9999999", ["perf_event_max_sample_rate", "Use"]),
        ("--frequency=fast", ["from 1 to", "Use 1000,"]),
        ("--stack-copy=1M", ["4K", "63K"]),
        ("--sample-period=5", ["nanoseconds", "no less than"]),
        (
            "--sample-event=page-fautls",
            ["no event", "nearest are page-faults"],
        ),
        (
            "--cpu-counters=cycles,PAPI_TOT_CYCLES",
            ["PAPI_TOT_CYCLES", "nearest are PAPI_TOT_CYC"],
        ),
        ("--sample-threads=3-1", ["0,2-4", "regular expression"]),
    ] {
        assert_refused(&folder, &["run", option, "--", "touch", "ran"], 125, &words);
    }
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 0);
}

#[test]
fn an_export_overwrites_nothing_and_leaves_nothing_behind() {
    let folder = Folder::new();
    folder.record(&[], &["true"]);
    fs::write(folder.path("kept"), "mine").unwrap();
    for format in ["perfetto", "rocpd"] {
        let export =
            |more: &[&'static str]| [&["export", "run.kymo", "--format", format], more].concat();
        assert_refused(&folder, &export(&["-o", "kept"]), 1, &["exists", "--force"]);
        assert_refused(
            &folder,
            &export(&["-o", "run.kymo", "--force"]),
            1,
            &["not a plain file"],
        );
        assert_refused(
            &folder,
            &export(&["-o", "absent/file"]),
            1,
            &["cannot write", "-o"],
        );
        assert_refused(
            &folder,
            &export(&["-o", "new", "--from", "2", "--to", "1"]),
            2,
            &["--to"],
        );
    }
    assert_refused(
        &folder,
        &["export", "run.kymo", "--format", "pdf", "-o", "new"],
        2,
        &["perfetto"],
    );
    assert_eq!(fs::read(folder.path("kept")).unwrap(), b"mine");
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 2);
}

#[test]
fn runs_that_are_absent_or_newer() {
    let folder = Folder::with_fib();
    assert_refused(
        &folder,
        &["report", "absent"],
        1,
        &["cannot read", "Check the path"],
    );
    assert_refused(&folder, &["report", "fib"], 1, &["not a Kymo run"]);
    folder.record(&["--functions"], &["./fib", "20"]);
    for path in ["catalog", "events-000000"].map(|name| stored(&folder, name)) {
        let mut bytes = fs::read(&path).unwrap();
        bytes[5] ^= 1;
        fs::write(&path, bytes).unwrap();
    }
    let words = ["newer", "Upgrade"];
    assert_refused(&folder, &["report", "run.kymo"], 1, &words);
    assert_refused(
        &folder,
        &["export", "run.kymo", "--format", "rocpd", "-o", "db"],
        1,
        &words,
    );
    assert!(!folder.path("db").exists());
}

#[test]
fn a_cut_run_opens_as_far_as_it_goes() {
    let folder = Folder::with_fib();
    let whole = folder.record(&["--functions"], &["./fib", "24"]);
    let events = fs::File::options()
        .write(true)
        .open(stored(&folder, "events-000000"))
        .unwrap();
    events
        .set_len(events.metadata().unwrap().len() / 2)
        .unwrap();
    let calls = whole.calls("fib");
    let cut = Recorded::new(&folder, whole.output);
    assert_eq!(cut.report["complete"], false);
    assert!((calls / 4..calls * 3 / 4).contains(&cut.calls("fib")));
    assert_eq!(
        cut.perfetto(&[], &["SELECT COUNT(*) FROM slice WHERE name = 'fib'"]),
        [cut.calls("fib").to_string()]
    );
}

/// The benchmark has the limits that take seconds to reach.
#[test]
fn input_without_end_is_refused_within_a_gigabyte() {
    let folder = Folder::new();
    let events = |event: &str, count| {
        let all = (0..count).map(|it: u32| event.replace('N', &it.to_string()));
        format!("[{}]", Vec::from_iter(all).join(","))
    };
    folder.write(
        "processes.json",
        events(r#"{"ph":"i","ts":1,"pid":N}"#, 70_000),
    );
    folder.shell("truncate -s 2G huge.csv");
    let lines = |count: usize, line: &dyn Fn(usize) -> String| {
        String::from_iter((1..=count).map(|it| line(it) + "\n"))
    };
    let aliases = |count, form: &str| {
        let line = |it| {
            format!(
                "a{it}: &a{it} {}",
                form.replace('*', &format!("*a{}", it - 1))
            )
        };
        "a0: &a0 x\n".to_owned() + &lines(count, &line)
    };
    let entity = |it| format!("<!ENTITY a{it} '{}'>", format!("&a{};", it - 1).repeat(9));
    let groups = format!("[{}[1]]", "[1],".repeat(900));
    for (name, contents) in [
        ("deep.yaml", "- ".repeat(100_000)),
        ("doubling.yaml", aliases(60, "[*, *]")),
        ("deepening.yaml", aliases(5000, "[*]")),
        ("many.txt", "pmc: A\n".repeat(140_000)),
        (
            "shared.json",
            format!(
                r#"{{"jobs": [{{"preload": [{}1], "pmc_groups": {groups}}}]}}"#,
                "1,".repeat(100_000)
            ),
        ),
        ("deep.json", "[".repeat(100_000)),
        (
            "wide.json",
            format!("[{}1]", r#"{"a":1},"#.repeat(2_000_000)),
        ),
        ("deep.xml", "<a>".repeat(90_000) + &"</a>".repeat(90_000)),
        (
            "wide.xml",
            format!("<settings>{}</settings>", "<a/>".repeat(100_000)),
        ),
        (
            "spaces.xml",
            lines(60_000, &|it| format!("<a xmlns:n{it}='{it}'>")),
        ),
        (
            "entities.xml",
            format!(
                "<!DOCTYPE a [<!ENTITY a0 'x'>{}]><a>&a9;</a>",
                lines(9, &entity)
            ),
        ),
        (
            "copies.cfg",
            format!(
                "$a = {}\n{}",
                "x".repeat(60_000),
                lines(30_000, &|it| format!("$a{it} = $a"))
            ),
        ),
        (
            "keys.cfg",
            format!(
                "ROCPROFSYS_INPUT_PREFIX = {}\nROCPROFSYS_OUTPUT_PREFIX = {}",
                "x".repeat(1 << 20),
                "%cfg{INPUT_PREFIX}%".repeat(2000)
            ),
        ),
    ] {
        folder.write(name, contents);
    }
    for (arguments, words) in [
        ("import processes.json -o run.kymo", "over 65536 processes"),
        ("import huge.csv -o run.kymo", "huge.csv"),
        ("validate a.db -r /dev/zero", "over 4 MiB"),
        (
            "run --gpu-counters a --extra-counters /dev/zero -- true",
            "over 4 MiB",
        ),
        (
            "run --gpu-counters a --extra-counters doubling.yaml -- true",
            "over 32 MiB",
        ),
        (
            "compat rocprofv3 -i deep.yaml -- true",
            "deep.yaml:1: it is nested more than 32",
        ),
        ("compat rocprofv3 -i doubling.yaml -- true", "over 32 MiB"),
        (
            "compat rocprofv3 -i deepening.yaml -- true",
            "deepening.yaml:33: it is nested",
        ),
        ("compat rocprofv3 -i many.txt -- true", "over 1000 jobs"),
        (
            "compat rocprofv3 -i shared.json -- true",
            "over 4096 values in a job",
        ),
        ("compat rocprofv3 -i wide.json -- true", "over 1 MiB"),
        (
            "compat rocprof-sys-run -c deep.json -- true",
            "recursion limit",
        ),
        (
            "compat rocprof-sys-run -c wide.json -- true",
            "over 200000 values",
        ),
        (
            "compat rocprof-sys-run -c deep.xml -- true",
            "no <settings>",
        ),
        (
            "compat rocprof-sys-run -c wide.xml -- true",
            "over 4096 settings",
        ),
        (
            "compat rocprof-sys-run -c spaces.xml -- true",
            "over 10000 attributes",
        ),
        ("compat rocprof-sys-run -c entities.xml -- true", "DTD"),
        (
            "compat rocprof-sys-run -c copies.cfg -- true",
            "over 4096 settings",
        ),
        ("compat rocprof-sys-run -c keys.cfg -- true", "over 16 MiB"),
    ] {
        let mut capped = folder.command(&["prlimit", "--as=1000000000", KYMO]);
        let output = capped.args(arguments.split(' ')).output().unwrap();
        let said = text(&output.stderr);
        assert!(
            matches!(status(&output), 1 | 125) && said.contains(words),
            "{arguments}: {said}"
        );
    }
}

#[test]
fn a_shell_reads_each_quoted_word_back() {
    use std::os::unix::ffi::OsStrExt;

    use kymo_report::terminal::{printable, quoted};

    for word in [
        &b""[..],
        b"=a",
        b"it's $(x) \\n",
        b"two\nlines\t'\"\\",
        b"\x1b[2J\xff7",
    ] {
        let quoted = quoted(std::ffi::OsStr::from_bytes(word));
        let read = std::process::Command::new("bash")
            .args(["-c", &format!("printf %s {quoted}")])
            .output()
            .unwrap();
        assert_eq!(read.stdout, word);
        assert_eq!(printable(&quoted), quoted);
    }
}
