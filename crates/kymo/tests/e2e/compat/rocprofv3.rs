//! rocprofv3, on the stand-in for rocprofiler-sdk.

use super::config::untidy;
use super::gpus::with_stand_in;
use super::{Ran, Site};
use crate::support::{Folder, ON_STAND_INS, amd_file, succeed};

fn run<'a>(site: &'a Site, flags: &str) -> Ran<'a> {
    site.run(&format!("LD_LIBRARY_PATH=. rocprofv3 {flags} -- ./app"))
}

/// Into `out/t_*.csv`.
fn tables<'a>(site: &'a Site, flags: &str) -> Ran<'a> {
    run(site, &format!("-d out -o t -f csv {flags}"))
}

/// The names of the tables, but for the one that is always there.
fn names(ran: &Ran) -> String {
    let files = ran.files();
    let all = files
        .split(' ')
        .filter_map(|it| it.strip_prefix("t_")?.strip_suffix(".csv"));
    Vec::from_iter(
        all.filter(|it| *it != "agent_info")
            .map(|it| it.trim_end_matches("_trace")),
    )
    .join(" ")
}

fn column(ran: &Ran, table: &str, column: &str) -> String {
    ran.site
        .query_table(
            &format!("out/{table}.csv"),
            &format!("SELECT {column} FROM t ORDER BY 1"),
        )
        .join(" ")
}

#[test]
fn each_domain_has_its_table() {
    let site = with_stand_in();
    let runtime = "hip_api kernel marker_api memory_allocation memory_copy rccl_api rocdecode_api rocjpeg_api scratch_memory";
    for (flags, expected) in [
        ("--kernel-trace --stats", "domain_stats kernel_stats kernel"),
        ("-r", runtime),
        (
            "--runtime-trace --hip-trace off",
            &runtime.replace("hip_api ", ""),
        ),
        ("-s", &runtime.replace("hip_api", "hip_api hsa_api")),
    ] {
        assert_eq!(names(&tables(&site, flags)), expected, "{flags}");
    }
    let ran = tables(&site, "--kernel-trace");
    assert_eq!(
        column(&ran, "t_kernel_trace", "DISTINCT Agent_Id"),
        "Agent 1"
    );
    assert_eq!(
        column(&ran, "t_agent_info", "Node_Id || '|' || Logical_Node_Id"),
        "0|0 2|1"
    );
}

#[test]
fn nvidias_kernels_keep_their_symbols_too() {
    let folder = Folder::with_stand_ins(13);
    let words = "compat rocprofv3 --kernel-trace -M -f csv -d . -o t -- ./app train".split(' ');
    succeed(&mut folder.command(&Vec::from_iter(ON_STAND_INS.into_iter().chain(words))));
    let query = "SELECT DISTINCT Kernel_Name FROM t WHERE Kernel_Name LIKE '%scale%'";
    assert_eq!(
        folder.query_table("t_kernel_trace.csv", query),
        ["_Z5scalePf"]
    );
}

