//! A function is its name, file and module, in reports, exports and comparisons.

use serde_json::Value;

use crate::support::{Folder, Recorded, pythons, repository, script, succeed};

fn sources() -> String {
    repository("crates/kymo/tests/programs/namesakes")
}

fn with_statics(flags: &str) -> Folder {
    let folder = Folder::new();
    folder.shell(&format!(
        "cc -O2 {flags} '{0}/main.c' '{0}/other.c' -o app",
        sources()
    ));
    folder
}

/// The members of `rows` whose names contain `name`, in the order of their labels.
fn called<'a>(rows: &'a Value, name: &str) -> Vec<&'a Value> {
    let has_name = |row: &&Value| row["name"].as_str().unwrap().contains(name);
    let mut found = Vec::from_iter(rows.as_array().unwrap().iter().filter(has_name));
    found.sort_by_key(|row| row["label"].as_str());
    found
}

fn labels<'a>(rows: &'a Value, name: &str) -> Vec<&'a str> {
    called(rows, name)
        .iter()
        .map(|row| row["label"].as_str().unwrap())
        .collect()
}

fn sampled<'a>(recorded: &'a Recorded) -> &'a Value {
    &recorded.report["samples"]["functions"]
}

#[test]
fn statics_stay_apart_and_the_copies_of_one_function_stay_together() {
    for flags in ["-g", "-g -flto", "-g -gsplit-dwarf -gz", ""] {
        let folder = with_statics(flags);
        let recorded = folder.sample(&["--functions"], &["./app"]);
        for rows in [sampled(&recorded), &recorded.report["regions"]] {
            let helpers = called(rows, "helper");
            assert!(
                helpers
                    .iter()
                    .all(|row| row["module"].as_str().unwrap().ends_with("/app"))
            );
            let files = Vec::from_iter(helpers.iter().map(|row| row["file"].as_str().unwrap()));
            let mut files = Vec::from_iter(files.into_iter().map(kymo_store::file_name));
            files.sort_unstable();
            assert_eq!(files, ["main.c", "other.c"], "{flags}");
            assert_eq!(labels(rows, "split"), ["split"], "{flags}");
        }
        assert_eq!(
            labels(sampled(&recorded), "helper"),
            ["helper [main.c]", "helper [other.c]"]
        );
        if flags == "-g" {
            assert_eq!(labels(sampled(&recorded), "in_header"), ["in_header"]);
            assert_eq!(labels(sampled(&recorded), "inlined"), ["inlined"]);
            assert_eq!(recorded.named("regions", "in_header")["calls"], 60);
        }
    }
}

#[test]
fn every_output_has_the_labels() {
    let folder = with_statics("-g");
    let recorded = folder.sample(&["--functions"], &["./app"]);
    let folded = recorded.labelled_folded();
    let [light, heavy] =
        ["main;helper [main.c]", "other;helper [other.c]"].map(|stack| folded.count(stack));
    assert!(light > 0 && heavy > light, "{:?}", folded.0);

    let mut outputs = vec![succeed(&mut folder.kymo(&["report", "run.kymo"]))];
    for format in [
        "perfetto", "chrome", "rocpd", "pprof", "firefox", "timemory",
    ] {
        outputs.push(folder.shell(&format!("gzip -cdf {}", recorded.export(format, &[]))));
    }
    succeed(&mut folder.kymo(&["report", "run.kymo", "--html", "page.html"]));
    outputs.push(folder.shell("cat page.html"));
    for (index, output) in outputs.iter().enumerate() {
        let has_both = output.contains("helper [main.c]") && output.contains("helper [other.c]");
        assert!(has_both && !output.contains("split ["), "output {index}");
    }

    for (wish, calls) in [("helper", 60), ("helper [other.c]", 30)] {
        let report = succeed(&mut folder.kymo(&["report", "run.kymo", "--json", "--within", wish]));
        let report: Value = serde_json::from_str(&report).unwrap();
        let found = called(&report["regions"], "helper")
            .into_iter()
            .flat_map(|row| row["calls"].as_u64());
        assert_eq!(found.sum::<u64>(), calls);
    }
}

