//! Which files are written, where, and in what shape.

use serde_json::{Value, json};

use super::{Site, label};

const ROWS: &str = "0:app.inst*1 1:large*1 2:medium*1 3:small*1 1:small*3";

#[test]
fn the_exit_status_is_the_programs_and_a_kill_loses_no_file() {
    let site = Site::with_app();
    assert_eq!(site.attempt("rocprof-sys-run ./app fail -- -P").status, 7);
    assert_eq!(
        (
            site.attempt("rocprof-sys-run ./absent").status,
            site.path("out").exists()
        ),
        (127, false)
    );
    assert_eq!(
        site.run("rocprof-sys-run -P -- sh -c './app.inst; kill -9 $$' || echo $?")
            .stdout,
        "137\n"
    );
    assert!(
        site.json("out/wall_clock.json")
            .to_string()
            .contains("|_medium")
    );
}

#[test]
fn each_thread_and_process_has_its_rows_and_each_component_its_file() {
    let site = Site::with_app();
    let profile =
        |start: &str, words: &str| site.run(&format!("@PROFILE=on {start} -- ./app.inst {words}"));
    let counts = |start| {
        Vec::from_iter(
            profile(start, "runtimes")
                .rows()
                .split(' ')
                .filter(|it| it.starts_with("1:small"))
                .map(String::from),
        )
        .join(" ")
    };
    assert_eq!(counts("rocprof-sys-run"), "1:small*3 1:small*1 1:small*1");
    let twice = "rocprof-sys-run -P -- sh -c './app.inst; ./app.inst; :'";
    assert_eq!(site.run(twice).rows().matches(ROWS).count(), 2);

    let components =
        "trip_count,thread_cpu_clock,cpu_clock,cpu_util,peak_rss,papi_array,read_bytes";
    let settings = format!(
        "@TIMEMORY_COMPONENTS={components} @PAPI_EVENTS=perf::page-faults @MEMORY_UNITS=KiB"
    );
    let ran = profile(
        &format!("{settings} rocprof-sys-run --profile-format json"),
        "touch burn",
    );
    ran.says("Kymo does not measure read_bytes");
    let files = "cpu_clock.json cpu_util.json page_faults.json peak_rss.json thread_cpu_clock.json trip_count.json";
    assert_eq!(ran.results(), files);
    let sum = |metric, name| {
        ran.graph(metric)
            .iter()
            .rfind(|it| label(it) == name)
            .unwrap()["entry"]["repr_data"]
            .as_f64()
            .unwrap()
    };
    assert!(
        sum("thread_cpu_clock", "burn") >= 0.04
            && sum("cpu_clock", "burn") == sum("thread_cpu_clock", "burn")
    );
    assert!(
        sum("cpu_util", "burn") > 0.0
            && sum("page_faults", "touch") >= 4.0
            && sum("peak_rss", "touch") > 1000.0
    );
    assert_eq!(sum("trip_count", "small"), 3.0);
    // Metrics select no function.
    assert_eq!(
        site.run(&format!("{settings} rocprof-sys-run -P -- ./app"))
            .graph("peak_rss")
            .len(),
        1
    );
}

#[test]
fn each_clock_and_each_size_has_what_a_function_used_of_it() {
    let site = Site::new();
    site.compile("cc -O1", "consuming.c", "app");
    let components = "@TIMEMORY_COMPONENTS=user_clock,system_clock,page_rss,virtual_memory";
    let ran = site.run(&format!(
        "{components} @PROFILE=on @MEMORY_UNITS=MiB rocprof-sys-instrument -R '^(compute|copy|reserve|fill)$' -- ./app"
    ));
    let sum = |metric, name| {
        let row = ran
            .graph(metric)
            .into_iter()
            .find(|it| label(it) == name)
            .unwrap();
        row["entry"]["repr_data"].as_f64().unwrap()
    };
    // They run until their clock has gone on by so much, however long that takes.
    assert!(sum("user_clock", "compute") >= 0.03 && sum("system_clock", "copy") >= 0.03);
    // The kernel counts resident pages in batches.
    let in_steps = |metric| ["reserve", "fill"].map(|it| (sum(metric, it) / 32.0).round());
    assert_eq!(
        ["virtual_memory", "page_rss"].map(in_steps),
        [[1.0, 0.0], [0.0, 1.0]]
    );
}

#[test]
fn a_profile_is_compared_with_an_earlier_one() {
    let site = Site::with_app();
    site.run("@USE_PID=on @COLLAPSE_THREADS=on rocprof-sys-run -P -o before old- -- ./app.inst");
    for start in [
        "rocprof-sys-run --profile-diff before old-",
        "@DIFF_OUTPUT=on @INPUT_PATH=before @INPUT_PREFIX=old- rocprof-sys-run",
    ] {
        let ran = site.run(&format!(
            "@COLLAPSE_THREADS=on {start} -P -- ./app.inst runtimes"
        ));
        let rows =
            ran.json("wall_clock.diff.json")["timemory"]["wall_clock"]["ranks"][0]["graph"].clone();
        assert_eq!(
            Value::from_iter(
                rows.as_array()
                    .unwrap()
                    .iter()
                    .map(|it| it["entry"]["laps"].clone())
            ),
            json!([0, 0, 0, 0, 2])
        );
        assert!(ran.text("wall_clock.diff.txt").contains("| +2 "));
    }
    site.refuses(
        "rocprof-sys-run -P --profile-diff absent -- ./app",
        &["--profile-diff", "absent"],
    );
}

