//! A run of each format version still opens whole. `tests/runs` has them, with what they reported.

use serde_json::Value;

use crate::support::{Folder, repository};

/// Reports may gain keys.
fn holds(found: &Value, stored: &Value) -> bool {
    match (found, stored) {
        (_, Value::Object(stored)) => stored.iter().all(|(key, it)| holds(&found[key], it)),
        (Value::Array(found), Value::Array(stored)) => {
            found.len() == stored.len() && found.iter().zip(stored).all(|it| holds(it.0, it.1))
        }
        _ => found == stored,
    }
}

#[test]
fn every_version_up_to_the_present_one_reports_what_it_did_and_exports() {
    let folder = Folder::new();
    folder.record(&[], &["true"]);
    let present = folder.shell("od -An -tu4 -j4 -N4 run.kymo/*/catalog");
    for version in 1..=present.trim().parse().unwrap() {
        let run = repository(&format!("crates/kymo/tests/runs/version-{version}"));
        folder.shell(&format!("rm -r run.kymo && cp -r '{run}' run.kymo"));
        let (recorded, stored) = (folder.recorded(), folder.json(&format!("{run}.json")));
        for (key, value) in stored.as_object().unwrap() {
            assert!(
                holds(&recorded.report[key], value),
                "{key}: {:#}",
                recorded.report[key]
            );
        }
        let kernels = stored["kernels"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|it| it["calls"].as_u64());
        assert_eq!(
            recorded.rocpd(&[], &["SELECT COUNT(*) FROM kernels"]),
            [kernels.sum::<u64>().to_string()]
        );
    }
}
