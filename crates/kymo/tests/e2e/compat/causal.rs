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
    Vec::from_iter(BTreeSet::from_iter(
        names.filter(|it| ["serve", "tidy"].contains(it)),
    ))
    .join(" ")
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
    site.refuses(
        "rocprof-sys-causal -s 10 200 -- ./app 0",
        &["-s: \"200\" is over 100 percent"],
    );
    let foreign = site.attempt("mkdir -p out/causal; echo theirs > out/causal/experiments.json; rocprof-sys-causal -- ./app 0");
    assert_eq!(
        foreign.says("--reset").text("causal/experiments.json"),
        "theirs\n"
    );
}
