//! What is recorded on the host: samples, counters and runtimes.

use super::Site;
use crate::support::{Mpi, alone};

#[test]
fn samples_have_their_own_profiles_at_the_nearest_rate() {
    let site = Site::with_app();
    let ran = site.run("@SAMPLING_DELAY=0 rocprof-sys-sample -P --freq 99.5 -- ./app burn");
    let profiles = [
        "sampling_cpu_clock",
        "sampling_percent",
        "sampling_wall_clock",
        "trip_count",
        "wall_clock",
    ];
    assert_eq!(
        ran.results(),
        profiles.map(|it| format!("{it}.json {it}.txt")).join(" ")
    );
    ran.says("notice: --freq: the nearest rate that Kymo can take here is 100 Hz");
}

#[test]
fn each_rank_writes_its_files_and_the_last_one_a_merged_trace() {
    let _turn = alone();
    let (site, launcher) = (Site::new(), Mpi::Mpich.launcher(2).join(" "));
    site.compile("mpicc.mpich -O2", "mpi_steps.c", "app");
    let ran = site.run(&format!(
        "@USE_PID=on {launcher} rocprof-sys-run -TP --profile-format json -- ./app 2"
    ));
    let files = "functions-0.json functions-1.json merged.proto metadata-0.json metadata-1.json \
        perfetto-trace-0.proto perfetto-trace-1.proto run.kymo wall_clock-0.json wall_clock-1.json";
    assert_eq!(
        (&*ran.files(), ran.stderr.contains("no record of")),
        (files, false)
    );
    assert!(ran.text("wall_clock-1.json").contains("|_MPI_Allreduce"));
    assert_eq!(
        ran.perfetto(
            "merged.proto",
            &["SELECT COUNT(*) FROM slice WHERE name = 'MPI_Allreduce'"]
        ),
        ["4"]
    );

    let ran = site.run(&format!(
        "@USE_MPIP=off rocprof-sys-run -l '^./app' -P -o out/%size% %rank%/ -- {launcher} ./app 1"
    ));
    for rank in 0..2 {
        let table = ran.text(&format!("2/{rank}/wall_clock.txt"));
        assert!(
            table.contains(">>> app") && !table.contains("MPI_"),
            "{table}"
        );
    }
}

#[test]
fn each_chosen_cpu_has_its_own_frequency() {
    let site = Site::new();
    let cpus = kymo_linux::host::online_cpus();
    let kilohertz = |cpu: u32| 1000 + cpu;
    for cpu in &cpus {
        let path = format!("sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_cur_freq");
        site.write(&path, kilohertz(*cpu).to_string());
    }
    let query = "SELECT name || '=' || CAST(value AS INT) FROM rocpd_pmc_event
        JOIN rocpd_info_pmc p ON p.id = pmc_id WHERE name LIKE 'cpu_frequency%'";
    let shown = |cpu: u32| format!("cpu_frequency {cpu}={}000", kilohertz(cpu));
    let last = cpus[cpus.len() - 1];
    let ran = site.run(&format!(
        "rocprof-sys-run --cpus {last} 99999 --use-rocpd -- sleep 0.3"
    ));
    assert_eq!(ran.says("has no CPU 99999").column(query), shown(last));
    let all = site
        .run("@SAMPLING_CPUS=all rocprof-sys-run -H --use-rocpd -- sleep 0.3")
        .column(query);
    assert!(
        cpus.iter().all(|it| all.contains(&shown(*it))) && all.contains("cpu_frequency="),
        "{all}"
    );
}

#[test]
fn ranks_that_start_at_different_times_share_the_folder_of_the_first() {
    let site = Site::new();
    let job =
        "export SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 @USE_PID=on @TIME_FORMAT=%s";
    let ranks = "SLURM_PROCID=0 rocprof-sys-run -T -- true; sleep 1; SLURM_PROCID=1 rocprof-sys-run -T -- true";
    for naming in ["@TIME_OUTPUT=on", "@OUTPUT_PATH=out/%launch_time%"] {
        let ran = site.run(&format!(
            "{job} {naming}; {ranks}; ls -A out | wc -l; ls out/*/merged.proto"
        ));
        assert!(ran.stdout.starts_with("1\n"), "{naming}: {}", ran.stdout);
    }
}
