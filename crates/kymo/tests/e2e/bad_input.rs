//! Bad input gets one message with its cause and its remedy, and nothing is lost.

use std::fs;
use std::path::PathBuf;

use crate::support::{Folder, KYMO, Recorded, assert_refused, status, succeed, text};

fn stored(folder: &Folder, name: &str) -> PathBuf {
    fs::read_dir(folder.path("run.kymo")).unwrap().next().unwrap().unwrap().path().join(name)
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
    assert_refused(&folder, &["run", "-o", "run.kymo", "--", "./data"], 126, &["denied", "chmod"]);
    assert!(!folder.path("run.kymo").exists());

    let old = folder.record(&["--functions"], &["./fib", "10"]);
    assert_refused(&folder, &["run", "-o", "run.kymo", "--force", "--", "./absent"], 127, &[]);
    assert_refused(
        &folder,
        &["run", "-o", "run.kymo", "--", "./fib", "5"],
        125,
        &["exists", "--force"],
    );
    assert_eq!(Recorded::new(&folder, old.output).report, old.report);
    assert_eq!(folder.record(&["--functions"], &["./fib", "5"]).calls("fib"), 15);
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
    assert_eq!(fs::read(folder.path("thesis/part-1/catalog")).unwrap(), b"years of work");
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
        ("--sample-event=page-fautls", ["no event", "nearest are page-faults"]),
        ("--cpu-counters=cycles,PAPI_TOT_CYCLES", ["PAPI_TOT_CYCLES", "nearest are PAPI_TOT_CYC"]),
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
        assert_refused(&folder, &export(&["-o", "run.kymo", "--force"]), 1, &["not a plain file"]);
        assert_refused(&folder, &export(&["-o", "absent/file"]), 1, &["cannot write", "-o"]);
        assert_refused(&folder, &export(&["-o", "new", "--from", "2", "--to", "1"]), 2, &["--to"]);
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
fn runs_that_are_absent_corrupt_or_newer() {
    let folder = Folder::with_fib();
    assert_refused(&folder, &["report", "absent"], 1, &["cannot read", "Check the path"]);
    assert_refused(&folder, &["report", "fib"], 1, &["not a Kymo run"]);
    folder.record(&["--functions"], &["./fib", "20"]);
    for path in ["catalog", "events-000000"].map(|name| stored(&folder, name)) {
        let whole = fs::read(&path).unwrap();
        for (offset, words) in [(5, ["newer", "Upgrade"]), (70, ["corrupt", "truncate"])] {
            let mut bytes = whole.clone();
            bytes[offset] ^= 1;
            fs::write(&path, bytes).unwrap();
            assert_refused(&folder, &["report", "run.kymo"], 1, &words);
            assert_refused(
                &folder,
                &["export", "run.kymo", "--format", "rocpd", "-o", "db"],
                1,
                &words,
            );
            assert!(!folder.path("db").exists());
        }
        fs::write(&path, whole).unwrap();
    }
}

#[test]
fn a_cut_run_opens_as_far_as_it_goes() {
    let folder = Folder::with_fib();
    let whole = folder.record(&["--functions"], &["./fib", "24"]);
    let events = fs::File::options().write(true).open(stored(&folder, "events-000000")).unwrap();
    events.set_len(events.metadata().unwrap().len() / 2).unwrap();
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
    folder.write("processes.json", events(r#"{"ph":"i","ts":1,"pid":N}"#, 70_000));
    folder.shell("truncate -s 2G huge.csv");
    for (arguments, words) in [
        ("import processes.json -o run.kymo", "over 65536 processes"),
        ("import huge.csv -o run.kymo", "huge.csv"),
        ("validate a.db -r /dev/zero", "over 4 MiB"),
        ("run --gpu-counters a --extra-counters /dev/zero -- true", "over 4 MiB"),
    ] {
        let mut capped = folder.command(&["prlimit", "--as=1000000000", KYMO]);
        let output = capped.args(arguments.split(' ')).output().unwrap();
        let said = text(&output.stderr);
        assert!(matches!(status(&output), 1 | 125) && said.contains(words), "{arguments}: {said}");
    }
}
