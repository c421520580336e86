//! Programs that do what few do come to no harm, and what is not recorded of them is a gap.

use crate::support::{Folder, KYMO};

#[test]
fn a_wrapped_call_reads_nothing_above_a_fibers_stack() {
    let folder = Folder::with("corners.c");
    let recorded = folder.record_unchanged(&["--locks"], &["./app", "fiber"]);
    assert_eq!(recorded.calls("pthread_mutex_lock"), 1);
}

#[test]
fn a_timer_that_fires_inside_vfork_goes_on() {
    let folder = Folder::with("corners.c");
    let recorded = folder.record_by(&folder.denying("298"), &[], &["./app", "vfork"]);
    assert!(recorded.folded().count("after_vforks") > 10);
}

#[test]
fn threads_may_run_commands_at_once_with_an_emptied_environment() {
    let folder = Folder::with("corners.c");
    let recorded = folder.record_unchanged(&["--no-sample"], &["./app", "commands"]);
    assert_eq!(recorded.printed(), ["done"]);
}

#[test]
fn a_library_that_is_loaded_late_is_traced_or_is_a_gap() {
    let folder = Folder::with("corners.c");
    folder.compile("cc -O2 -shared -fPIC", "library.c", "liblate.so");
    let load = |mode| {
        folder.sample(
            &["--libraries", "liblate"],
            &["./app", mode, "./liblate.so"],
        )
    };
    assert_eq!(load("load-after-main").calls("in_library"), 1);
    assert_eq!(load("load-cut-off").calls("in_library"), 1);
    // With a path that is too long for a socket, another network namespace has no way to the recorder.
    let cache = format!("KYMO_CACHE_DIR={}", folder.path(&"x".repeat(110)).display());
    let command = ["./app", "load-cut-off", "./liblate.so"];
    folder
        .record_by(
            &["env", &cache, KYMO],
            &["--libraries", "liblate"],
            &command,
        )
        .assert_gap("could not reach the recorder");
}

#[test]
fn a_variable_that_loads_another_tool_is_a_gap() {
    let folder = Folder::new();
    for name in [
        "CUDA_INJECTION64_PATH",
        "NVTX_INJECTION64_PATH",
        "KOKKOS_TOOLS_LIBS",
    ] {
        let kymo = ["env", &format!("{name}=other.so"), KYMO];
        folder
            .record_by(&kymo, &[], &["true"])
            .assert_gap(&format!("{name} is set"));
    }
}
