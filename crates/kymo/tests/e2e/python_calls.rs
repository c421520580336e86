//! `--python`, and the packages in `api/python`.

use crate::support::{
    Folder, KYMO, Recorded, pythons, pythons_with_gevent, repository, script, status, succeed,
    text, tool,
};

const TRACED: [&str; 2] = ["--python", "--no-sample"];

fn python_regions(recorded: &Recorded) -> Vec<String> {
    let rows = recorded.rows("regions", &["category", "name", "calls"]);
    rows.iter()
        .filter_map(|it| Some(it.strip_prefix("python|")?.into()))
        .collect()
}

#[test]
fn every_call_of_fib_is_counted() {
    let folder = Folder::new();
    for python in pythons() {
        let recorded = folder.sample(&["--python"], &[&python, &repository("workloads/calls.py")]);
        assert!(python_regions(&recorded).contains(&"fib|1664079".into()));
        assert_eq!(recorded.nesting().callers("fib"), ["<module>", "fib"]);
    }
}

#[test]
fn generators_tasks_exceptions_threads_and_children() {
    let folder = Folder::new();
    for python in pythons() {
        let recorded = folder.trace_with(&TRACED, &[&python, &script("calling.py"), "kinds"]);
        assert_eq!(
            recorded.nesting().callers("leaf"),
            ["kinds", "numbers", "task", "work"]
        );
        match recorded.calls("Table.__getitem__") {
            300 => {}
            _ => recorded.assert_gap("__getitem__"),
        }
        let endings = "SELECT name, extdata ->> 'ending', COUNT(*) FROM regions
            WHERE name IN ('numbers', 'fail', 'task') GROUP BY 1, 2";
        assert_eq!(
            recorded.rocpd(&[], &[endings]),
            [
                "fail|unwound|15",
                "numbers|returned|2",
                "numbers|suspended|10",
                "task|returned|4",
                "task|suspended|12"
            ]
        );
    }
}

#[test]
fn tracebacks_recursion_and_a_scripts_own_tools_are_unchanged() {
    let (folder, calling) = (Folder::new(), script("calling.py"));
    for python in pythons() {
        let command = [&python, "-X", "dev", &calling, "traceback"];
        let alone = text(&folder.command(&command).output().unwrap().stderr);
        let recorded =
            folder.record_unchanged(&["--python-arguments", "--python-c-calls"], &command);
        assert!(alone.ends_with("planted\n") && text(&recorded.output.stderr).starts_with(&alone));
        folder.trace_with(&TRACED, &[&python, &calling, "deep"]);
        folder.trace_with(&TRACED, &[&python, &calling, "own_tools"]);
        let recorded = folder.sample(&["--python-c-calls"], &[&python, &calling, "own_tools"]);
        recorded.assert_counts();
        assert_eq!(recorded.nesting().callers("counted"), ["own_tools"]);
    }
}

#[test]
fn calls_of_c_functions_and_arguments() {
    let folder = Folder::new();
    for python in pythons() {
        let options = [
            "--python=^(details|shown|divmod|leaf)$",
            "--python-c-calls",
            "--python-arguments",
        ];
        let recorded = folder.sample(&options, &[&python, &script("calling.py"), "details"]);
        assert_eq!(
            python_regions(&recorded),
            ["details|1", "divmod|101", "leaf|1", "shown|1"]
        );
        assert_eq!(recorded.nesting().callers("leaf"), ["details"]);
        let arguments = "SELECT a.name, value FROM region_args a JOIN regions r USING (id)
            WHERE r.name = 'shown' AND a.name != 'number' ORDER BY 1";
        let text = format!("text|{}", "é".repeat(48));
        assert_eq!(
            recorded.rocpd(&[], &[arguments]),
            ["flag|True", "other|<Table>", "real|0.5", &text]
        );
    }
}

