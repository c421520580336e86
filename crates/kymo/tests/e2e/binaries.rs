//! Names, files, lines and inlined frames, however a binary was built.

use object::{Object, ObjectSection};

use crate::support::{Folder, KYMO, Recorded, repository};

/// Checks that the line marked "hot" in `source` is the hottest, and lies in `stack`.
fn assert_hot(recorded: &Recorded, source: &str, stack: &str) {
    let text = std::fs::read_to_string(repository(&format!("crates/kymo/tests/programs/{source}")))
        .unwrap();
    let line = text
        .lines()
        .position(|line| line.ends_with(" hot"))
        .unwrap()
        + 1;
    let hottest = &recorded.report["samples"]["lines"][0];
    assert!(
        hottest["line"] == line && hottest["file"].as_str().unwrap().ends_with(source),
        "{hottest}"
    );
    recorded
        .folded()
        .assert_share(hottest["function"].as_str().unwrap(), stack, 0.99);
}

#[test]
fn each_language() {
    for (compiler, source, stack) in [
        ("gcc -O2 -g", "inlined.c", "main;outer;inner"),
        (
            "clang++ -x c++ -O2 -g",
            "inlined.c",
            "main;outer(long);inner(long)",
        ),
        (
            "rustc --edition=2024 -O -g",
            "inlined.rs",
            "inlined::main;inlined::outer;inlined::inner",
        ),
        (
            "gfortran -O2 -g -fPIC -fsemantic-interposition",
            "inlined.f90",
            "legacy;solver::outer;inner",
        ),
    ] {
        let folder = Folder::new();
        folder.compile(compiler, source, "app");
        assert_hot(&folder.sample(&[], &["./app"]), source, stack);
    }
}

#[test]
fn go_with_its_tables_and_by_frame_pointers() {
    let (folder, source) = (
        Folder::new(),
        repository("crates/kymo/tests/programs/inlined.go"),
    );
    folder.shell(&format!("HOME=$PWD go build -o app '{source}'"));
    // Under another name, Go's own table is not found.
    folder.shell("objcopy -g --rename-section .gopclntab=.hidden app bare");
    assert_hot(
        &folder.sample(&[], &["./app"]),
        "inlined.go",
        "runtime.main;main.main;main.outer;main.inner",
    );
    let recorded = folder.sample(&[], &["./bare"]);
    recorded
        .folded()
        .assert_share("main.outer", "runtime.main;main.main;main.outer", 0.99);
    assert!(recorded.samples("truncated") * 10 < recorded.samples("total"));
}

#[test]
fn each_way_to_build_and_to_keep_debug_information() {
    let apart = "objcopy --only-keep-debug app app.debug; strip app";
    let linked = format!("{apart}; objcopy --add-gnu-debuglink=app.debug app");
    let by_id = format!(
        "{apart}; id=$(readelf -n app | sed -n 's|.*Build ID: \\(..\\)|\\1/|p')
         install -D app.debug symbols/.build-id/$id.debug; rm app.debug"
    );
    for (compiler, afterwards) in [
        ("gcc -gdwarf-4", ""),
        ("gcc -gdwarf-5 -no-pie", ""),
        ("gcc -gdwarf-5 -gsplit-dwarf", ""),
        ("gcc -gdwarf-4 -gsplit-dwarf", "dwp -e app; rm *.dwo"),
        ("gcc -g -gz=zlib", ""),
        ("gcc -g", "objcopy --compress-debug-sections=zstd app"),
        ("gcc -g", &linked),
        (
            "gcc -g -Wl,--build-id=none",
            &format!("{linked}; install -D app.debug .debug/app.debug; rm app.debug"),
        ),
        ("gcc -g -Wl,--build-id", &by_id),
        ("gcc -g -fno-asynchronous-unwind-tables", ""),
        ("gcc -g -static", ""),
        ("gcc -g -static-pie", ""),
        ("musl-gcc -g", ""),
        ("musl-gcc -g -static", ""),
    ] {
        println!("{compiler}; {afterwards}");
        let folder = Folder::new();
        folder.compile(&format!("{compiler} -O2"), "inlined.c", "app");
        folder.shell(afterwards);
        let recorded = folder.record_by(
            &["env", "KYMO_DEBUG_DIRS=symbols", KYMO],
            &["--frequency", "3000"],
            &["./app"],
        );
        assert_hot(&recorded, "inlined.c", "main;outer;inner");
        assert!(recorded.folded().count("main;in_libc") > 0 && recorded.samples("truncated") <= 3);
    }
}

#[test]
fn without_symbols_or_unwind_tables() {
    let folder = Folder::with_deep("-DPAD=64 -g0 -fno-asynchronous-unwind-tables");
    folder
        .sample(&[], &["./deep", "20", "100"])
        .assert_deep(20, 0.99);

    let folder = Folder::with_deep("-DPAD=64");
    let names = folder.shell("for it in main down leaf; do nm deep | sed -n \"s/^0*\\(.*\\) T $it$/deep+0x\\1/p\"; done; strip deep");
    let names: Vec<_> = names.lines().collect();
    folder
        .sample(&[], &["./deep", "1", "100"])
        .folded()
        .assert_share(names[2], &names.join(";"), 0.99);
}

#[test]
fn code_without_a_symbol_never_gets_its_neighbours_name() {
    let folder = Folder::with("running.c");
    let folded = folder.sample(&[], &["./app", "nameless"]).folded();
    let (hottest, _) = folded.0.iter().max_by_key(|(_, samples)| samples).unwrap();
    assert!(hottest.contains(";main;app+0x"), "{hottest}");
}