#[test]
fn lambdas_and_closures_are_functions_of_their_own() {
    let folder = Folder::new();
    for compiler in ["g++ -O2 -g", "clang++ -O2 -g"] {
        folder.compile(compiler, "namesakes/lambdas.cpp", "app");
        let recorded = folder.sample(&[], &["./app"]);
        let lambdas = labels(sampled(&recorded), "::operator()");
        let owners = Vec::from_iter(lambdas.iter().flat_map(|label| label.split("::").next()));
        assert_eq!(
            owners,
            ["both()", "both()", "parse()", "solve()"],
            "{lambdas:?}"
        );
        assert_eq!(
            labels(sampled(&recorded), "twice"),
            ["twice(int)"],
            "{compiler}"
        );
    }
    folder.compile("rustc -O -g", "namesakes/closures.rs", "app");
    let recorded = folder.sample(&[], &["./app"]);
    let closures = called(sampled(&recorded), "closures::main::{");
    let mut lines = Vec::from_iter(closures.iter().flat_map(|row| row["first_line"].as_u64()));
    lines.sort_unstable();
    assert_eq!(lines, [11, 11, 12, 12], "{closures:#?}");
}

#[test]
fn python_functions_of_one_name_stay_apart() {
    let folder = Folder::new();
    for python in pythons() {
        let command = [&python, "-B", &script("namesakes/model.py")];
        let recorded = folder.sample(&["--python"], &command);
        let regions = &recorded.report["regions"];
        assert_eq!(
            labels(regions, "forward"),
            [
                "Decoder.forward",
                "Encoder.forward",
                "forward [layers.py]",
                "forward [model.py]"
            ]
        );
        // Before 3.11, sampled methods have bare names, and only their first lines differ.
        let mut lines = Vec::from_iter(
            called(sampled(&recorded), "forward")
                .iter()
                .flat_map(|row| row["first_line"].as_u64()),
        );
        lines.sort_unstable();
        assert_eq!(lines, [7, 8, 13, 18]);
        for rows in [regions, sampled(&recorded)] {
            let lambdas = labels(rows, "<lambda>");
            assert!(lambdas.contains(&"<lambda> [model.py:24]"), "{lambdas:?}");
            assert!(lambdas.contains(&"<lambda> [model.py:25]"), "{lambdas:?}");
            let modules = labels(rows, "<module>");
            assert!(modules.contains(&"<module> [layers.py]"), "{modules:?}");
            assert!(modules.contains(&"<module> [model.py]"), "{modules:?}");
        }
    }
}

#[test]
fn diff_matches_namesakes_after_a_move_an_edit_and_a_renaming() {
    let folder = Folder::new();
    for (build, lines, factor) in [("old", "", 3), ("new", "\\n\\n\\n", 12)] {
        folder.shell(&format!(
            "mkdir {build} && cp -r '{}' {build}/ && cd {build}/namesakes
             sed -i '1s/$/{lines}/' main.c other.c
             cc -O2 -g -DFACTOR={factor} main.c other.c -o ../{build}-app",
            sources()
        ));
        folder.sample(&["--functions"], &[&format!("{build}/{build}-app")]);
        folder.shell(&format!("mv run.kymo {build}.kymo"));
    }
    let report = succeed(&mut folder.kymo(&["diff", "old.kymo", "new.kymo", "--json"]));
    let report: Value = serde_json::from_str(&report).unwrap();
    for kind in ["function", "region"] {
        let helpers = called(&report["changes"], "helper");
        let helpers = Vec::from_iter(helpers.into_iter().filter(|row| row["kind"] == kind));
        let [same, slower] = helpers[..] else {
            panic!("{helpers:#?}")
        };
        assert!(
            same["percent"].is_f64() && same["label"] == "helper [main.c]",
            "{same}"
        );
        assert!(
            slower["change_ns"].as_i64() > same["change_ns"].as_i64(),
            "{slower}"
        );
        assert!(
            slower["percent"].is_f64() && slower["significant"] == true,
            "{slower}"
        );
    }
}