#[test]
fn the_folder_has_amds_layout_and_its_keys() {
    let site = Site::with_app();
    let ran = site.run("unset @OUTPUT_PATH @TIME_OUTPUT @USE_PID; mkdir out; cd out; rocprof-sys-run -- ../app & echo $!; wait");
    let (pid, files) = (ran.stdout.trim(), ran.files());
    let (time, _) = files
        .strip_prefix("rocprofsys-app-output/")
        .unwrap()
        .split_once('/')
        .unwrap();
    assert_eq!(
        time.replace(|it: char| it.is_ascii_digit(), "0"),
        "0000-00-00_00.00"
    );
    let names = [
        "functions-*.json",
        "metadata-*.json",
        "perfetto-trace-*.proto",
        "run-*.kymo",
    ];
    assert_eq!(
        files,
        names
            .map(|it| format!("rocprofsys-app-output/{time}/{}", it.replace('*', pid)))
            .join(" ")
    );

    let md5 = site.shell("printf app_a_b/c | md5sum | cut -c -32");
    let variables = "SLURM_JOB_ID=77 SLURM_PROCID=3 @TIME_FORMAT=at-%%";
    for (keys, name) in [
        (
            "%tag%,%argt%,%args%,%arg2%,%arg9%,%argv%",
            "app,app_a_b_c,a_b_c,b_c,,._app_a_b_c",
        ),
        ("%argt_hash%,%m", &format!("{0},{0}", md5.trim())),
        (
            "%job%,%j,%rank%,%r_%s,%nid%,%size%,%launch_time%",
            "77,77,3,3_1,3,1,at-%",
        ),
        (
            "%env{SHOWN}%,$env{SHOWN},%cfg{MODE}%,$cfg{@SAMPLING_FREQ}",
            "usr_bin_foo,usr_bin_foo,trace,300",
        ),
    ] {
        let ran = site.run(&format!("{variables} SHOWN=/usr/bin/foo @TIME_OUTPUT=on @OUTPUT_PREFIX='{keys}/x-' rocprof-sys-run ./app a b/c"));
        assert!(
            ran.files()
                .contains(&format!("at-%/{name}/x-perfetto-trace.proto")),
            "{}",
            ran.files()
        );
    }
    let ran = site.run("rocprof-sys-run -o out/%ppid%,%pgid%,%psid%,%psize%,%p -- true; cut -d ' ' -f 1,5,6 /proc/$$/stat");
    assert!(
        ran.files()
            .starts_with(&format!("{},1,", ran.stdout.trim().replace(' ', ","))),
        "{}",
        ran.files()
    );

    for value in ["..", "../..", "/tmp", ""] {
        let line = format!(
            "cd amd; V={value} @PERFETTO_FILE=%env{{V}}%/t.proto rocprof-sys-run -o ../out/in/%env{{V}}% %arg1%/ -- true '{value}'"
        );
        let files = site.run(&line).files();
        assert!(
            files.split(' ').count() == 4 && files.split(' ').all(|it| it.starts_with("in/")),
            "{files}"
        );
    }
    site.refuses(
        "rocprof-sys-run -o out/%rnak% -- true",
        &["-o: there is no key %rnak%. The nearest is %rank%"],
    );
    site.refuses("@TIME_FORMAT=%Q rocprof-sys-run -- true", &["@TIME_FORMAT"]);
}

#[test]
fn the_metadata_describes_the_run_and_serves_as_its_config() {
    let site = Site::with_app();
    let ran = site.run("SHOWN=yes MY_TOKEN=hush rocprof-sys-run -TP -f 7 -- ./app.inst");
    let metadata = &ran.json("metadata.json")["rocprofiler-systems"]["metadata"];
    let (info, rate) = (
        &metadata["info"],
        &metadata["settings"]["ROCPROFSYS_SAMPLING_FREQ"],
    );
    assert_eq!(
        info["HW_CONCURRENCY"].to_string(),
        site.shell("grep -c ^processor /proc/cpuinfo").trim()
    );
    assert!(
        info["CPU_FEATURES"]
            .as_array()
            .unwrap()
            .contains(&json!("sse2"))
            && info["ROCPROFSYS_VERSION"] == "1.2.0"
    );
    assert_eq!(
        [&rate["value"], &rate["initial"], &rate["updated"]],
        [&json!(7), &json!(300), &json!(true)]
    );
    assert_eq!(metadata["settings"]["command_line"], json!(["./app.inst"]));
    assert_eq!(
        metadata["output"]["protobuf"],
        json!([{"key": "perfetto", "value": ["out/perfetto-trace.proto"]}])
    );
    assert!(
        metadata["environment"]
            .as_array()
            .unwrap()
            .contains(&json!({"key": "SHOWN", "value": "yes"}))
    );
    assert!(!ran.text("metadata.json").contains("hush"));
    let functions = &ran.json("functions.json")["rocprofiler-systems"]["functions"];
    ran.graph("wall_clock")
        .iter()
        .for_each(|it| assert_eq!(functions[label(it)], json!([it["hash"]])));

    let files = ran.files();
    site.shell("mv out/metadata.json earlier.json");
    let ran = site.run("rocprof-sys-run -c earlier.json -- ./app.inst");
    assert_eq!((ran.files(), ran.stderr.contains("notice")), (files, false));
}
