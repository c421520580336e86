//! What is recorded on the host: samples, counters and runtimes.

use super::{Ran, Site, label};
use crate::support::{Mpi, alone, tool};

const FRAMES: &str = "burn other_burn inlined";
const PROFILED: &str = "@PROFILE=on @SAMPLING_DELAY=0";

/// The nanoseconds that most samples stand for.
fn period(ran: &Ran) -> u64 {
    let rows = ran.graph("sampling_cpu_clock");
    let row = rows.iter().find(|it| label(it) == "burn").unwrap();
    (row["stats"]["min"].as_f64().unwrap() * 1e9).round() as u64
}

#[test]
fn stacks_are_sampled_as_the_flags_and_settings_say() {
    let site = Site::with_app();
    let sample = |start: &str| site.run(&format!("{PROFILED} {start} -- ./app burn"));
    let ran = sample("rocprof-sys-sample");
    let profiles = [
        "sampling_cpu_clock",
        "sampling_percent",
        "sampling_wall_clock",
        "trip_count",
        "wall_clock",
    ];
    assert_eq!(ran.results(), profiles.map(|it| format!("{it}.json {it}.txt")).join(" "));
    assert_eq!(
        (&*ran.has_of("sampling_wall_clock", FRAMES), period(&ran)),
        ("burn other_burn", 3_333_333)
    );
    assert_eq!(sample("rocprof-sys-run").results(), "wall_clock.json wall_clock.txt");

    for (start, frames, nanoseconds) in [
        ("rocprof-sys-run -S -f 500 -t 0 -i", "burn inlined", 2_000_000),
        ("rocprof-sys-run --sample-cputime 1000 0 0", "burn", 1_000_000),
        ("rocprof-sys-run --cpu=250", "burn other_burn", 4_000_000),
        (
            "@USE_SAMPLING=on @SAMPLING_FREQ=400 @SAMPLING_TIDS=0 @SAMPLING_INCLUDE_INLINES=on rocprof-sys-run",
            "burn inlined",
            2_500_000,
        ),
        (
            "@MODE=sampling @SAMPLING_CPUTIME=on @SAMPLING_CPUTIME_FREQ=800 @SAMPLING_CPUTIME_TIDS=0 rocprof-sys-run",
            "burn",
            1_250_000,
        ),
    ] {
        let ran = sample(start);
        assert_eq!(
            (&*ran.has_of("sampling_cpu_clock", FRAMES), period(&ran)),
            (frames, nanoseconds),
            "{start}"
        );
    }
    for (start, frames) in [
        ("rocprof-sys-sample --sampling-wait 100", ""),
        ("@SAMPLING_CPUTIME_DELAY=100 rocprof-sys-sample", ""),
        ("@SAMPLING_REALTIME_DELAY=100 rocprof-sys-sample --realtime", ""),
        ("@SAMPLING_DURATION=0.00001 rocprof-sys-sample", ""),
        ("@DISABLE_CATEGORIES=timer_sampling rocprof-sys-sample", ""),
        (
            "@SAMPLING_REALTIME_FREQ=500 @SAMPLING_REALTIME_TIDS=1 rocprof-sys-run -S realtime",
            "other_burn",
        ),
    ] {
        assert_eq!(sample(start).has_of("sampling_percent", FRAMES), frames, "{start}");
    }
    sample("rocprof-sys-sample --freq 99.5")
        .says("notice: --freq: the nearest rate that Kymo can take here is 100 Hz");
}

#[test]
fn the_real_time_trigger_sees_waits_and_an_overflow_its_event() {
    let site = Site::with_app();
    let ran =
        site.run(&format!("{PROFILED} @SAMPLING_REALTIME=on rocprof-sys-sample -- ./app nap"));
    assert_eq!(ran.has_of("sampling_wall_clock", "nap"), "nap");
    assert!(!ran.results().contains("sampling_cpu_clock"));

    let settings = "@SAMPLING_OVERFLOW=on @SAMPLING_OVERFLOW_EVENT=perf::PERF_COUNT_SW_PAGE_FAULTS @SAMPLING_OVERFLOW_FREQ=1";
    for (start, frames) in [
        ("rocprof-sys-run --sample-overflow page-faults 1", "touch"),
        (&format!("{settings} @SAMPLING_OVERFLOW_TIDS=5 rocprof-sys-sample"), ""),
    ] {
        let ran = site.run(&format!("{PROFILED} {start} -v 1 -- ./app touch"));
        ran.says("--sample-event=page-faults --sample-period=1");
        assert_eq!(ran.has_of("trip_count", "touch"), frames);
    }
}

