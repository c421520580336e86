//! Files of settings, presets, and which source wins.

use super::Site;

/// The settings that are not at their defaults.
fn chosen(site: &Site, start: &str) -> String {
    site.run(&format!(
        "unset @OUTPUT_PATH @TIME_OUTPUT @USE_PID; {start} --export-config"
    ))
    .stdout
}

fn rate(site: &Site, start: &str) -> serde_json::Value {
    serde_json::from_str::<serde_json::Value>(&chosen(site, start)).unwrap()["sampling"]["frequency_hz"]["value"].clone()
}

fn write(site: &Site, name: &str, text: &str) {
    site.write(name, text.replace('@', "ROCPROFSYS_"));
}

#[test]
fn flags_beat_variables_which_beat_files() {
    let site = Site::new();
    write(&site, ".rocprof-sys.cfg", "@SAMPLING_FREQ = 1");
    write(&site, "a.cfg", "@SAMPLING_FREQ 2");
    write(
        &site,
        "b.json",
        r#"{"rocprof-sys": {"settings": {"@SAMPLING_FREQ": {"value": 3}}}}"#,
    );
    for (start, expected) in [
        ("rocprof-sys-run", 1),
        ("rocprof-sys-run -c b.json a.cfg", 2),
        ("@CONFIG_FILE='a.cfg:%env{HOME}%/b.json' rocprof-sys-run", 3),
        ("@SAMPLING_FREQ=4 rocprof-sys-run -c a.cfg", 4),
        ("@SAMPLING_FREQ=4 rocprof-sys-run --preset=balanced", 50),
        ("@SAMPLING_FREQ=4 rocprof-sys-run --cpu --balanced", 100),
    ] {
        assert_eq!(rate(&site, start), expected, "{start}");
    }
    assert!(rate(&site, "@SUPPRESS_CONFIG=on rocprof-sys-run").is_null());

    // From a file, PROFILE leaves the trace on.
    write(
        &site,
        "profile.cfg",
        "@USE_TIMEMORY = on\n@OUTPUT_FILE = old.proto\n@PERFETTO_FILE = new.proto",
    );
    let ran = site.run("rocprof-sys-run -c profile.cfg -- true");
    assert_eq!(
        ran.says("profile.cfg:1: @USE_TIMEMORY is now called @PROFILE")
            .results(),
        "new.proto wall_clock.json wall_clock.txt"
    );
}

#[test]
fn a_text_file_has_variables_exports_and_includes() {
    let site = Site::with_app();
    write(
        &site,
        "a.cfg",
        "# Remark\n$ON = yes\n$NAME = $env:OUTER\n$env:INNER = ${NAME}-x\n$env:OUTER = lost\n@CONFIG_FILE = b.cfg\n@OUTPUT_PREFIX = $NAME/ # why",
    );
    write(
        &site,
        "b.cfg",
        "@CONFIG_FILE = a.cfg:./b.cfg\n@USE_ROCPD $ON\n@OUTPUT_PREFIX = lost\n @STRICT_CONFIG = off\n@OWN = kept",
    );
    let ran = site.run("OUTER=v rocprof-sys-run -c a.cfg -- ./app =INNER =OUTER =@OWN");
    assert_eq!(
        ran.says("b.cfg:5: there is no setting @OWN").stdout,
        "v-x\nv\nkept\n"
    );
    assert!(ran.files().contains("v/rocpd.db"));
}

