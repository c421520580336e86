//! rocprof-sys-causal

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Ran, Site};
use crate::support::repository;

fn with_progress() -> Site {
    let site = Site::new();
    let linked = "-Iamd/include -Lamd/lib -Wl,--no-as-needed,-rpath,amd/lib -lrocprof-sys-user";
    site.compile(
        &format!("cc -O2 -g -I{} {linked}", repository("api/include")),
        "progress.c",
        "app",
    );
    site
}

fn records(ran: &Ran, name: &str) -> Vec<Value> {
    ran.json(&format!("causal/{name}.json"))["rocprofsys"]["causal"]["records"]
        .as_array()
        .unwrap()
        .clone()
}

/// The functions that were sampled in scope.
fn candidates(record: &Value) -> String {
    let names = record["samples"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["info"]["dfunc"].as_str().unwrap());
    Vec::from_iter(BTreeSet::from_iter(names.filter(|it| ["serve", "tidy"].contains(it)))).join(" ")
}

#[test]
fn each_variant_is_run_and_adds_its_record() {
    let site = with_progress();
    let ran = site.run("rocprof-sys-causal -e -n 2 -s 50 -F serve 'serve;tidy' -o mine -g out/configs -- ./app 0.15");
    let files = "causal/mine.coz causal/mine.json causal/mine.kymo configs/causal-0.cfg configs/causal-1.cfg configs/causal-2.cfg configs/causal-3.cfg";
    assert_eq!([&ran.files(), &ran.stdout], [files, &"done\n".repeat(4)]);
    let all = records(&ran, "mine");
    assert_eq!(
        Vec::from_iter(all.iter().map(candidates)),
        ["serve", "serve tidy", "serve", "serve tidy"]
    );
    let speedups = all
        .iter()
        .flat_map(|it| it["experiments"].as_array().unwrap())
        .map(|it| it["virtual_speedup"].as_u64().unwrap());
    assert_eq!(BTreeSet::from_iter(speedups), [0, 50].into());

    // A generated file repeats its run.
    site.shell("mv out kept");
    let again = "mv kept out; rocprof-sys-run -c out/configs/causal-0.cfg -- ./app 0.15";
    assert_eq!(records(&site.run(again), "mine").len(), 5);
    site.shell("mv out kept");
    assert_eq!(
        records(
            &site.run("mv kept out; rocprof-sys-causal -e -r -n 2 -o mine -- ./app 0.01"),
            "mine"
        )
        .len(),
        2
    );
    let foreign = site.attempt("mkdir -p out/causal; echo theirs > out/causal/experiments.json; rocprof-sys-causal -- ./app 0");
    assert_eq!(foreign.says("--reset").text("causal/experiments.json"), "theirs\n");
}

#[test]
fn scopes_and_times_choose_the_experiments() {
    let site = with_progress();
    let whole = "@MODE=causal @CAUSAL_END_TO_END=on";
    for (start, expected) in [
        ("rocprof-sys-causal -e -FE serve", "tidy"),
        ("rocprof-sys-causal -e -m line -S progress.c:11", "tidy"),
        ("rocprof-sys-causal -e -m line -SE progress.c:11", "serve"),
        ("rocprof-sys-causal -e -B libc", ""),
        ("rocprof-sys-causal -e -BE app", ""),
        ("rocprof-sys-causal -e -l app$ -- env", "serve tidy"),
        (
            &format!(
                "{whole} @CAUSAL_FUNCTION_SCOPE=ti @CAUSAL_BINARY_SCOPE='%MAIN%;libc' rocprof-sys-run"
            ),
            "tidy",
        ),
    ] {
        let ran = site
            .run(&format!("{start} {} ./app 0.15", if start.contains("--") { "" } else { "--" }));
        assert_eq!(candidates(&records(&ran, "experiments")[0]), expected, "{start}");
    }
    for flags in ["-w 100", "-d 0.000001"] {
        assert!(
            records(&site.run(&format!("rocprof-sys-causal {flags} -- ./app 0.3")), "experiments")
                .is_empty(),
            "{flags}"
        );
    }

    let flags = "-m line -b timer -s 0,20-30 -w 1 -d 2 -B a -BE b -S c -SE d -F e -FE f -o g -r -c /dev/null -v 1 --debug --monochrome";
    let variables = "@USE_CAUSAL=on @CAUSAL_MODE=line @CAUSAL_BACKEND=timer @CAUSAL_FIXED_SPEEDUP='0 20-30' @CAUSAL_DELAY=1 @CAUSAL_DURATION=2 \
        @CAUSAL_BINARY_SCOPE=a @CAUSAL_BINARY_EXCLUDE=b @CAUSAL_SOURCE_SCOPE=c @CAUSAL_SOURCE_EXCLUDE=d @CAUSAL_FUNCTION_SCOPE=e \
        @CAUSAL_FUNCTION_EXCLUDE=f @CAUSAL_FILE=g @CAUSAL_FILE_RESET=on @VERBOSE=1";
    let translation = |start: String| {
        let stderr = site.run(&format!("{start} -- true")).stderr.replace('\'', "");
        stderr.lines().find(|it| it.contains("kymo causal --")).unwrap().to_owned()
    };
    let by_flags = translation(format!("rocprof-sys-causal {flags}"));
    assert_eq!(by_flags, translation(format!("{variables} rocprof-sys-run")));
    assert!(
        by_flags.contains("--backend=timer --speedups=0,20,25,30 --delay=1 --duration=2")
            && by_flags.contains("::_M"),
        "{by_flags}"
    );
    assert!(
        !translation(format!("{variables} @CAUSAL_FUNCTION_EXCLUDE_DEFAULTS=off rocprof-sys-run"))
            .contains("::_M")
    );

    let named = |flags| {
        site.run(&format!("unset @TIME_OUTPUT @USE_PID; rocprof-sys-causal {flags} -- true"))
            .files()
            .contains("/causal/experiments-")
    };
    assert_eq!(["", "--no-defaults"].map(named), [false, true]);
    site.refuses("rocprof-sys-causal -s 10 200 -- ./app 0", &["-s: \"200\" is over 100 percent"]);
}

#[test]
fn a_seed_repeats_the_order_of_the_speedups() {
    let site = with_progress();
    // A busy machine fits fewer experiments into a run.
    let first_three = |seconds: f64| {
        let start = |(name, seed)| {
            format!("@CAUSAL_RANDOM_SEED={seed} rocprof-sys-causal -o {name} -- ./app {seconds} & ")
        };
        let ran = site.run(&([("a", 7), ("b", 7), ("c", 8)].map(start).concat() + "wait"));
        let order = |name| {
            let all = records(&ran, name).first()?["experiments"].as_array()?.clone();
            Some(Vec::from_iter(all.get(..3)?.iter().map(|it| it["virtual_speedup"].clone())))
        };
        Some([order("a")?, order("b")?, order("c")?])
    };
    let [a, b, c] = [0.8, 3.0, 12.0].into_iter().find_map(first_three).unwrap();
    assert!(a == b && a != c, "{a:?} {b:?} {c:?}");
}