#[test]
fn arguments_do_not_crowd_out_the_names_of_functions() {
    let (folder, options) = (Folder::new(), ["--python-arguments", "--no-sample"]);
    let recorded = folder.sample(
        &options,
        &[&tool("python"), &script("calling.py"), "many_texts"],
    );
    assert_eq!(["take", "slow"].map(|it| recorded.calls(it)), [210_000, 1]);
    recorded.assert_gap("arguments stand as [other]");
}

#[test]
fn a_script_is_traced_in_a_folder_that_is_named_like_kymos_packages() {
    let folder = Folder::new();
    for name in ["kymo", "rocprofsys"] {
        folder.shell(&format!(
            "mkdir {name}; cp '{}' {name}",
            script("calling.py")
        ));
        let (python, copy) = (tool("python"), format!("{name}/calling.py"));
        assert_eq!(
            folder
                .sample(&TRACED, &[&python, &copy, "details"])
                .calls("shown"),
            1,
            "{name}"
        );
    }
}

#[test]
fn filters_windows_and_budgets_apply() {
    let (folder, calling) = (Folder::new(), script("calling.py"));
    for python in [pythons().nth(1).unwrap_or(tool("python")), tool("python")] {
        let regions = |options: &[&str], work| {
            let options = [options, &["--python-modules", "^calling.py$"]].concat();
            python_regions(&folder.sample(&options, &[&python, &calling, work]))
        };
        assert_eq!(
            regions(&["--python-exclude", "^(leaf|<.*|Table)$"], "hot"),
            ["hot|1", "slow|300", "work|300"]
        );
        assert_eq!(
            regions(&["--during", "^late$"], "phases"),
            ["late|1", "leaf|1"]
        );
        assert_eq!(regions(&["--delay", "1.4"], "phases"), ["late|1", "leaf|1"]);
        assert!(regions(&["--python-exclude-modules", "calling"], "details").is_empty());
        folder
            .recorded()
            .assert_gap("No Python function that ran matches");

        regions(&["--budget", "5"], "hot");
        let recorded = folder.recorded();
        assert_eq!(recorded.rows("unpatched", &["name"]), ["leaf"]);
        assert!(recorded.calls("leaf") < 1_500_000 && recorded.calls("work") == 300);
        assert_eq!(recorded.nesting().callers("slow"), ["hot"]);
    }
    folder
        .sample(&TRACED, &["true"])
        .assert_gap("no known CPython ran");
}

fn with_packages<'a>(python: &'a str, path: &'a str, words: &[&'a str]) -> Vec<&'a str> {
    [&["env", path, "PYTHONDONTWRITEBYTECODE=1", python], words].concat()
}

#[test]
fn the_kymo_package_names_regions_and_opens_windows() {
    let (folder, path) = (
        Folder::new(),
        format!("PYTHONPATH={}", repository("api/python")),
    );
    let (python, regions) = (pythons().next().unwrap(), script("regions.py"));
    let command = with_packages(&python, &path, &[&regions, "own"]);
    let recorded = folder.record_unchanged(&["--python-modules", "regions|kymo/"], &command);
    let counts = ["étape", "mark", "windowed", "region.__enter__"].map(|it| recorded.calls(it));
    assert_eq!(counts, [1, 2, 1, 0]);
    assert_eq!(
        recorded.nesting().callers("decorated"),
        ["decorated", "étape"]
    );

    let recorded = folder.sample(&["--profiler-api"], &command);
    assert_eq!(recorded.region_names(), ["awaited", "windowed"]);
    assert!(recorded.region("awaited", "total_ns") >= 20_000_000);
}