#[test]
fn what_is_wrong_is_named_with_its_place() {
    let site = Site::new();
    let doubling = String::from_iter((0..40).map(|it| format!("$V{} = $V{it}$V{it}\n", it + 1)));
    for (name, text, words) in [
        (
            "a.cfg",
            "\nFOOBAR = ON",
            "a.cfg:2: there is no setting FOOBAR",
        ),
        (
            "a.cfg",
            "@SAMPLING_FRQ = 1",
            "The nearest is @SAMPLING_FREQ",
        ),
        (
            "a.cfg",
            "#\r\n\r\n@TRACE = maybe",
            "a.cfg:3: @TRACE: write on or off, not \"maybe\"",
        ),
        (
            "a.cfg",
            "@ROCM_DOMAINS = hip_api kernel_dispach",
            "a.cfg:1: @ROCM_DOMAINS: \"kernel_dispach\" is not a choice. The nearest is kernel_dispatch",
        ),
        ("a.cfg", "@TRACE_DELAY = -1", "a.cfg:1: @TRACE_DELAY"),
        (
            "a.cfg",
            "@USE_SAMPLING = on\n@SAMPLING_FREQ = 0",
            "a.cfg:2: @SAMPLING_FREQ",
        ),
        (
            "a.cfg",
            "@PAPI_EVENTS = PAPI_TOT_CYK",
            "The nearest are PAPI_TOT_CYC",
        ),
        (
            "a.cfg",
            "$RATE = 1\n@SAMPLING_FREQ = $RAET",
            "a.cfg:2: no earlier line defines $RAET. The nearest is $RATE",
        ),
        (
            "a.cfg",
            "\n@CONFIG_FILE = absent.cfg",
            "a.cfg:2: cannot read absent.cfg",
        ),
        (
            "a.cfg",
            "@OUTPUT_PREFIX = %tga%",
            "a.cfg:1: @OUTPUT_PREFIX: there is no key %tga%. The nearest is %tag%",
        ),
        (
            "a.cfg",
            &format!("$V0 = ab\n{doubling}"),
            "a.cfg:17: the value has over",
        ),
        (
            "a.json",
            "{\"x\": {\"settings\": {\n\"@MODE\": {\"value\": \"trace\"},\n\"@TRACE\": {\"value\": 1.5}}}}",
            "a.json:3: @TRACE",
        ),
        ("a.json", "{\n\n,}", "a.json:3: this is not JSON"),
        (
            "a.xml",
            "<a><settings>\n<@TRAEC/></settings></a>",
            "a.xml:2: there is no setting @TRAEC",
        ),
    ] {
        write(&site, name, text);
        site.refuses(&format!("rocprof-sys-run -c {name} -- true"), &[words]);
    }
    for (line, words) in [
        (
            "rocprof-sys-run -c absent.cfg -- true",
            "-c: cannot read absent.cfg",
        ),
        (
            "rocprof-sys-run --profil -- true",
            "The nearest is --profile;",
        ),
        ("rocprof-sys-run -=x -- true", "there is no flag -."),
        ("rocprof-sys-run -PX -- true", "there is no flag -PX"),
        (
            "rocprof-sys-run -T maybe -- true",
            "-T takes [BOOL], and not \"maybe\"",
        ),
        ("rocprof-sys-run -o -- true", "-o needs PATH"),
        ("rocprof-sys-run -F -P -- true", "cannot be used with"),
        ("rocprof-sys-run -P", "there is no command"),
        (
            "@TRACE_PERIODS=1:soon rocprof-sys-run -- true",
            "@TRACE_PERIODS: write a time",
        ),
        ("rocprof-sys-avail THREADS_HINT", "nothing matches"),
        (
            "rocprof-sys-run --preset balancd -- true",
            "The nearest is balanced",
        ),
        (
            "@USE_PID=perhaps rocprof-sys-run -- true",
            "the environment: @USE_PID",
        ),
        (
            "rocprof-sys-run -f \"$(printf '\\033[2J')\" -- true",
            "\\u{1b}[2J",
        ),
        ("rocprof-sys-instrument -I '(' -- true", "-I: \"(\""),
        (
            "rocprofv3 --kernel-trce -- true",
            "The nearest is --kernel-trace",
        ),
        (
            &format!("{} compat rocprof-sys-rn", crate::support::KYMO),
            "The nearest is rocprof-sys-run",
        ),
    ] {
        site.refuses(line, &[words]);
    }
    site.run("@TRAEC=on rocprof-sys-run -- true")
        .says("notice: the environment: there is no setting @TRAEC. The nearest is @TRACE");
}

/// A file as other editors and people save it. Values that are names keep their case, so `clean` has none.
pub fn untidy(clean: &str, is_indented: bool) -> Vec<Vec<u8>> {
    let spaced = clean
        .replace('\n', " \t\n\n")
        .replace(": ", "  :   ")
        .replace(" = ", "\t=  ");
    let spaced = if is_indented {
        spaced
    } else {
        spaced.replace("\n\n", "\n\n  ")
    };
    let all = format!(
        "\u{feff}{}",
        spaced.to_uppercase().trim_end().replace('\n', "\r\n")
    );
    let wide = all.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.to_lowercase(),
        spaced,
        clean.trim_end().into(),
        all,
    ];
    texts
        .into_iter()
        .map(String::into_bytes)
        .chain([wide])
        .collect()
}

