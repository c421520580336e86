//! NVIDIA's counters and PC samples: on simulated devices, on CUPTI's real lists, and in captures.

use serde_json::{Value, json};

use crate::support::{Folder, KYMO, Recorded, status, succeed, text, tool};

const COUNTED: [&str; 2] = ["--gpu-counters", "kernels.sum"];
const DEVICES: [&str; 4] = ["--device-counters", "a.sum", "--device-interval", "250"];

fn simulated(version: u32) -> Folder {
    let folder = Folder::new();
    // One of CUPTI's headers includes it, and uses nothing of it.
    folder.write("string", "");
    let library = format!(
        "cc -O1 -I. -I{} -shared -fPIC",
        tool(&format!("cuda{version}"))
    );
    folder.compile(&library, "cupti_counting_stand_in.c", "libcupti.so.13");
    folder.compile(
        "cc -shared -fPIC -Wl,--no-as-needed libcupti.so.13",
        "library.c",
        "libcuda.so.1",
    );
    folder.compile(
        "cc -Wl,--no-as-needed libcuda.so.1 libcupti.so.13",
        "gpu_counted.c",
        "app",
    );
    folder
}

fn counts(recorded: &Recorded) -> Vec<String> {
    recorded.rows("gpu_counters", &["kernel", "counter", "dispatches", "max"])
}

#[test]
fn a_counted_kernel_has_its_device_to_itself_and_holds_up_no_other() {
    const OVERLAP: &str = "SELECT COUNT(*) > 0 FROM kernels a JOIN kernels b ON a.id < b.id AND a.start < b.end AND b.start < a.end";
    let folder = simulated(13);
    let run = |options: &[&str], what| {
        folder.on_stand_ins(&[&COUNTED, options].concat(), &["./app", what])
    };
    assert_eq!(
        folder
            .on_stand_ins(&[], &["./app", "streams"])
            .rocpd(&[], &[OVERLAP]),
        ["1"]
    );
    let recorded = run(&[], "streams");
    assert_eq!(
        counts(&recorded),
        [
            "scale(float*)|kernels.sum|10|1.0",
            "void other<int>()|kernels.sum|10|1.0"
        ]
    );
    assert_eq!(recorded.rocpd(&[], &[OVERLAP]), ["0"]);

    let recorded = run(
        &["--kernels", "^other", "--kernel-launches", "[2-3],9-"],
        "streams",
    );
    assert_eq!(
        (counts(&recorded), recorded.rows("kernels", &["calls"])),
        (
            vec!["void other<int>()|kernels.sum|4|1.0".into()],
            vec!["10".into(); 2]
        )
    );
    run(&["--kernels", "absent"], "streams").assert_gap("matches --kernels absent");

    let recorded = run(&[], "peers");
    assert_eq!(recorded.printed(), ["1"]);
    assert_eq!(
        counts(&recorded),
        ["await|kernels.sum|1|1.0", "set|kernels.sum|1|1.0"]
    );

    let recorded = run(&[], "uncounted");
    assert_eq!(
        counts(&recorded),
        ["after|kernels.sum|1|1.0", "before|kernels.sum|1|1.0"]
    );
    ["NCCL's kernels have no counters", "while one is captured"]
        .into_iter()
        .for_each(|it| recorded.assert_gap(it));
}

#[test]
fn each_service_fits_the_headers_of_cuda_12_and_13_and_a_refusal_leaves_the_trace() {
    let services: [&[&str]; 3] = [
        &[
            "--gpu-counters",
            "unknown.sum,mine",
            "--extra-counters",
            "mine.yaml",
        ],
        &DEVICES,
        &["--pc-sampling"],
    ];
    for version in [12, 13] {
        let folder = simulated(version);
        folder.write("mine.yaml", "mine: {architectures: {nvidia: {expression: a.sum * sm_count / max_warps_per_sm + warp_size + memory_bytes_per_second}}}");
        let [dispatches, devices, samples] = [(0, "peers"), (1, "decoded"), (2, "peers")]
            .map(|(service, what)| folder.on_stand_ins(services[service], &["./app", what]));
        assert_eq!(
            counts(&dispatches),
            ["await|mine|1|5034.0625", "set|mine|1|5034.0625"]
        );
        dispatches.assert_gap("no counter unknown.sum");
        assert_eq!(devices.named("counters", "a.sum")["total"], 600.0);
        let samples = &samples.report["pc_samples"];
        assert_eq!(
            json!([
                samples["valid"],
                samples["dropped"],
                samples["invalid"],
                samples["instructions"][0]["stalls"]
            ]),
            json!([100, 6, 8, {"barrier": 100}])
        );

        let (failure, remedy) = if version == 12 {
            ("FAILURE=35", "CAP_PERFMON")
        } else {
            ("FAILURE=26", "End other profilers")
        };
        for options in services {
            let recorded = folder.record_by(
                &["env", failure, "LD_LIBRARY_PATH=.", KYMO],
                options,
                &["./app", "peers"],
            );
            recorded.assert_gap(remedy);
            assert_eq!(
                recorded.rows("kernels", &["name", "calls"]),
                ["await|1", "set|1"]
            );
        }
    }
}

