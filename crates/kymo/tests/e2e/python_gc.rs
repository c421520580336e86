//! Timing Python's garbage collections changes nothing that a program sees.

use crate::support::{Folder, pythons_with_stripped, script};

#[test]
fn the_program_has_gc_callbacks_to_itself() {
    let (folder, program) = (Folder::new(), script("runtime_costs.py"));
    for python in pythons_with_stripped() {
        for options in [&[][..], &["--python"]] {
            let recorded = folder.record_unchanged(options, &[&python, &program, "callbacks"]);
            assert!(recorded.output.status.success());
            assert!(recorded.calls("gc generation 2") >= 3);
        }
    }
}
