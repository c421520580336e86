//! OpenMP, Kokkos, pthreads, NUMA, UCX, OpenSHMEM and VA-API, each as Debian builds it.

use crate::support::{Folder, KYMO, Mpi, Recorded, alone, succeed, text};

/// With their counts.
fn names_of(recorded: &Recorded, category: &str) -> Vec<String> {
    let rows = recorded.rows("regions", &["category", "name", "calls"]);
    rows.iter()
        .filter_map(|it| Some(it.strip_prefix(category)?[1..].into()))
        .collect()
}

#[test]
fn openmp_is_named_by_source_under_both_runtimes() {
    // GCC gives the start of a loop the line of its region, and a task that of its first statement.
    for (compiler, loop_line, task_line) in [("gcc", 7, 14), ("clang", 9, 13)] {
        let folder = Folder::new();
        folder.compile(&format!("{compiler} -O2 -g -fopenmp"), "openmp.c", "app");
        let recorded = folder.record_unchanged(&[], &["./app"]);
        let names = names_of(&recorded, "ompt");
        let calls = |kind: &str, line: u32| {
            let own = names.iter().filter(|it| {
                it.starts_with(&format!("omp_{kind} "))
                    && it.contains(&format!("(openmp.c:{line})"))
            });
            own.map(|it| it.rsplit('|').next().unwrap().parse::<u32>().unwrap())
                .sum::<u32>()
        };
        let found = [
            ("parallel", 7),
            ("implicit_task", 7),
            ("loop", loop_line),
            ("barrier", 11),
            ("task", task_line),
            ("taskwait", 16),
        ]
        .map(|(kind, line)| calls(kind, line));
        assert_eq!(found, [5, 15, 15, 15, 30, 15], "{compiler}: {names:#?}");
        assert_eq!(
            recorded.calls("omp_parallel solve (openmp.c:7)"),
            5,
            "{names:#?}"
        );
        recorded.assert_no_gap("pop(s)");
        assert_eq!(
            recorded.perfetto(
                &[],
                &["SELECT COUNT(DISTINCT track_id) FROM slice WHERE name GLOB 'omp_loop*'"]
            ),
            ["3"]
        );
    }
}

#[test]
fn the_programs_own_openmp_tool_keeps_its_place() {
    let folder = Folder::new();
    folder.compile("clang -O2 -fopenmp", "openmp.c", "app");
    folder.shell("echo 'int puts(const char *); void *ompt_start_tool(void) { puts(\"own\"); return 0; }' | cc -shared -fPIC -xc - -o tool.so");
    folder
        .record_unchanged(&[], &["env", "OMP_TOOL_LIBRARIES=./tool.so", "./app"])
        .assert_gap("OMPT tool of its");
}

#[test]
fn kokkos_is_recorded_through_its_hooks() {
    let folder = Folder::new();
    folder.compile(
        "c++ -O1 -std=c++17 -I/usr/include/trilinos -Wl,--no-as-needed -ltrilinos_kokkoscore",
        "kokkos.cpp",
        "app",
    );
    let recorded = folder.record_unchanged(&["--kokkos"], &["./app"]);
    let names = names_of(&recorded, "kokkos");
    for row in [
        "step|4",
        "fill [for]|4",
        "sum [reduce]|4",
        "section|4",
        "prefix [scan]|1",
        "copied|1",
        "a [Host][allocate]|1",
        "b [Host][deallocate]|1",
    ] {
        assert!(names.contains(&row.into()), "no {row} in {names:#?}");
    }
    assert_eq!(
        recorded.region("Host=b <- Host=a [deep_copy]", "bytes"),
        800
    );
    assert_eq!(recorded.nesting().callers("fill [for]"), ["step"]);
    recorded.assert_no_gap("pop(s)");
    // Debian's Kokkos is 3.4.
    folder
        .record_unchanged(&[], &["./app"])
        .assert_gap("add --kokkos");
}

#[test]
fn other_versions_of_kokkos_need_no_flag() {
    for compiler in ["cc -O2 -s", "cc -O2 -s -DNEW -Wl,-z,now"] {
        let folder = Folder::new();
        folder.compile(compiler, "kokkos_stand_in.c", "app");
        let recorded = folder.record_unchanged(&[], &["./app"]);
        assert_eq!(names_of(&recorded, "kokkos"), ["step|1"], "{compiler}");
        recorded.assert_no_gap("Kokkos");
    }
}

#[test]
fn waits_for_locks_name_the_holder() {
    let folder = Folder::with("locks.c");
    assert_eq!(
        names_of(&folder.record_unchanged(&[], &["./app"]), "pthread"),
        ["pthread_create|2", "pthread_join|3"]
    );

    let recorded = folder.record_unchanged(&["--locks"], &["./app"]);
    let calls = [
        "barrier_wait|2",
        "cond_wait|1",
        "create|2",
        "join|3",
        "mutex_lock|1002",
        "rwlock_rdlock|2",
        "rwlock_wrlock|2",
        "spin_lock|2",
    ];
    assert_eq!(
        names_of(&recorded, "pthread"),
        calls.map(|it| format!("pthread_{it}"))
    );
    let holder = &recorded
        .list("per_thread")
        .iter()
        .find(|it| it["name"] == "holder")
        .unwrap()["tid"];
    let waits = [
        "barrier_wait",
        "cond_wait",
        "mutex_lock",
        "rwlock_rdlock",
        "rwlock_wrlock",
        "spin_lock",
    ];
    assert_eq!(
        recorded.rows("locks", &["call", "holder_tid", "waits"]),
        waits.map(|it| format!("pthread_{it}|{holder}|1"))
    );
    assert!(
        recorded
            .list("locks")
            .iter()
            .all(|it| it["total_ns"].as_u64() > Some(20_000_000))
    );
    assert!(
        succeed(&mut folder.kymo(&["report", "run.kymo"])).contains(&format!("{holder} (holder)"))
    );
}

#[test]
fn calls_are_counted_however_a_program_is_linked() {
    let cases = [
        ("numa.c", "-lnuma"),
        ("numa.c", "-lnuma -fno-plt -Wl,-z,now,-z,relro"),
        ("numa.c", "-lnuma -no-pie -fno-pic"),
        ("ucx.c", "-lucp"),
        ("vaapi.c", "-lva"),
    ];
    for (source, flags) in cases {
        let folder = Folder::new();
        folder.compile(&format!("cc -O2 -Wl,--no-as-needed {flags}"), source, "app");
        folder
            .record_unchanged(
                &[],
                &["sh", "-c", "rm -f tallies; UCX_LOG_LEVEL=error ./app"],
            )
            .assert_tallies();
    }
}

#[test]
fn openshmem_is_counted() {
    let (folder, _turn) = (Folder::new(), alone());
    folder.compile("oshcc -O2", "shmem.c", "app");
    let output = Mpi::Open
        .launch(&folder, 2, &[KYMO, "run", "-o", "run.kymo", "--", "./app"])
        // With that component, Open MPI 4.1 crashes in `shmem_finalize`, profiled or not.
        .env("OMPI_MCA_memory", "^patcher")
        .output()
        .unwrap();
    assert_eq!(text(&output.stdout), "5\n", "{}", text(&output.stderr));
    folder.recorded().assert_tallies();
}