#[test]
fn readings_that_pile_up_come_once_or_are_said_to_be_lost() {
    let folder = simulated(13);
    for (readings, is_whole) in [(3, true), (20_000, true), (40_000, false)] {
        let recorded = folder.record_by(
            &[
                "env",
                &format!("READINGS={readings}"),
                "LD_LIBRARY_PATH=.",
                KYMO,
            ],
            &DEVICES,
            &["./app", "decoded"],
        );
        assert_eq!(
            recorded.named("counters", "a.sum")["total"] == 200.0 * readings as f64,
            is_whole
        );
        assert_eq!(
            recorded.report["gaps"]
                .to_string()
                .contains("Raise --device-interval"),
            !is_whole
        );
    }
}

/// The real libcupti, which knows each chip's counters without a GPU.
fn with_chip(folder: &Folder, chip: &str, arguments: &[&str]) -> std::process::Command {
    let mut command = folder.kymo(arguments);
    command
        .env("KYMO_CUPTI_LIBRARY", tool("cuda13/lib/libcupti.so.13"))
        .env("KYMO_GPU_CHIP", chip);
    command
}

#[test]
fn the_shipped_sets_exist_on_real_chips_and_are_listed() {
    let folder = Folder::new();
    let start = |chip, flag, sets| {
        succeed(&mut with_chip(
            &folder,
            chip,
            &["run", "--force", "--no-sample", flag, sets, "--", "true"],
        ))
    };
    for chip in ["GA100", "AD102", "GH100", "GB100"] {
        start(chip, "--gpu-counters", "memory,compute,occupancy,roofline");
    }
    ["memory", "compute", "occupancy"]
        .into_iter()
        .for_each(|set| _ = start("GH100", "--device-counters", set));

    let listed = |more: &[&str]| {
        succeed(&mut with_chip(
            &folder,
            "GH100",
            &[&["list", "counters"], more].concat(),
        ))
    };
    let all: Value = serde_json::from_str(&listed(&["--json"])).unwrap();
    assert!(
        all["sets"].as_array().unwrap().len() == 4
            && all["hardware"][0]["counters"].as_array().unwrap().len() > 1000
    );
    let text = listed(&["dram_read_bytes|^dram__bytes_read"]);
    assert!(
        text.contains("Derived counters\n  dram_read_bytes")
            && text.contains("# of bytes read from DRAM")
            && !text.contains("sm__"),
        "{text}"
    );
}

#[test]
fn what_cannot_be_counted_is_refused_before_the_program_starts() {
    let folder = Folder::new();
    let define =
        |name, text| format!("{name}: {{architectures: {{nvidia: {{expression: '{text}'}}}}}}\n");
    folder.write(
        "mine.yaml",
        [
            define("a", "2 * b"),
            define("b", "a"),
            define("most", "reduce(dram__bytes.sum, max)"),
            define("level", "accumulate(x, LOW_RES)"),
        ]
        .concat(),
    );
    folder.write("bad.yaml", define("a", "2 * (b +"));
    for (flags, message) in [
        (
            "--gpu-counters dram__bytes_red.sum",
            "The nearest names are dram__bytes_read.sum",
        ),
        (
            "--gpu-counters dram__bytes_read",
            "The nearest names are dram__bytes_read.sum",
        ),
        ("--gpu-counters memroy", "The nearest names are memory"),
        ("--gpu-counters a:b", "is not a GPU counter's name"),
        ("--gpu-counters sm_count", "needs none of the hardware's"),
        (
            "--gpu-counters a --extra-counters mine.yaml",
            "at column 1: it is cyclic: a > b > a",
        ),
        (
            "--gpu-counters most --extra-counters mine.yaml",
            "single instances",
        ),
        (
            "--gpu-counters level --extra-counters mine.yaml",
            "only AMD's GPUs can accumulate",
        ),
        ("--gpu-counters a --extra-counters bad.yaml", "at column 9"),
        ("--gpu-counters a --extra-counters /dev/zero", "over 4 MiB"),
        (
            "--gpu-counters memory --kernel-launches 3-1",
            "counted from 1",
        ),
        (
            "--device-counters lts__t_sector_hit_rate.pct,dram__throughput.avg.pct_of_peak_sustained_elapsed,memory,occupancy",
            "must fit one",
        ),
        ("--device-counters roofline", "for whole devices"),
        ("--gpu-counters memory --pc-sampling", "cannot be used with"),
        (
            "--gpu-counters memory --device-counters memory",
            "cannot be used with",
        ),
    ] {
        let arguments = Vec::from_iter(
            ["run"]
                .into_iter()
                .chain(flags.split(' '))
                .chain(["--", "touch", "started"]),
        );
        let output = with_chip(&folder, "GH100", &arguments).output().unwrap();
        assert!(
            status(&output) == 125 && text(&output.stderr).contains(message),
            "{output:?}"
        );
        assert!(!folder.path("started").exists());
    }
}
