//! Which SDK is loaded and when, and what that means for other tools.

use super::{KYMO_ON_STAND_IN, MACHINE, TWO_DISPATCHES, folder, play, take_steps};
use crate::support::{Folder, Recorded, text};

const OTHER_TOOL: &str = r#"#include <stdio.h>
void *rocprofiler_configure(void) { puts("the other tool is configured"); return NULL; }"#;

fn build_library(folder: &Folder, path: &str, source: &str) {
    folder.write(&format!("{path}.c"), source);
    folder.shell(&format!("cc -shared -fPIC {path}.c -o {path}"));
}

fn has_printed(recorded: &Recorded, line: &str) -> bool {
    text(&recorded.output.stdout).contains(line)
}

#[test]
fn a_tool_that_loads_before_the_first_gpu_call_is_configured() {
    let folder = folder(&[MACHINE, TWO_DISPATCHES].concat());
    build_library(&folder, "libtool.so", OTHER_TOOL);
    let recorded = take_steps(
        &folder,
        &[],
        &[],
        "load-kernels dlopen libtool.so hip hsa play",
    );
    let expected = "the other tool is configured\nthe SDK has HIP's compiler table\ndone\n";
    assert_eq!(text(&recorded.output.stdout), expected);
    assert_eq!(recorded.rows("kernels", &["calls"]), ["2"]);
    recorded.assert_no_gap("GPU");

    take_steps(&folder, &[], &[], "hip hsa dlopen libtool.so")
        .assert_gap("The GPU profiler in ./libtool.so may record nothing");
}

#[test]
fn hsa_loads_its_own_tools_as_it_does_without_kymo() {
    let folder = folder(MACHINE);
    build_library(&folder, "libtool.so", OTHER_TOOL);
    let loads_tools = |steps| {
        let recorded = take_steps(&folder, &["HSA_TOOLS_LIB=libdebug.so"], &[], steps);
        has_printed(&recorded, "HSA loads its own tools")
    };
    assert!(loads_tools("hip hsa"));
    assert!(!loads_tools("dlopen libtool.so hip hsa"));
    folder.shell("rm librocprofiler-sdk.so.1");
    assert!(loads_tools("hip hsa"));
}

#[test]
fn an_sdk_that_lacks_a_library_is_a_gap_that_names_it() {
    let folder = folder(MACHINE);
    build_library(&folder, "libamd_comgr.so", "");
    folder.shell(
        "cc -shared -xc /dev/null -Wl,--no-as-needed -L. -lamd_comgr -o librocprofiler-sdk.so.1
         rm libamd_comgr.so",
    );
    let recorded = play(&folder, &[]);
    recorded.assert_gap("librocprofiler-sdk does not load (libamd_comgr.so: ");
    recorded.assert_no_gap("was not found");

    let doctor = folder
        .command(&KYMO_ON_STAND_IN)
        .arg("doctor")
        .output()
        .unwrap();
    assert!(
        text(&doctor.stdout).contains("libamd_comgr.so: "),
        "{}",
        text(&doctor.stdout)
    );
}

#[test]
fn a_python_package_gets_its_own_sdk_and_never_the_systems() {
    let folder = folder(&[MACHINE, TWO_DISPATCHES].concat());
    let register = "site-packages/torch/lib/librocprofiler-register.so";
    build_library(&folder, register, "");
    let steps = format!("dlopen ./{register} hip hsa play");
    let recorded = take_steps(&folder, &[], &[], &steps);
    recorded.assert_gap("a Python package that has no librocprofiler-sdk");
    assert!(recorded.list("kernels").is_empty());

    folder.shell("mv librocprofiler-sdk.so.1 site-packages/torch/lib/librocprofiler-sdk.so");
    assert_eq!(
        take_steps(&folder, &[], &[], &steps).rows("kernels", &["calls"]),
        ["2"]
    );
}

#[test]
fn a_runtime_that_starts_without_telling_the_sdk_is_a_gap() {
    let folder = folder(MACHINE);
    build_library(
        &folder,
        "libhsa-runtime64.so",
        "int hsa_init(void) { return 0; }",
    );
    let compiler = "cc -pthread -Wl,--no-as-needed -L. -lhsa-runtime64";
    folder.compile(compiler, "rocm_program.c", "app");
    let gap = "did not announce itself to rocprofiler-sdk";
    take_steps(&folder, &[], &[], "hsa_init").assert_gap(gap);
    take_steps(&folder, &[], &[], "hsa hsa_init").assert_no_gap(gap);
    // Loading ROCm is not using it.
    take_steps(&folder, &[], &[], "load-kernels").assert_no_gap("GPU");
}
