//! Counters agree with what the program did.

use crate::support::{Folder, KYMO, Recorded, succeed};

fn figure(recorded: &Recorded, counter: &str, key: &str) -> f64 {
    recorded.named("counters", counter)[key].as_f64().unwrap()
}

#[test]
fn memory_faults_and_each_threads_own_counters() {
    let folder = Folder::with("running.c");
    let options = ["--no-sample", "--cpu-counters", "page-faults,task-clock"];
    let recorded = folder.record_by(
        &folder.unprivileged(),
        &options,
        &["./app", "touch", "50000"],
    );
    assert!((50_000.0..51_000.0).contains(&figure(&recorded, "page_faults", "total")));
    assert!((204e6..220e6).contains(&figure(&recorded, "peak_memory", "max")));
    assert!(
        figure(&recorded, "resident_memory", "min") < 10e6
            && figure(&recorded, "virtual_memory", "max") < 400e6
    );
    assert!(figure(&recorded, "context_switches", "total") >= 2.0);

    let tid = &recorded.named("per_thread", "toucher")["tid"];
    let own = recorded
        .list("counters")
        .iter()
        .find(|it| it["name"] == "page-faults" && it["tid"] == *tid);
    assert!((50_000.0..50_020.0).contains(&own.unwrap()["total"].as_f64().unwrap()));
    assert!(succeed(&mut folder.kymo(&["report", "run.kymo"])).contains("task-clock  toucher"));
}

#[test]
fn cpu_use_over_time() {
    let folder = Folder::with("running.c");
    let recorded = folder.sample(&[], &["./app", "split"]);
    let time =
        figure(&recorded, "user_cpu_time", "total") + figure(&recorded, "kernel_cpu_time", "total");
    assert!((1.8e9..2.1e9).contains(&time) && figure(&recorded, "cpu_frequency", "mean") > 1e8);
    assert!((10.0..=105.0).contains(&figure(&recorded, "cpu_use", "mean")));
}

#[test]
fn disk_and_network_bytes() {
    let folder = Folder::new();
    let script = "
import os, socket, tempfile, time
time.sleep(0.2)
with tempfile.TemporaryFile(dir=os.environ['ON_DISK']) as file:
    file.write(bytes(8 << 20))
    file.flush()
with socket.socket(type=socket.SOCK_DGRAM) as own:
    own.bind(('127.0.0.1', 0))
    for _ in range(1000):
        own.sendto(bytes(1000), own.getsockname())";
    let on_disk = concat!("ON_DISK=", env!("CARGO_TARGET_TMPDIR"));
    let recorded = folder.record_by(
        &["env", on_disk, KYMO],
        &[],
        &["/usr/bin/python3", "-c", script],
    );
    assert!(figure(&recorded, "disk_write_bytes", "total") >= (8 << 20) as f64);
    assert!(["rx", "tx"].iter().all(|it| figure(
        &recorded,
        &format!("network lo {it}_bytes"),
        "total"
    ) >= 1e6));
}

#[test]
fn rdma_ports_in_a_stand_in_for_sysfs() {
    let folder = Folder::new();
    let port = "cd fake/class/infiniband/mlx5_0/ports/1";
    folder.shell(&format!(
        "mkdir -p {}/counters; {port}; mkdir hw_counters
         echo 1000 | tee counters/port_xmit_data counters/port_rcv_errors counters/port_xmit_wait
         echo 'N/A (no PMA)' >counters/port_rcv_data; printf '7\\r\\n' >hw_counters/np_cnp_sent",
        &port[3..]
    ));
    let script = format!(
        "{port}; put() {{ echo $1 >new; mv new $2; sleep 0.4; }}; sleep 0.4
         put 1250 counters/port_xmit_data; put 9 hw_counters/np_cnp_sent; put 3 counters/port_xmit_wait"
    );
    let recorded = folder.record_by(
        &["env", "KYMO_SYSFS_ROOT=fake", KYMO],
        &[],
        &["sh", "-c", &script],
    );
    // Data is counted in words, and the congestion counter was reset.
    let totals = [
        "tx_bytes",
        "np_cnp_sent",
        "port_xmit_wait",
        "port_rcv_errors",
    ]
    .map(|it| figure(&recorded, &format!("rdma mlx5_0:1 {it}"), "total"));
    assert_eq!(totals, [1000.0, 2.0, 3.0, 0.0]);
}

#[test]
fn hardware_counters_count_or_the_run_says_why_not() {
    let folder = Folder::with("running.c");
    let options = ["--cpu-counters", "PAPI_TOT_INS", "--sample-event", "cycles"];
    let recorded = folder.sample(&options, &["./app", "leaf"]);
    if recorded.report["samples"]["event"] == "cycles" {
        assert!(figure(&recorded, "PAPI_TOT_INS", "total") > 1e7);
    } else {
        recorded.assert_gap("PAPI_TOT_INS is not counted: this machine has no hardware counters");
        recorded.assert_gap("instead of cycles");
    }
    assert!(recorded.folded().count("main;leaf") > 30);
}