#[test]
fn the_counters_of_processes_and_gpus_are_shown_as_chosen() {
    let site = Site::with_app();
    for (card, files) in
        [(0, "gpu_busy_percent mem_info_vram_used"), (1, "hwmon/hwmon0/power1_input")]
    {
        site.write(&format!("sys/card{card}/device/vendor"), "0x1002\n");
        files.split(' ').for_each(|it| site.write(&format!("sys/card{card}/device/{it}"), "7\n"));
    }
    site.write("sys/devices/system/cpu/cpu0/cpufreq/scaling_cur_freq", "1000000\n");
    let all =
        "page_faults cpu_frequency device_busy_gfx device_memory_usage device_power page-faults";
    let devices = "device_busy_gfx device_memory_usage device_power";
    // The runs mostly sleep, so they go side by side.
    let cases = [
        ("rocprof-sys-run", devices),
        ("rocprof-sys-run -H", "page_faults"),
        ("@CPU_FREQ_ENABLED=on rocprof-sys-run -D --gpus 1", "device_power"),
        (
            "rocprof-sys-run -HD --cpus all --gpu=memory,power",
            "page_faults cpu_frequency device_memory_usage device_power",
        ),
        (
            "@CPU_FREQ_ENABLED=on @SAMPLING_CPUS=all @USE_AMD_SMI=off rocprof-sys-run",
            "page_faults cpu_frequency",
        ),
        ("@AMD_SMI_METRICS=busy,power @SAMPLING_GPUS=0 rocprof-sys-run", "device_busy_gfx"),
        ("@USE_PROCESS_SAMPLING=off @CPU_FREQ_ENABLED=on rocprof-sys-run", ""),
        ("@ENABLE_CATEGORIES=device_power rocprof-sys-run", "device_power"),
        ("@PROCESS_SAMPLING_DURATION=0.00001 rocprof-sys-run -H", ""),
        ("@PROCESS_SAMPLING_DELAY=100 rocprof-sys-run -H", ""),
        ("rocprof-sys-run -E amd-smi -C perf::page-faults", "page-faults"),
    ];
    let line = |(index, (start, _)): (usize, &(&str, &str))| {
        format!("@OUTPUT_PREFIX={index}/ {start} --use-rocpd -- ./app nap touch & ")
    };
    let ran = site.run(&(String::from_iter(cases.iter().enumerate().map(line)) + "wait"));
    for (index, (start, expected)) in cases.into_iter().enumerate() {
        site.shell(&format!("mv out/{index}/rocpd.db out"));
        let found = ran.counters();
        let found =
            Vec::from_iter(all.split(' ').filter(|name| found.split(' ').any(|it| it == *name)));
        assert_eq!(found.join(" "), expected, "{start}");
    }

    // The program's memory grows all the time, and it sends to a socket of its own.
    let program = "import socket, time\nown, kept = socket.socket(type=socket.SOCK_DGRAM), []\nown.bind(('127.0.0.1', 0))
for _ in range(30): own.sendto(b'x', own.getsockname()), kept.append(b'x' * 1000000), time.sleep(0.01)";
    site.write("grow.py", program);
    let readings = "SELECT name || '*' || MIN(COUNT(*), 2) FROM rocpd_pmc_event JOIN rocpd_info_pmc p ON p.id = pmc_id
        WHERE name IN ('resident_memory', 'network lo tx_bytes') GROUP BY name";
    let read = |start: &str| {
        site.run(&format!("{start} -H --use-rocpd -- {} grow.py", tool("python"))).column(readings)
    };
    assert!(read("@NETWORK_INTERFACE=lo rocprof-sys-run").starts_with("network lo tx_bytes*"));
    // At this rate, only the reading at the start can find the process alive.
    assert!(
        ["", "resident_memory*1"].contains(&&*read("@PROCESS_SAMPLING_FREQ=0.001 rocprof-sys-run"))
    );
}

