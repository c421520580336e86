//! rocprof-sys-avail, rocprof-sys-python, rocprof-sys-attach, and their installation.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use super::Site;
use crate::support::{KYMO, repository, tool};

#[test]
fn avail_lists_what_is_asked_for() {
    let site = Site::new();
    let listed = |flags: &str| {
        site.run(&format!("rocprof-sys-avail {flags}")).stdout.replace("ROCPROFSYS_", "@")
    };
    for (flags, expected) in [
        ("--csv USE_PID", "ENVIRONMENT VARIABLE,VALUE\n@USE_PID,false\n"),
        (
            "-S -b -i -r use_pid -M",
            "| ENVIRONMENT VARIABLE |\n| ---                  |\n| @USE_PID   |\n",
        ),
        (
            "--csv-separator ';' -bd -c -r USE_MPIP",
            "ENVIRONMENT VARIABLE;DESCRIPTION;CATEGORY\n@USE_MPIP;Trace MPI;runtimes\n",
        ),
        (
            "--csv -b -R ^conf --alphabetical",
            "ENVIRONMENT VARIABLE\n@CONFIG_FILE\n@STRICT_CONFIG\n@SUPPRESS_CONFIG\n",
        ),
        (
            "--csv -b -c settings::config -r FIG ~_FILE",
            "ENVIRONMENT VARIABLE\n@SUPPRESS_CONFIG\n@STRICT_CONFIG\n",
        ),
        ("--csv -C _rss", "COMPONENT,AVAILABLE\npage_rss,true\npeak_rss,true\n"),
        ("--csv -H -c CPU -r ^page-faults", "HARDWARE COUNTER,AVAILABLE\npage-faults,true\n"),
        ("--csv -b --advanced THREADS_HINT", "ENVIRONMENT VARIABLE\n@NUM_THREADS_HINT\n"),
        ("--csv -b -O list USE_PID; cat list", "ENVIRONMENT VARIABLE\n@USE_PID\n"),
    ] {
        assert_eq!(listed(flags), expected, "{flags}");
    }
    let events = listed("--csv -H -c CPU");
    let available = events.split_inclusive('\n').filter(|it| !it.ends_with(",false\n"));
    assert_eq!(listed("--csv -H -A -c CPU"), String::from_iter(available));
    assert_eq!(listed("-a").matches("| DESCRIPTION").count(), 3);
    assert!(
        listed("--list-categories").contains("\nsampling\n")
            && listed("--list-domains").contains("\nkernel_dispatch\n")
    );
    assert!(
        listed("--list-keys --expand-keys -t mine")
            .lines()
            .any(|it| it.starts_with("%tag%") && it.ends_with(" mine"))
    );
    site.refuses("rocprof-sys-avail THREADS_HINT", &["nothing matches"]);
}

#[test]
fn python_is_profiled_with_no_package_installed() {
    let site = Site::new();
    site.write("helper.py", "def aid():\n    return len('')\n");
    site.write("first.py", "print('first')\n");
    site.write("a.cfg", "ROCPROFSYS_USE_ROCPD = on");
    site.write("app.py", "import sys, helper\ndef inner(n):\n    helper.aid()\n@profile\ndef marked():\n    inner(1)\ndef plain():\n    pass\nmarked(), plain()\nsys.exit(int(sys.argv[1]))\n");
    let start =
        format!("export PYTHON_EXECUTABLE={} @PROFILE=on; rocprof-sys-python", tool("python"));
    let run = |flags: &str| site.run(&format!("{start} {flags} -- app.py 0"));
    for (flags, expected) in [
        ("-E inner", "marked plain"),
        ("-b --trace-c", "marked inner aid len"),
        ("-R inner aid", "inner aid"),
        ("-ME app.py -I plain", "aid plain"),
        ("-MR helper", "aid"),
        ("-ME . -MI helper", "aid"),
    ] {
        assert_eq!(
            run(flags).has_of("wall_clock", "marked inner aid len plain"),
            expected,
            "{flags}"
        );
    }
    let ran = run("-R inner --label args file line -F -a -s first.py -c a.cfg -v 1");
    assert!(
        ran.says("kymo run").rows().ends_with("1:[inner(n=1)][app.py:2]*1")
            && ran.stdout == "first\n",
        "{}",
        ran.rows()
    );
    assert!(ran.column("SELECT name FROM region_args").contains("argcount"));
    let ran = site.attempt(&format!("@OUTPUT_PATH=out/%tag%; {start} app.py 3"));
    assert!(ran.status == 3 && ran.files().contains("app.py/wall_clock.json"));
}

