//! NVTX, which needs no GPU.

use crate::support::{Folder, tool};

fn folder() -> Folder {
    let folder = Folder::new();
    folder.compile(
        &format!("cc -O2 -pthread -I{}", tool("cuda13")),
        "markers.c",
        "app",
    );
    folder
}

#[test]
fn ranges_nest_by_domain_and_recursion_counts_once() {
    let folder = folder();
    let recorded = folder.record_unchanged(&[], &["./app"]);
    let names = [
        "[payload]",
        "app",
        "before",
        "between",
        "handed on",
        "inside",
        "left open",
        "nest",
        "outer é",
        "pthread_create",
        "pthread_join",
        "solver:sweep",
    ];
    assert_eq!(recorded.region_names(), names);
    let [nest, outer] = ["nest", "outer é"].map(|it| recorded.region(it, "total_ns"));
    assert!(
        recorded.calls("nest") == 3 && (60_000_000..outer).contains(&nest),
        "{nest} {outer}"
    );
    assert_eq!(
        [
            recorded.region("nest", "self_ns"),
            recorded.region("outer é", "self_ns")
        ],
        [nest, outer - nest]
    );

    let order = "SELECT MAX(end) < (SELECT start FROM regions WHERE name = 'inside') FROM regions WHERE name IN ('solver:sweep', '[payload]')";
    assert_eq!(recorded.rocpd(&[], &[order]), ["1"]);

    let depths = "SELECT name, depth FROM slice WHERE category = 'nvtx' AND dur > 1e6 AND name GLOB '[nos]*' ORDER BY dur DESC";
    let expected = ["solver:sweep|0", "outer é|0", "nest|1", "nest|2", "nest|3"];
    assert_eq!(recorded.perfetto(&[], &[depths]), expected);
    let run = kymo_store::Run::open(&[folder.path("run.kymo")]).unwrap();
    let start: u64 = recorded.rocpd(&[], &["SELECT MAX(start) FROM regions WHERE name = 'nest'"])
        [0]
    .parse()
    .unwrap();
    let inside = ((start - run.start.time.0) as f64 / 1e9 + 0.005).to_string();
    assert_eq!(recorded.perfetto(&["--from", &inside], &[depths]), expected);
}

#[test]
fn ranges_open_windows() {
    let folder = folder();
    let cases = [
        ("--during", "^nest$", &["nest"][..]),
        (
            "--during",
            "handed",
            &["handed on", "inside", "pthread_create", "pthread_join"],
        ),
        (
            "--start-at",
            "^handed on$",
            &[
                "handed on",
                "inside",
                "left open",
                "pthread_create",
                "pthread_join",
            ],
        ),
    ];
    for (flag, pattern, names) in cases {
        let recorded = folder.record_unchanged(&[flag, pattern], &["./app"]);
        assert_eq!(recorded.region_names(), names);
        recorded.assert_gap("1 pop(s)");
        assert_eq!(recorded.list("gaps").len(), 1);
    }
}