#[test]
fn runtimes_and_locks_are_shown_as_chosen() {
    let site = Site::with_app();
    let all = "pthread_mutex_lock pthread_rwlock_rdlock pthread_spin_lock pthread_barrier_wait pthread_join omp_parallel kokkos_step large";
    for (start, expected) in [
        ("rocprof-sys-run", "pthread_join large"),
        ("rocprof-sys-run -I all", all),
        (
            "rocprof-sys-run -I all -E rw-locks ompt",
            "pthread_mutex_lock pthread_spin_lock pthread_barrier_wait pthread_join kokkos_step large",
        ),
        (
            "@TRACE_THREAD_LOCKS=on @TRACE_THREAD_BARRIERS=off @USE_OMPT=on rocprof-sys-run",
            "pthread_mutex_lock pthread_join omp_parallel large",
        ),
        (
            "@TRACE_THREAD_RW_LOCKS=on @TRACE_THREAD_SPIN_LOCKS=on @TRACE_THREAD_JOIN=off @USE_KOKKOSP=on rocprof-sys-run",
            "pthread_rwlock_rdlock pthread_spin_lock pthread_barrier_wait kokkos_step large",
        ),
        (
            "@ENABLE_CATEGORIES=ompt,host rocprof-sys-run --parallel=openmp,kokkos",
            "omp_parallel large",
        ),
        ("@DISABLE_CATEGORIES=host rocprof-sys-run", "pthread_join"),
    ] {
        assert_eq!(
            site.run(&format!("{start} -P -- ./app.inst runtimes")).has_of("wall_clock", all),
            expected,
            "{start}"
        );
    }
}

#[test]
fn ucx_and_openshmem_have_their_switches() {
    let site = Site::new();
    let library = "void shmem_barrier_all(void) {} void ucp_cleanup(void *it) {}";
    site.write("stand_in.c", library);
    site.write("main.c", "void shmem_barrier_all(void), ucp_cleanup(void *); int main(void) { shmem_barrier_all(), ucp_cleanup(0); }");
    site.shell("cc -shared -fPIC stand_in.c -o libucp.so && cc main.c ./libucp.so -o app");
    for (start, expected) in
        [("", "ucp_cleanup"), ("@USE_UCX=off @USE_SHMEM=on", "shmem_barrier_all")]
    {
        let ran = site.run(&format!("{start} rocprof-sys-run -P -- ./app"));
        assert_eq!(ran.has_of("wall_clock", "shmem_barrier_all ucp_cleanup"), expected);
    }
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
    assert_eq!((&*ran.files(), ran.stderr.contains("no record of")), (files, false));
    assert!(ran.text("wall_clock-1.json").contains("|_MPI_Allreduce"));
    assert_eq!(
        ran.perfetto("merged.proto", &["SELECT COUNT(*) FROM slice WHERE name = 'MPI_Allreduce'"]),
        ["4"]
    );

    let ran = site.run(&format!(
        "@USE_MPIP=off rocprof-sys-run -l '^./app' -P -o out/%size% %rank%/ -- {launcher} ./app 1"
    ));
    for rank in 0..2 {
        let table = ran.text(&format!("2/{rank}/wall_clock.txt"));
        assert!(table.contains(">>> app") && !table.contains("MPI_"), "{table}");
    }
}

#[test]
fn each_chosen_cpu_has_its_own_frequency() {
    let site = Site::new();
    let cpus = kymo_record::online_cpus();
    let kilohertz = |cpu: u32| 1000 + cpu;
    for cpu in &cpus {
        let path = format!("sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_cur_freq");
        site.write(&path, kilohertz(*cpu).to_string());
    }
    let query = "SELECT name || '=' || CAST(value AS INT) FROM rocpd_pmc_event
        JOIN rocpd_info_pmc p ON p.id = pmc_id WHERE name LIKE 'cpu_frequency%'";
    let shown = |cpu: u32| format!("cpu_frequency {cpu}={}000", kilohertz(cpu));
    let last = cpus[cpus.len() - 1];
    let ran = site.run(&format!("rocprof-sys-run --cpus {last} 99999 --use-rocpd -- sleep 0.3"));
    assert_eq!(ran.says("has no CPU 99999").column(query), shown(last));
    let all =
        site.run("@SAMPLING_CPUS=all rocprof-sys-run -H --use-rocpd -- sleep 0.3").column(query);
    assert!(
        cpus.iter().all(|it| all.contains(&shown(*it))) && all.contains("cpu_frequency="),
        "{all}"
    );
}