#[test]
fn untidy_files_give_the_same_settings() {
    let site = Site::new();
    let expected = chosen(
        &site,
        "rocprof-sys-run --use-rocpd -f 12.5 --rocm-domains hsa_api marker_api",
    );
    for (flag, name, clean) in [
        (
            "-c",
            "a.cfg",
            "$ON = on\n@USE_ROCPD = $ON\n@SAMPLING_FREQ = 12.5\n@ROCM_DOMAINS = hsa_api, marker_api\n",
        ),
        (
            "-c",
            "a.json",
            "{\"rocprof-sys\": {\"settings\": {\n\"@USE_ROCPD\": {\"value\": \"on\"},\n\"@SAMPLING_FREQ\": {\"value\": 12.5},\n\"@ROCM_DOMAINS\": {\"value\": \"hsa_api,marker_api\"}}}}\n",
        ),
        (
            "--preset",
            "p.json",
            "{\"output\": {\"rocpd_output\": {\"enabled\": 1}},\n\"sampling\": {\"frequency_hz\": {\"value\": 12.5}},\n\"domains\": {\"rocm\": {\"api_domains\": {\"hsa_api\": {\"enabled\": 1}, \"marker_api\": {\"enabled\": 1}}}}}\n",
        ),
    ] {
        let clean = clean.replace('@', "ROCPROFSYS_");
        for bytes in untidy(&clean, false)
            .into_iter()
            .chain([clean.into_bytes()])
        {
            site.write(name, &bytes);
            assert_eq!(
                chosen(&site, &format!("rocprof-sys-run {flag} {name}")),
                expected,
                "{}",
                bytes.escape_ascii()
            );
        }
    }
}

#[test]
fn generated_files_give_the_settings_back() {
    let site = Site::new();
    let settings =
        "@SAMPLING_FREQ=7 @OUTPUT_PREFIX='a <&> b' @CAUSAL_FUNCTION_SCOPE='^a$;b' @TRACE=off";
    site.run(&format!(
        "{settings} rocprof-sys-avail -G -F txt json xml --advanced -d"
    ));
    let listed = |start: &str| {
        site.run(&format!(
            "{start} rocprof-sys-avail --csv | grep -v CONFIG_FILE"
        ))
    };
    for extension in ["cfg", "json", "xml"] {
        let ran = listed(&format!("@CONFIG_FILE=rocprof-sys-config.{extension}"));
        assert_eq!((ran.stdout, &*ran.stderr), (listed(settings).stdout, ""));
    }
    site.refuses(
        "rocprof-sys-avail -G",
        &["rocprof-sys-config.cfg", "--force"],
    );
    site.run(
        "rocprof-sys-avail -G --force; grep -q '^@SAMPLING_FREQ *= 300$' rocprof-sys-config.cfg",
    );
}

#[test]
fn presets_are_listed_explained_exported_and_found() {
    let site = Site::with_app();
    let names = Vec::from_iter(
        site.run("rocprof-sys-run --list-presets")
            .stdout
            .lines()
            .map(|it| it.split(' ').next().unwrap().to_owned()),
    );
    assert_eq!(names.len(), 11);
    let flat = "0:app.inst*1 0:large*1 0:medium*1 0:small*4";
    for (name, files, more) in [
        ("balanced", "proto sampling wall_clock", "--frequency=50"),
        ("detailed", "proto sampling wall_clock", "--frequency=300"),
        ("profile-only", "wall_clock", flat),
        ("trace-gpu", "proto", "--gpu-api=all"),
        (
            "workload-trace",
            "proto rocpd wall_clock",
            "--max-size=2048000K",
        ),
        (
            "trace-hpc",
            "proto wall_clock",
            "--cpu-counters=PAPI_TOT_CYC",
        ),
        ("trace-openmp", "proto", "omp_parallel"),
        ("profile-mpi", "wall_clock", "kymo run --no-sample\n"),
    ] {
        let words = if name == "trace-openmp" {
            "runtimes"
        } else {
            ""
        };
        let ran = site.run(&format!(
            "rocprof-sys-run --preset {name} -v 1 -- ./app.inst {words}"
        ));
        let results = ran.results();
        let found = Vec::from_iter(
            ["proto", "rocpd", "sampling", "wall_clock"]
                .into_iter()
                .filter(|it| results.contains(it)),
        );
        assert_eq!(found.join(" "), files, "{name}");
        let rows = if files.contains("wall_clock") {
            ran.rows()
        } else {
            ran.text("functions.json")
        };
        assert!(
            (rows + &ran.stderr).contains(more),
            "{name}: {}",
            ran.stderr
        );
    }
    for name in names {
        site.write(
            "mine/own.json",
            chosen(&site, &format!("rocprof-sys-run --preset {name}")),
        );
        let explain = |start: &str| {
            let stdout = site.run(start).stdout;
            std::collections::BTreeSet::from_iter(stdout.split([' ', ',', '\n']).map(String::from))
        };
        let own = explain("@PRESET_DIR=mine rocprof-sys-run --explain own");
        assert!(
            own.len() > 4 && own == explain(&format!("rocprof-sys-run --explain={name}")),
            "{name}: {own:?}"
        );
    }
}
