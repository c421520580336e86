//! Programs that use CUPTI themselves, on the stand-in for it.

use crate::support::{Folder, Recorded, succeed, tool};

const SESSION: &str = "5 kernels, 5 in time, 10 calls";

/// A folder with `cupti_tool.c` as `./tool`, on this stand-in with the headers of CUDA 13.
fn with_tool(stand_in: &str, linker_flags: &str) -> Folder {
    let (folder, compiler) = (
        Folder::new(),
        format!("cc -O1 -pthread -I{}", tool("cuda13")),
    );
    let library = format!("{compiler} -shared -fPIC -Wl,-Bsymbolic");
    folder.compile(&library, stand_in, "libcupti.so.13");
    let program = format!("{compiler} {linker_flags} -Wl,--no-as-needed libcupti.so.13");
    folder.compile(&program, "cupti_tool.c", "tool");
    folder
}

/// Records `./tool`, which must print what it does alone.
fn record<'a>(folder: &'a Folder, arguments: &[&str], expected: &str) -> Recorded<'a> {
    let command = [&["./tool"], arguments].concat();
    let recorded = folder.on_stand_ins(&["--launch-stacks"], &command);
    assert_eq!(
        recorded.printed().join(" "),
        [expected; 2].join(" "),
        "{arguments:?}"
    );
    recorded.assert_gap("a GPU profiler of its own");
    recorded.assert_no_gap("GPU operations");
    recorded.assert_no_gap("CUPTI answered");
    recorded
}

fn kernels(recorded: &Recorded) -> Vec<String> {
    recorded.rows("kernels", &["name", "calls"])
}

#[test]
fn a_tool_gets_cupti_however_it_finds_it_and_kymo_resumes() {
    for binding in ["-Wl,-z,lazy", "-Wl,-z,now"] {
        let folder = with_tool("cupti_stand_in.c", binding);
        let alone = succeed(
            folder
                .command(&["./tool", "finalizing"])
                .env("LD_LIBRARY_PATH", "."),
        );
        assert_eq!(Vec::from_iter(alone.lines()), [SESSION; 2]);
        for arguments in [&["finalizing"][..], &["finalizing", "libcupti.so.13"]] {
            let recorded = record(&folder, arguments, SESSION);
            assert_eq!(kernels(&recorded), ["after|4", "before|3"]);
            // Kymo may also resume while the tool is held up between two calls.
            assert!(recorded.calls("[GPU work not recorded]") >= 2);
            // CUPTI counts from 1 again each time. Each kernel still has a launch of its own.
            let links = "SELECT COUNT(DISTINCT slice_out), COUNT(DISTINCT slice_in) FROM flow";
            assert_eq!(recorded.perfetto(&[], &[links]), ["7|7"]);
        }
    }
}

/// A copy of CUPTI 13.0 never lets another one attach. The stand-in's copy would see no launches.
#[test]
fn a_tool_with_a_copy_of_its_own_is_led_to_the_one_in_use() {
    let folder = with_tool("cupti_stand_in.c", "-Wl,-z,now");
    folder.shell("mkdir own && cp libcupti.so.13 own/libcupti.so");
    let recorded = record(&folder, &["finalizing", "own/libcupti.so"], SESSION);
    assert_eq!(kernels(&recorded), ["after|4", "before|3"]);
}

#[test]
fn kymo_reads_along_with_a_tool_like_pytorchs_that_never_unsubscribes() {
    let folder = with_tool("cupti_stand_in.c", "-Wl,-z,now");
    let recorded = record(&folder, &["lingering"], SESSION);
    assert_eq!(kernels(&recorded), ["after|4", "before|3", "during|10"]);
    // Stacks come from callbacks, for which Kymo borrows the tool's subscription.
    let stacks = recorded.launch_stacks();
    assert!(
        stacks.iter().any(|stack| stack.ends_with("after|4")),
        "{stacks:?}"
    );
    let threads = "SELECT name, SUM(tid = pid) FROM kernels GROUP BY 1 ORDER BY 1";
    assert_eq!(
        recorded.rocpd(&[], &[threads]),
        ["after|4", "before|3", "during|0"]
    );
}

#[test]
fn a_buffer_that_comes_back_after_a_handover_goes_to_its_owner() {
    let folder = with_tool("cupti_stand_in.c", "-Wl,-z,now");
    let recorded = record(&folder, &["straggling"], SESSION);
    assert_eq!(kernels(&recorded), ["after|4", "before|3", "during|10"]);
}

#[test]
fn kymo_records_beside_a_tool_that_allows_several_subscribers() {
    let folder = with_tool("cupti_shared_stand_in.c", "-Wl,-z,now");
    let recorded = record(&folder, &["sharing", "libcupti.so.13"], "shared");
    assert_eq!(kernels(&recorded), ["after|4", "before|3", "during|10"]);
    // Its records then have wall times, which must fall into place.
    let order = "SELECT name FROM kernels GROUP BY 1 ORDER BY MIN(start)";
    assert_eq!(recorded.rocpd(&[], &[order]), ["before", "during", "after"]);
    let span = "SELECT MAX(start) - MIN(start) < 60e9 FROM kernels";
    assert_eq!(recorded.rocpd(&[], &[span]), ["1"]);
}