#[test]
fn attach_leaves_each_process_when_it_is_told() {
    let site = Site::with_app();
    let serve = || {
        let mut target = site
            .command(&["./app", "serve"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        BufReader::new(target.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        target
    };
    let mut targets = [serve(), serve()];
    let [first, second] = targets.each_ref().map(|it| it.id());
    let line = format!("@TIME_OUTPUT=off rocprof-sys-attach -p {first},{second} -o both -F rocpd");
    let mut attach =
        site.script(&line).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(attach.stderr.take().unwrap()).lines().map(Result::unwrap);
    attach.stdin.as_ref().unwrap().write_all(b"2\n").unwrap();
    assert!(said.any(|it| it.ends_with(&format!("wrote both/rocpd-{second}.db"))));
    assert!(!site.path(&format!("both/rocpd-{first}.db")).exists());
    attach.stdin.as_ref().unwrap().write_all(b"a\n").unwrap();
    assert!(
        said.any(|it| it.ends_with(&format!("wrote both/rocpd-{first}.db")))
            && attach.wait().unwrap().success()
    );

    assert_eq!(
        site.run(&format!("rocprof-sys-attach -p {first} --detach-after 0.05")).results(),
        "perfetto-trace.proto"
    );
    for target in &mut targets {
        assert!(target.try_wait().unwrap().is_none());
        target.stdin.take();
        assert!(target.wait().unwrap().success());
    }
    assert_eq!(site.attempt("rocprof-sys-attach -p 2147483647").says("no such process").status, 1);
}

#[test]
fn the_installation_has_all_of_the_api_and_replaces_nothing_foreign() {
    let site = Site::new();
    let api = repository("api");
    site.shell(&format!("diff -r {api}/include amd/include"));
    site.shell(&format!("cd {api}/python; for it in kymo/*.py rocprofsys/*.py; do cmp $it $OLDPWD/amd/lib/python/site-packages/$it; done"));
    for name in kymo_compat::NAMES {
        let stdout = site.run(&format!("{name} --version; {KYMO} compat {name} --help")).stdout;
        assert!(
            stdout.starts_with(&format!("{name} (Kymo "))
                && stdout.contains(&format!("Usage: {name} ")),
            "{stdout}"
        );
    }
    let linked = "-Lamd/lib -Wl,-rpath,amd/lib,--no-as-needed -lrocprof-sys-user -lroctx64";
    site.compile(&format!("cc -pthread -Iamd/include {linked}"), "amd_regions.c", "app");
    let ran = site.run(&format!(
        "{KYMO} compat rocprof-sys-run -- ./app; {KYMO} compat rocprof-sys-run -P ./app"
    ));
    assert_eq!(ran.has_of("wall_clock", "annotated outer"), "annotated outer");

    site.run(&format!("echo changed > amd/include/kymo.h; {KYMO} compat install amd; cmp amd/include/kymo.h {api}/include/kymo.h"));
    site.write("rocm/bin/rocprofv3", "theirs");
    site.refuses(&format!("{KYMO} compat install rocm"), &["rocm/bin/rocprofv3", "--force"]);
    assert_eq!(site.shell("find rocm -type f -o -type l"), "rocm/bin/rocprofv3\n");
    let found = site
        .run(&format!("eval \"$({KYMO} compat install \"it's \\$x\")\"; command -v rocprofv3"))
        .stdout;
    assert!(found.ends_with("/it's $x/bin/rocprofv3\n"), "{found}");
}

#[test]
fn cmake_finds_the_packages() {
    let site = Site::new();
    if site.attempt("command -v cmake").status != 0 {
        return eprintln!("skipped: cmake is missing");
    }
    let project = format!(
        "cmake_minimum_required(VERSION 3.16)\nproject(app C)\nfind_package(rocprofiler-systems 1.0 REQUIRED COMPONENTS user)
        find_package(rocprofiler-sdk-roctx REQUIRED)\nadd_executable(app {})
        target_link_libraries(app rocprofiler-systems::rocprofiler-systems rocprofiler-sdk-roctx::rocprofiler-sdk-roctx pthread)",
        repository("crates/kymo/tests/programs/amd_regions.c")
    );
    site.write("CMakeLists.txt", project);
    let ran = site.run("CMAKE_PREFIX_PATH=$PWD/amd cmake -B build .; cmake --build build; rocprof-sys-run -P build/app");
    assert_eq!(ran.has_of("wall_clock", "annotated outer"), "annotated outer");
}