#[test]
fn files_have_rocprofv3s_names() {
    let site = with_stand_in();
    let ran = site.run("mkdir out; cp script out; cd out; LD_LIBRARY_PATH=.. rocprofv3 -r -- ../app & echo $! $(uname -n); wait; rm script");
    let (pid, host) = ran
        .stdout
        .lines()
        .find_map(|it| it.split_once(' '))
        .unwrap();
    assert_eq!(
        ran.files(),
        format!("{host}/{pid}_results.db {host}/{pid}_results.kymo")
    );
    assert_eq!(
        site.query(
            &format!("out/{host}/{pid}_results.db"),
            &["SELECT COUNT(*) FROM kernels"]
        ),
        ["2"]
    );

    let variables =
        "LD_LIBRARY_PATH=. ROCPROF_OUTPUT_PATH=%cwd%/out ROCPROF_OUTPUT_FILE_NAME=%tag%/x";
    let ran = site.run(&format!("{variables} rocprofv3 --kernel-trace -f json pftrace --output-config --log-level info -- ./app"));
    assert_eq!(
        ran.says("kymo run --no-sample").files(),
        "app/x_config.json app/x_results.json app/x_results.kymo app/x_results.pftrace"
    );
    let records = &ran.json("app/x_results.json")["rocprofiler-sdk-tool"][0]["buffer_records"];
    assert_eq!(
        ["kernel_dispatch", "memory_copy"].map(|it| records[it].as_array().unwrap().len()),
        [2, 0]
    );
    assert_eq!(
        ran.json("app/x_config.json")["jobs"][0]["kernel_trace"][0],
        "true"
    );

    let ran = site.run(
        "LD_LIBRARY_PATH=. rocprofv3 --kernel-trace -d out -o t -f csv -- sh -c './app; ./app; :'",
    );
    assert_eq!(ran.files().matches("_kernel_trace.csv").count(), 2);
    site.shell("cc -shared -xc /dev/null -o libown.so");
    let ran = site.run("rocprofv3 -r -d out --preload ./libown.so -- sh -c 'echo $LD_PRELOAD'");
    assert!(
        ran.says("did nothing of what was to be traced")
            .stdout
            .starts_with("./libown.so:")
    );
}

#[test]
fn counters_and_pc_samples_are_taken() {
    let site = with_stand_in();
    let counts = |ran: &Ran, table| {
        column(
            ran,
            table,
            "Counter_Name || '=' || CAST(Counter_Value AS INT)",
        )
    };
    let ran = tables(
        &site,
        "--pmc SQ_WAVES VALUBusy --kernel-include-regex scale --kernel-iteration-range [2-3]",
    );
    assert_eq!(
        (&*names(&ran), &*counts(&ran, "t_counter_collection")),
        ("counter_collection", "SQ_WAVES=80 VALUBusy=37")
    );

    let sampling =
        "--pc-sampling-method stochastic --pc-sampling-unit cycles --pc-sampling-interval 1024";
    let ran = tables(&site, &format!("{sampling} --pc-sampling-beta-enabled"));
    assert_eq!(
        (
            &*ran.stdout,
            &*column(&ran, "t_pc_sampling_stochastic", "Dispatch_Id")
        ),
        ("sampling 72 every 1024 cycles\ndone\n", "1")
    );
    site.refuses(
        &format!("rocprofv3 {sampling} -- ./app"),
        &["--pc-sampling-beta-enabled"],
    );
    site.refuses(
        "rocprofv3 --pc-sampling-unit time -- ./app",
        &["needs all of"],
    );
}

