//! Programs that fork or exec while the SDK runs.

use super::tracing::launch;
use super::{MACHINE, folder, take_steps};
use crate::support::{Folder, Recorded};

/// The first play launches two kernels, and the second three more.
fn folder_with_two_plays() -> Folder {
    let launches = |numbers: &[u64]| {
        String::from_iter(
            numbers
                .iter()
                .map(|number| launch(*number, "hipLaunchKernel")),
        )
    };
    folder(
        &[
            MACHINE,
            &launches(&[1, 2]),
            "pause\n",
            &launches(&[3, 4, 5]),
        ]
        .concat(),
    )
}

/// The name and the number of each process's kernels, in the order in which they began.
fn kernels_by_process(recorded: &Recorded) -> Vec<String> {
    let query = "SELECT name, COUNT(*) FROM kernels GROUP BY pid, name ORDER BY MIN(start)";
    recorded.rocpd(&[], &[query])
}

#[test]
fn a_forked_child_has_all_its_kernels_and_none_of_its_parents() {
    let folder = folder_with_two_plays();
    for end in ["", "_exit"] {
        let steps = format!("hip hsa play fork play {end} parent");
        let recorded = take_steps(&folder, &[], &[], &steps);
        let expected = ["scale(float*, float)|2", "scale(float*, float)|3"];
        assert_eq!(kernels_by_process(&recorded), expected, "{steps}");
        recorded.assert_no_gap("GPU");
    }
}

#[test]
fn a_worker_that_is_forked_before_hsa_starts_has_its_counters() {
    let folder = folder_with_two_plays();
    // Recording all calls starts the SDK in the parent.
    for calls in [&[][..], &["--gpu-api", "all"]] {
        let options = [calls, &["--gpu-counters", "SQ_WAVES"]].concat();
        let steps = "load-kernels fork hip hsa play play parent";
        let recorded = take_steps(&folder, &[], &options, steps);
        assert_eq!(
            recorded.rows("gpu_counters", &["counter", "dispatches"]),
            ["SQ_WAVES|5"]
        );
        recorded.assert_no_gap("GPU");
    }
}

#[test]
fn the_child_of_a_counted_process_can_exit() {
    let folder = folder_with_two_plays();
    let steps = "hip hsa play fork parent play";
    let recorded = take_steps(&folder, &[], &["--gpu-counters", "SQ_WAVES"], steps);
    assert_eq!(
        recorded.rows("gpu_counters", &["counter", "dispatches"]),
        ["SQ_WAVES|5"]
    );
}

#[test]
fn what_a_child_cannot_inherit_is_a_gap() {
    let folder = folder_with_two_plays();
    take_steps(&folder, &[], &["--pc-sampling"], "hip fork hsa play parent")
        .assert_gap("A forked process has no PC samples");
}

#[test]
fn exec_loses_no_kernel_whether_it_succeeds_or_fails() {
    let folder = folder_with_two_plays();
    let kernels = |steps| {
        let recorded = take_steps(&folder, &[], &[], steps);
        recorded.assert_no_gap("GPU");
        recorded.rows("kernels", &["calls"])
    };
    assert_eq!(kernels("hip hsa play exec /bin/true"), ["2"]);
    assert_eq!(
        kernels("hip hsa play exec ./absent play exec /bin/true"),
        ["5"]
    );

    let late = launch(1, "hipLaunchKernel").replace("dispatch", "late dispatch");
    folder.write("script", [MACHINE, &late].concat());
    assert_eq!(kernels("hip hsa play exec /bin/true"), ["1"]);
}
