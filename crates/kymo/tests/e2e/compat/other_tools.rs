//! rocprof-sys-avail, rocprof-sys-python, rocprof-sys-attach, and their installation.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use super::Site;
use crate::support::{KYMO, repository, tool};

#[test]
fn a_script_keeps_its_exit_status_and_gives_the_folder_its_name() {
    let site = Site::new();
    site.write("app.py", "import sys\nsys.exit(int(sys.argv[1]))\n");
    let start = format!(
        "export PYTHON_EXECUTABLE={} @PROFILE=on; rocprof-sys-python",
        tool("python")
    );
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
        BufReader::new(target.stdout.take().unwrap())
            .read_line(&mut String::new())
            .unwrap();
        target
    };
    let mut targets = [serve(), serve()];
    let [first, second] = targets.each_ref().map(|it| it.id());
    let line = format!("@TIME_OUTPUT=off rocprof-sys-attach -p {first},{second} -o both -F rocpd");
    let mut attach = site
        .script(&line)
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut said = BufReader::new(attach.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    attach.stdin.as_ref().unwrap().write_all(b"2\n").unwrap();
    assert!(said.any(|it| it.ends_with(&format!("wrote both/rocpd-{second}.db"))));
    assert!(!site.path(&format!("both/rocpd-{first}.db")).exists());
    attach.stdin.as_ref().unwrap().write_all(b"a\n").unwrap();
    assert!(
        said.any(|it| it.ends_with(&format!("wrote both/rocpd-{first}.db")))
            && attach.wait().unwrap().success()
    );

    assert_eq!(
        site.run(&format!(
            "rocprof-sys-attach -p {first} --detach-after 0.05"
        ))
        .results(),
        "perfetto-trace.proto"
    );
    for target in &mut targets {
        assert!(target.try_wait().unwrap().is_none());
        target.stdin.take();
        assert!(target.wait().unwrap().success());
    }
    assert_eq!(
        site.attempt("rocprof-sys-attach -p 2147483647")
            .says("no such process")
            .status,
        1
    );
}

#[test]
fn the_installation_has_all_of_the_api_and_replaces_nothing_foreign() {
    let site = Site::new();
    let api = repository("api");
    site.shell(&format!("diff -r {api}/include amd/include"));
    site.shell(&format!("cd {api}/python; for it in kymo/*.py rocprofsys/*.py; do cmp $it $OLDPWD/amd/lib/python/site-packages/$it; done"));
    for name in kymo_compat::NAMES {
        let stdout = site
            .run(&format!("{name} --version; {KYMO} compat {name} --help"))
            .stdout;
        assert!(
            stdout.starts_with(&format!("{name} (Kymo "))
                && stdout.contains(&format!("Usage: {name} ")),
            "{stdout}"
        );
    }
    let linked = "-Lamd/lib -Wl,-rpath,amd/lib,--no-as-needed -lrocprof-sys-user -lroctx64";
    site.compile(
        &format!("cc -pthread -Iamd/include {linked}"),
        "amd_regions.c",
        "app",
    );
    let ran = site.run(&format!(
        "{KYMO} compat rocprof-sys-run -- ./app; {KYMO} compat rocprof-sys-run -P ./app"
    ));
    assert_eq!(
        ran.has_of("wall_clock", "annotated outer"),
        "annotated outer"
    );

    site.run(&format!("echo changed > amd/include/kymo.h; {KYMO} compat install amd; cmp amd/include/kymo.h {api}/include/kymo.h"));
    site.write("rocm/bin/rocprofv3", "theirs");
    site.refuses(
        &format!("{KYMO} compat install rocm"),
        &["rocm/bin/rocprofv3", "--force"],
    );
    assert_eq!(
        site.shell("find rocm -type f -o -type l"),
        "rocm/bin/rocprofv3\n"
    );
    let found = site
        .run(&format!(
            "eval \"$({KYMO} compat install \"it's \\$x\")\"; command -v rocprofv3"
        ))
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
    assert_eq!(
        ran.has_of("wall_clock", "annotated outer"),
        "annotated outer"
    );
}