#[test]
fn each_job_of_an_input_file_is_a_run() {
    let site = with_stand_in();
    site.write(
        "a.txt",
        "# Two passes\npmc: SQ_WAVES # the first\ngpu:\nrange: 0:1\npmc : GRBM_COUNT\n",
    );
    let ran = tables(&site, "-i a.txt");
    assert_eq!(
        (
            &*ran.stdout,
            ran.stderr
                .matches("notice: a.txt:4: range has no effect")
                .count()
        ),
        ("done\ndone\n", 1)
    );
    let counter = |pass| {
        column(
            &ran,
            &format!("{pass}/t_counter_collection"),
            "DISTINCT Counter_Name",
        )
    };
    assert_eq!(["pmc_1", "pmc_2"].map(counter), ["SQ_WAVES", "GRBM_COUNT"]);
    site.write("a.yaml", "jobs:\n- pmc_groups: [[SQ_WAVES], [GRBM_COUNT]]\n- kernel_trace: true\n  output_format: [csv]\n");
    tables(&site, "-i a.yaml").says("a.yaml:2: pmc_groups: each group gets a run of its own");
    assert!(
        ["pass_1", "pass_2"].map(counter) == ["SQ_WAVES", "GRBM_COUNT"]
            && site.path("out/pass_3/t_kernel_trace.csv").exists()
    );
    site.write("a.yaml", "jobs:\n- &first {pmc: &waves [SQ_WAVES], truncate_kernels: on}\n- pmc: *waves\n- {<<: *first, pmc: GRBM_COUNT}\n");
    let ran = tables(&site, "-i a.yaml");
    let counted = |pass| {
        let table = format!("pass_{pass}/t_counter_collection");
        column(
            &ran,
            &table,
            "DISTINCT Counter_Name || '|' || (Kernel_Name = 'scale')",
        )
    };
    assert_eq!(
        [1, 2, 3].map(counted),
        ["SQ_WAVES|1", "SQ_WAVES|0", "GRBM_COUNT|1"]
    );
    let ran = site.attempt("rocprofv3 -i a.txt -d out -- sh -c 'echo once; exit 3'");
    assert_eq!(
        (ran.says("1 run(s) are left out").status, &*ran.stdout),
        (3, "once\n")
    );

    for (name, text, words) in [
        (
            "b.yaml",
            "jobs:\n- stats: true\n- stats: true\n  kernel_trase: true",
            "b.yaml:4: kernel_trase is no key of a job. The nearest is kernel_trace",
        ),
        (
            "b.yaml",
            "jobs:\n- stats: true\n- stats: maybe",
            "b.yaml:3: stats: write on or off",
        ),
        (
            "b.yaml",
            "jobs:\n- output_format: json",
            "b.yaml:2: output_format differs from --output-format",
        ),
        (
            "b.yaml",
            "jobs:\n- stats: true\n- collection_period: ['1:2']",
            "b.yaml:3: collection_period: write DELAY",
        ),
        ("b.yaml", "jobs:\n- [", "this is not YAML"),
        (
            "b.json",
            "{\"jobs\": [{\"pmc\": [\"A\"],\n\"kernel_iteration_range\": \"[0]\"}]}",
            "b.json:2: kernel_iteration_range",
        ),
        (
            "b.json",
            "{\"job\": []}",
            "b.json:1: there is no key \"job\"",
        ),
        ("b.txt", "\npmc:", "b.txt:2: pmc needs COUNTER"),
        ("b.txt", "", "there is no job"),
        ("b.ini", "", "must end in"),
    ] {
        site.write(name, text);
        site.refuses(
            &format!("rocprofv3 -i {name} -d out -f csv -- ./app"),
            &[words],
        );
    }
    if let Some(path) = amd_file("counters/mi300x/perfmon/pmc_perf_0.txt") {
        let ran = site.run(&format!(
            "rocprofv3 -i {path} -d out --log-level info -- true"
        ));
        assert_eq!(
            (
                ran.stderr.matches("--gpu-counters=").count(),
                ran.stderr.contains("notice")
            ),
            (18, false)
        );
    }
}

#[test]
fn untidy_input_files_give_the_same_tables() {
    let site = with_stand_in();
    for (name, clean, table, expected) in [
        (
            "a.txt",
            "gpu:\npmc: SQ_WAVES\n",
            "pmc_1/t_counter_collection",
            "void mesh::scale<2>(float*)",
        ),
        (
            "a.yml",
            "jobs:\n  - kernel_trace: true\n    truncate_kernels: yes\n    output_format: csv\n",
            "t_kernel_trace",
            "scale",
        ),
        (
            "a.json",
            "{\"jobs\": [{\"kernel_trace\": 1,\n\"truncate_kernels\": \"on\", \"output_format\": [\"csv\"]}]}\n",
            "t_kernel_trace",
            "scale",
        ),
    ] {
        for bytes in untidy(clean, name == "a.yml")
            .into_iter()
            .chain([clean.into()])
        {
            site.write(name, &bytes);
            let ran = tables(&site, &format!("-i {name}"));
            let found = ran
                .text(&format!("{table}.csv"))
                .matches(&format!(",\"{expected}\","))
                .count();
            assert_eq!(
                (found, ran.stderr.contains("notice")),
                (2, false),
                "{}",
                bytes.escape_ascii()
            );
        }
    }
}
