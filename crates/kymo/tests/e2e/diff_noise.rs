//! What `kymo diff` takes for noise, on synthetic runs whose truth is known.

use serde_json::Value;

use crate::support::{Folder, Synthetic};

fn record(folder: &Folder, name: &str, fill: impl FnOnce(&mut Synthetic)) {
    Synthetic::record(folder, fill);
    folder.shell(&format!("mv run.kymo {name}"));
}

/// What `--fail-above 10` blames, each as its kind and name.
fn blamed(folder: &Folder, before: &str, after: &str) -> Vec<String> {
    let words = ["diff", before, after, "--json", "--fail-above", "10"];
    let output = folder.kymo(&words).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let failures = report["failures"].as_array().unwrap();
    assert_eq!(output.status.success(), failures.is_empty());
    let describe = |row: &Value| format!("{} {}", row["kind"], row["name"]).replace('"', "");
    failures.iter().map(describe).collect()
}

/// Samples of four functions, in streaks of this length. The run always lasts 20 s.
fn sample_in_turns(run: &mut Synthetic, mut counts: [u64; 4], streak: u64) {
    let mut ms = 0;
    let longest = counts.map(|count| (count * streak).div_ceil(counts[3]));
    while counts != [0; 4] {
        for (index, count) in counts.iter_mut().enumerate() {
            for _ in 0..if streak == 1 { 1 } else { longest[index] }.min(*count) {
                run.sample(&format!("f{index}"), 1000 * ms);
                (ms, *count) = (ms + 1, *count - 1);
            }
        }
    }
    run.sample("f3", 20_000_000);
}

#[test]
fn a_count_of_samples_is_as_noisy_as_its_independent_draws() {
    let folder = Folder::new();
    // The same counts: once from calls much shorter than the period, once from a few long calls.
    for (streak, expected) in [(1, &[][..]), (50, &["function f0"])] {
        record(&folder, &format!("a{streak}"), |run| {
            sample_in_turns(run, [200; 4], streak)
        });
        record(&folder, &format!("b{streak}"), |run| {
            sample_in_turns(run, [240, 200, 200, 200], streak)
        });
        assert_eq!(
            blamed(&folder, &format!("a{streak}"), &format!("b{streak}")),
            expected
        );
    }
}

#[test]
fn a_slowdown_of_everything_fails_the_total_and_blames_no_function() {
    let folder = Folder::new();
    record(&folder, "a", |run| sample_in_turns(run, [2000; 4], 1));
    record(&folder, "all", |run| sample_in_turns(run, [2400; 4], 1));
    assert_eq!(
        blamed(&folder, "a", "all"),
        ["total the sum of all samples"]
    );
}

#[test]
fn regions_and_kernels_are_as_noisy_as_their_instances() {
    let folder = Folder::new();
    // The mean rises from 10 ms to 12 ms. Instances lie 0.1 ms or 9 ms to either side of it.
    for (spread, expected) in [(100, &["region step", "kernel step"][..]), (9000, &[])] {
        for (name, mean) in [("a", 10_000), ("b", 12_000)] {
            record(&folder, &format!("{name}{spread}"), |run| {
                run.region("whole", [0, 600_000], |run| {
                    for index in 0..20 {
                        let (start, time) =
                            (30_000 * index, mean - spread + index % 2 * 2 * spread);
                        run.region("step", [start, start + time], |_| ());
                        run.kernel("step", start, [start + 10, start + 10 + time], 0);
                    }
                });
            });
        }
        assert_eq!(
            blamed(&folder, &format!("a{spread}"), &format!("b{spread}")),
            expected
        );
    }
}
