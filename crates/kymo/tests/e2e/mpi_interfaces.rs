//! The calls that MPI 4 and 5 added, and the gaps for calls that Kymo cannot see.

use serde_json::json;

use crate::support::{Folder, KYMO, Mpi, Recorded, alone, repository, script, succeed, tool};

/// Checks that there are `count` messages, and that each has a send and a receive of one size.
fn assert_matched(folder: &Folder, count: u32) {
    let export = [
        "export", "run.kymo", "--format", "parquet", "-o", "tables", "--force",
    ];
    succeed(&mut folder.kymo(&export));
    let query =
        "WITH ends AS (FROM read_parquet('tables/messages/*/*.parquet', hive_partitioning = true))
        SELECT (SELECT COUNT(*) FROM ends), COUNT(*)
        FROM ends sent JOIN ends received USING (tag, communicator, number, bytes)
        WHERE sent.direction = 'send' AND received.direction = 'receive'
            AND sent.peer = received.rank AND received.peer = sent.rank";
    let words = [
        &tool("venv/bin/python"),
        &repository("scripts/duckdb_query.py"),
        query,
    ];
    let found = succeed(&mut folder.command(&words));
    assert_eq!(
        found,
        format!("{}|{count}\n", 2 * count),
        "ends, and matched pairs"
    );
}

/// Records `mpi4py_calls.py`, and checks its calls, bytes and messages.
fn record_mpi4py(mpi: Mpi, folder: &Folder) -> Recorded<'_> {
    const MESSAGES_FROM_EACH_RANK: u32 = 23;
    let _turn = alone();
    let recorded = mpi.record(
        folder,
        2,
        &[],
        &[&mpi.tool("python"), &script("mpi4py_calls.py")],
    );
    recorded.assert_tallies();
    assert_matched(folder, 2 * MESSAGES_FROM_EACH_RANK);
    recorded.assert_no_gap("does not wrap");
    recorded.assert_no_gap("MPI's calls");
    recorded
}

#[test]
fn mpi4py_is_exact_on_mpich_5() {
    record_mpi4py(Mpi::Mpich5, &Folder::new()).assert_gap("what MPI_Isendrecv has received");
}

#[test]
fn mpi4py_is_exact_on_open_mpi_5() {
    record_mpi4py(Mpi::Open5, &Folder::new()).assert_no_gap("MPI");
}

#[test]
fn a_session_without_a_world_mixes_plain_and_large_counts() {
    for compiler in ["mpicc", "mpicc_abi"] {
        let folder = Folder::new();
        folder.compile(
            &format!("{} -O2", Mpi::Mpich5.tool(compiler)),
            "mpi_session.c",
            "app",
        );
        let recorded = Mpi::Mpich5.record(&folder, 2, &[], &["./app"]);
        recorded.assert_tallies();
        let expected = json!({"from": 0, "to": 1, "messages": 3, "bytes": 24});
        assert_eq!(recorded.list("communication"), [expected]);
        assert_matched(&folder, 3);
        recorded.assert_no_gap("MPI");
    }
}

#[test]
fn an_import_that_has_no_wrapper_is_named() {
    let folder = Mpi::Mpich5.with("mpi_unwrapped.c");
    Mpi::Mpich5
        .record(&folder, 1, &[], &["./app"])
        .assert_gap("does not wrap: MPIX_Stream_send.");
}

#[test]
fn every_function_of_mpi_5_is_wrapped_or_known_to_be_local() {
    let (folder, libraries) = (Folder::new(), tool("mpich5/lib"));
    let symbols = folder.shell(&format!("nm -D --defined-only {libraries}/libmpi.so.12"));
    let functions = symbols
        .lines()
        .filter_map(|line| line.split_once(" W MPI_"));
    let calls =
        Vec::from_iter(functions.map(|(_, name)| format!("void MPI_{name}(); MPI_{name}();")));
    assert!(calls.len() > 500, "{symbols}");
    let never_called = format!("void never_called(void) {{ {} }}", calls.join("\n"));
    folder.write(
        "all.c",
        format!("{never_called} int main(void) {{ return 0; }}"),
    );
    folder.shell(&format!(
        "cc all.c -o all -L{libraries} -Wl,-rpath,{libraries} -lmpi"
    ));
    folder.sample(&[], &["./all"]).assert_no_gap("MPI");
}

#[test]
fn an_mpi_that_is_reached_through_dlsym_gives_a_gap() {
    let (folder, library) = (Folder::new(), tool("mpich5/lib/libmpi.so.12"));
    let load = format!("import ctypes; mpi = ctypes.CDLL('{library}')");
    Mpi::Mpich5
        .record(&folder, 1, &[], &["python3", "-c", &load])
        .assert_no_gap("MPI");
    let start = format!("{load}; mpi.MPI_Init(None, None); mpi.MPI_Finalize()");
    Mpi::Mpich5
        .record(&folder, 1, &[], &["python3", "-c", &start])
        .assert_gap("through dlsym");
}

#[test]
fn a_pointer_that_a_constructor_has_changed_is_left_alone() {
    let (folder, compiler) = (Folder::new(), Mpi::Mpich.tool("mpicc"));
    folder.compile(
        &format!("{compiler} -shared -fPIC"),
        "mpi_own_pointer.c",
        "libapp.so",
    );
    folder.shell("cc -o app ./libapp.so");
    Mpi::Mpich
        .record(&folder, 1, &[], &["./app"])
        .assert_no_gap("MPI");
}

#[test]
fn an_mpi_that_is_hidden_in_a_library_gives_a_gap() {
    let folder = Folder::new();
    folder.compile("cc -shared -fPIC", "hidden_mpi.c", "libhidden.so");
    folder.shell("strip libhidden.so -o libstripped.so");
    for library in ["libhidden.so", "libstripped.so"] {
        let program = format!("import ctypes, socket; ctypes.CDLL('./{library}').solve()");
        let recorded = Mpi::Mpich.record(&folder, 1, &[], &["python3", "-c", &program]);
        recorded.assert_gap(&format!(
            "{library} are not recorded, as its MPI is linked statically"
        ));
    }
}

#[test]
fn a_static_mpi_gives_a_gap() {
    let (folder, source) = (Folder::new(), script("mpi_steps.c"));
    let headers = "$(mpicc.mpich -show | grep -o -- '-I[^ ]*')";
    let libraries = "-l:libmpich.a -l:libhwloc.so.15 -lucp -lucs -lm";
    folder.shell(&format!(
        "cc {headers} {source} -o app {libraries}; strip app -o stripped"
    ));
    for program in ["./app", "./stripped"] {
        Mpi::Mpich
            .record(&folder, 2, &[], &[program, "1"])
            .assert_gap("MPI is linked statically");
    }
    // Kymo's own executable holds the names that it looks for.
    Mpi::Mpich
        .record(&folder, 1, &[], &[KYMO, "--version"])
        .assert_no_gap("MPI");
}