#[test]
fn scripts_for_rocprofsys_record_unchanged() {
    let (folder, path) = (
        Folder::with_fib(),
        format!("PYTHONPATH={}", repository("api/python")),
    );
    let (python, regions) = (pythons().next().unwrap(), script("regions.py"));
    let recorded =
        folder.record_unchanged(&[], &with_packages(&python, &path, &[&regions, "amds"]));
    assert_eq!(
        python_regions(&recorded),
        [
            "fib(n=0)|1",
            "fib(n=1)|2",
            "fib(n=2)|1",
            "fib(n=3)|1",
            "helper()|1",
            "run()|1"
        ]
    );
    assert_eq!(recorded.nesting().callers("fib(n=3)"), ["marked"]);

    let launch = |options: &[&str]| {
        let words = [
            &["-m", "rocprofsys"],
            options,
            &["--", &regions, "launched"],
        ]
        .concat();
        let recorded = folder.record(&[], &with_packages(&python, &path, &words));
        assert_eq!(
            status(&recorded.output),
            3,
            "{}",
            text(&recorded.output.stderr)
        );
        python_regions(&recorded)
    };
    assert_eq!(launch(&["-b", "--label", "file"]), ["[fib][regions.py]|3"]);
    assert_eq!(
        launch(&["-R", "^(helper|abs)$", "--trace-c", "-a"]),
        ["abs|1", "helper|1"]
    );
    let annotations =
        "SELECT COUNT(*) FROM region_args a JOIN regions r USING (id) WHERE r.name = 'helper'";
    assert_eq!(folder.recorded().rocpd(&[], &[annotations]), ["6"]);

    let search = format!(
        "PATH={}",
        std::path::Path::new(KYMO).parent().unwrap().display()
    );
    let alone = [
        "env",
        &search,
        &path,
        &python,
        "-B",
        "-m",
        "rocprofsys",
        &regions,
        "run",
    ];
    assert_eq!(succeed(&mut folder.command(&alone)), "2\n");
    assert!(folder.path("python.kymo").exists());

    folder.sample(&["--coverage", "function"], &["./fib", "10"]);
    let covered = with_packages(&python, &path, &[&regions, "covered"]);
    assert_eq!(succeed(&mut folder.command(&covered)), "fib 354 True\n");
}

#[test]
fn a_decorated_generator_is_timed_to_its_end_and_a_script_keeps_its_dashes() {
    let folder = Folder::new();
    let script = "import kymo, sys, time\n@kymo.region('load')\ndef load():\n    yield time.sleep(0.05)\nprint(*load(), *sys.argv[1:])";
    folder.write("app.py", script);
    let (path, python) = (
        crate::support::repository("api/python"),
        crate::support::tool("python"),
    );
    let command = [
        "env",
        &format!("PYTHONPATH={path}"),
        &python,
        "-B",
        "-m",
        "rocprofsys",
        "app.py",
        "--",
        "x",
    ];
    let recorded = folder.sample(&[], &command);
    assert_eq!(recorded.printed(), ["None", "--", "x"]);
    let marked = recorded
        .list("regions")
        .iter()
        .find(|it| it["category"] == "user")
        .unwrap();
    assert!(marked["total_ns"].as_u64() >= Some(50_000_000), "{marked}");
}

#[test]
fn a_greenlets_calls_are_suspended_while_another_runs() {
    let (folder, greenlets) = (Folder::new(), script("greenlets.py"));
    let slices = "SELECT name, extdata ->> 'ending', COUNT(*) FROM regions
        WHERE name IN ('light', 'heavy') GROUP BY 1, 2";
    for python in pythons_with_gevent() {
        for kind in ["with_gevent", "with_own_tracer", "in_a_thread"] {
            let options = ["--python-modules", "greenlets", "--no-sample"];
            let recorded = folder.sample(&options, &[&python, &greenlets, kind]);
            assert_eq!(
                (recorded.calls("light"), recorded.calls("heavy")),
                (10, 10),
                "{kind}"
            );
            let nesting = recorded.nesting();
            for name in ["light", "heavy"] {
                assert_eq!(nesting.callers(name), ["repeat"], "{kind}");
                assert_eq!(nesting.callers(&format!("{name}_work")), [name], "{kind}");
            }
            assert_eq!(
                nesting.callers("repeat").len(),
                1,
                "{kind}: it is under the root alone"
            );
            assert_eq!(
                recorded.rocpd(&[], &[slices]),
                [
                    "heavy|returned|10",
                    "heavy|suspended|10",
                    "light|returned|10",
                    "light|suspended|10"
                ]
            );
        }
    }
}