#[test]
fn damaged_debug_information_costs_names_and_never_the_run() {
    let folder = Folder::new();
    folder.compile("gcc -O2 -g", "inlined.c", "app");
    let whole = std::fs::read(folder.path("app")).unwrap();
    for section in [
        ".debug_info",
        ".debug_abbrev",
        ".debug_line",
        ".symtab",
        ".eh_frame",
        ".eh_frame_hdr",
    ] {
        let (start, length) = object::File::parse(&*whole)
            .unwrap()
            .section_by_name(section)
            .unwrap()
            .file_range()
            .unwrap();
        for stride in [1, 7] {
            let mut bytes = whole.clone();
            bytes[start as usize..][..length as usize]
                .iter_mut()
                .step_by(stride)
                .for_each(|byte| *byte ^= 0xb5);
            folder.write_program("app", bytes);
            let recorded = folder.sample(&[], &["./app"]);
            assert!(
                recorded.report["complete"] == true && recorded.samples("total") > 20,
                "{section}"
            );
            assert!(
                section == ".symtab" || recorded.function("outer", "total") > 20.0,
                "{section}"
            );
            if (section, stride) == (".debug_info", 1) {
                recorded.assert_gap("damaged");
            }
        }
    }
}

fn with_plugins(libraries: &[&str]) -> Folder {
    let folder = Folder::with("plugin.c");
    for flags in libraries {
        let name = flags.split(' ').next().unwrap();
        folder.compile(
            &format!("cc -O2 -g -shared -fPIC -DNAME={flags}"),
            "plugin.c",
            &format!("{name}.so"),
        );
    }
    folder
}

/// Runs `command` once the recorder has named all samples so far, which a dump waits for.
fn once_named(command: &str) -> String {
    format!("'{KYMO}' control dump run.kymo >/dev/null && {command}")
}

#[test]
fn libraries_that_reuse_an_address_or_a_file() {
    let folder = with_plugins(&["first", "second", "third"]);
    // Copying empties the file that the recorder has mapped.
    let steps = [
        "./app",
        "./first.so",
        "./second.so",
        &once_named("cp third.so first.so"),
        "./first.so",
        &once_named(": >first.so"),
    ];
    let recorded = folder.sample(&[], &steps);
    assert_eq!(recorded.printed()[0], recorded.printed()[1]);
    let folded = recorded.folded();
    for name in ["first", "second", "third"] {
        assert!(
            (640..960).contains(&folded.count(&format!("main;run;{name}"))),
            "{:?}",
            folded.0
        );
    }
}

#[test]
fn a_file_that_is_overwritten_before_it_is_read_lends_no_names() {
    let folder = with_plugins(&["first"]);
    // The byte is padding in the header, so the code still runs.
    let change = once_named("printf x | dd of=first.so bs=1 seek=15 conv=notrunc");
    let recorded = folder.record_by(
        &["env", &format!("ONCE_LOADED={change}"), KYMO],
        &[],
        &["./app", "./first.so"],
    );
    recorded.assert_gap("it was overwritten");
    assert_eq!(recorded.folded().count("main;run;first"), 0);
}

#[test]
fn a_library_of_500_megabytes_costs_only_what_is_sampled() {
    let folder = with_plugins(&["huge -DHUGE"]);
    let peak = "sleep 0.5; awk '/VmHWM/ {print $2}' /proc/$(awk '/PPid/ {print $2}' /proc/$PPID/status)/status";
    let recorded = folder.sample(&["--functions"], &["./app", "./huge.so", peak]);
    let folded = recorded.folded();
    assert!(
        folded.count("main;run;huge") > 540,
        "{:?} {}",
        folded.0,
        recorded.report["gaps"]
    );
    assert!(
        recorded.printed()[1].parse::<u64>().unwrap() < 150_000,
        "{:?}",
        recorded.printed()
    );
}

#[test]
fn generated_code_is_named_by_its_map() {
    let folder = Folder::with("running.c");
    let recorded = folder.sample(&[], &["./app", "generated", "listed"]);
    std::fs::remove_file(&recorded.printed()[0]).unwrap();
    assert!(recorded.function("JS:hot; loop", "self") > 150.0);
    recorded
        .folded()
        .assert_share("JS:hot, loop", "main;run_generated;JS:hot, loop", 0.97);
    assert!(
        folder
            .sample(&[], &["./app", "generated"])
            .function("[jit]", "self")
            > 150.0
    );
}

#[test]
fn a_run_keeps_its_names_when_the_binary_is_gone() {
    let folder = Folder::with("running.c");
    let recorded = folder.sample(
        &[],
        &["sh", "-c", "./app leaf 0.8 & sleep 0.2; rm app; wait"],
    );
    assert!(recorded.folded().count("main;leaf") > 640);
}

#[test]
fn libraries_are_traced_from_their_constructors_on_each_time_they_are_opened() {
    let folder = with_plugins(&["first -DSECONDS=0", "second -DSECONDS=0"]);
    let steps = [&["./app"][..], &["./first.so", "./second.so"].repeat(600)].concat();
    let calls =
        |recorded: &Recorded| ["on_load", "run", "first", "second"].map(|it| recorded.calls(it));
    let recorded = folder.sample(&["--libraries", "first|second"], &steps);
    assert_eq!(calls(&recorded), [1200, 1200, 600, 600]);
    assert_eq!(recorded.nesting().callers("run"), ["main"]);

    folder.instrument("second.so", "rewritten.so", &[]);
    assert_eq!(
        calls(&folder.sample(&[], &["./app", "./first.so", "./rewritten.so"])),
        [1, 1, 0, 1]
    );
}
