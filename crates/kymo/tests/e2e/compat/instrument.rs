//! rocprof-sys-instrument

use super::Site;

const OWN: &str = "small medium large looping in_library";

#[test]
fn functions_are_selected_in_amds_order() {
    let site = Site::with_app();
    for (flags, expected) in [
        ("", "large in_library"),
        ("-I ^small -E ^large", "small in_library"),
        ("-R small medium -E medium", "small"),
        (
            "--caller-include ^small$ -ME libown",
            "medium large looping",
        ),
        ("-MR libown -R small", "in_library"),
    ] {
        let ran = site.run(&format!(
            "@PROFILE=on rocprof-sys-instrument {flags} -- ./app"
        ));
        assert_eq!(ran.has_of("wall_clock", OWN), expected, "{flags}");
    }
    let ran = site.run("@PROFILE=on @DEFAULT_MIN_INSTRUCTIONS=6000 rocprof-sys-instrument -I looping -l --label line -c './app burn'");
    assert_eq!(
        ran.rows().split(" 1:pthread").next(),
        Some("0:app*1 1:looping [drop_in.c:18]*1 2:looping [loop#1] [drop_in.c:18]*1")
    );
    site.run("rocprof-sys-instrument --simulate -I smal1 -- ./app")
        .says("warning: --function-include 'smal1' matches no function");
}

#[test]
fn a_copy_keeps_its_mode_settings_and_labels() {
    let site = Site::with_app();
    site.write(
        "kept.cfg",
        "ROCPROFSYS_PROFILE = on\nROCPROFSYS_TEXT_OUTPUT = off\n$env:FROM_FILE = b",
    );
    site.run("rocprof-sys-instrument -o --env FROM_FLAG=a @USE_ROCPD=on -C kept.cfg -- ./app; rm kept.cfg; strip app.inst");
    let ran = site.run("rocprof-sys-run -- ./app.inst =FROM_FLAG =FROM_FILE");
    assert_eq!(
        [&ran.stdout, &ran.results(), &ran.rows()],
        [
            "a\nb\n",
            "rocpd.db wall_clock.json",
            "0:app.inst*1 1:large*1"
        ]
    );
    assert_eq!(
        site.run("@TEXT_OUTPUT=on rocprof-sys-run --use-rocpd off -- ./app.inst")
            .results(),
        "wall_clock.json wall_clock.txt"
    );

    let ran = site.run("mkdir other; cd other; cp ../libown.so .; rocprof-sys-instrument -M sampling -o -- ../app; cd ..; @SAMPLING_DELAY=0 rocprof-sys-run -P -- other/app burn");
    assert_eq!(
        ["wall_clock", "sampling_cpu_clock"].map(|it| ran.has_of(it, "large burn")),
        ["", "burn"]
    );
    let ran = site.run("rocprof-sys-instrument -o -- libown.so; LD_PRELOAD=instrumented/libown.so rocprof-sys-run -P -- ./app");
    assert_eq!(ran.rows(), "0:app*1 1:in_library*1");
    site.run("cd amd; LD_LIBRARY_PATH=.. rocprof-sys-instrument -- libown.so")
        .says("only listed")
        .says("1 of ");
    site.refuses("rocprof-sys-instrument -o app -- ./app", &["is the input"]);
}

#[test]
fn functions_are_listed_and_covered() {
    let site = Site::with_app();
    let ran = site.run("@OUTPUT_PREFIX=p- rocprof-sys-instrument --simulate -R ^small --print-instrumented pair -- ./app =HOME");
    let lists = ["available", "excluded", "instrumented", "overlapping"];
    assert_eq!(
        ran.files(),
        lists
            .map(|it| format!("instrumentation/p-{it}.json instrumentation/p-{it}.txt"))
            .join(" ")
    );
    assert_eq!(ran.stdout, "[instrumented] [drop_in.c] --> [small][11]\n");
    let listed = &ran.json("instrumentation/p-instrumented.json")["rocprofsys"]["module_functions"];
    assert!(
        listed[0]["function"] == "small" && listed[0]["address_range"] == 11 && listed[1].is_null(),
        "{listed}"
    );
    assert!(listed[0]["instructions"].is_null());
    assert!(
        ran.text("instrumentation/p-excluded.txt")
            .contains(" medium ")
    );

    let ran = site.run(
        "rocprof-sys-instrument --simulate -R ^small ^looping -l --print-instructions -- ./app",
    );
    let listed = &ran.json("instrumentation/instrumented.json")["rocprofsys"]["module_functions"];
    let small = listed
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["function"] == "small")
        .unwrap();
    let start = u64::from_str_radix(&small["start_address"].as_str().unwrap()[2..], 16).unwrap();
    let code = (start..).zip(["nop"; 10].into_iter().chain(["ret"]));
    let code = code.map(|(address, it)| format!("{address:#x}: {it}"));
    assert_eq!(small["instructions"], serde_json::Value::from_iter(code));

    let summary = |ran: &super::Ran| {
        ["count", "size"].map(|it| {
            ran.json("coverage.json")["rocprofsys"]["coverage"]["summary"][it]
                .as_u64()
                .unwrap()
        })
    };
    for start in [
        "rocprof-sys-instrument -M coverage",
        "@USE_CODE_COVERAGE=on rocprof-sys-instrument",
    ] {
        let ran = site.run(&format!("{start} -R ^small ^unused -- ./app"));
        assert!(
            summary(&ran) == [1, 2]
                && !ran.files().contains("perfetto")
                && ran.text("coverage.txt").contains("small")
        );
    }
    let ran = site.run("rocprof-sys-instrument --coverage basic_block -R ^looping -o -- ./app; rocprof-sys-run -P ./app.inst");
    assert!(summary(&ran)[1] > 1 && ran.rows().contains("looping"));
}
