//! Devices' metrics, from a stand-in for NVML.

use crate::support::{Folder, Recorded};

fn metrics(recorded: &Recorded) -> Vec<String> {
    let rows = recorded.rows("counters", &["name", "device", "max", "total"]);
    rows.into_iter()
        .filter_map(|it| Some(it.strip_prefix("device_")?.replace("|null", "")))
        .collect()
}

#[test]
fn only_the_devices_in_use_are_polled_and_each_of_them_once() {
    let folder = Folder::with_stand_ins(13);
    let recorded = folder.on_stand_ins(&[], &["sh", "-c", "./app idle ba & ./app idle bc; wait"]);
    assert_eq!(
        recorded.rows("devices", &["uuid"]),
        ["GPU-00000000-0000-0000-0000-000000000062"]
    );
    let mut metrics = metrics(&recorded);
    assert!(metrics.remove(2).starts_with("pcie_bandwidth_inst"));
    let expected = [
        "memory_usage|0|98000000.0",
        "pcie_bandwidth_acc|0|12000000000.0",
        "pcie_link_speed|0|32.0",
        "pcie_rx_bytes|0|12000000000.0",
        "pcie_tx_bytes|0|0.0",
        "power|0|98.0",
    ];
    assert_eq!(metrics, expected);
}

#[test]
fn metrics_have_rocpds_names_and_belong_to_the_device_of_the_kernels() {
    let folder = Folder::with_stand_ins(13);
    let recorded = folder.on_stand_ins(&[], &["./app", "idle", "ab"]);
    let query = "SELECT symbol, units, MAX(value), target_arch FROM rocpd_pmc_event e JOIN rocpd_info_pmc i ON pmc_id = i.id
        WHERE agent_id IN (SELECT agent_id FROM rocpd_kernel_dispatch) AND symbol REGEXP '^(Xgmi|Temp|Mem|PcieBwAcc)' GROUP BY 1";
    let expected = [
        "MemUsg|MB|97.0|GPU",
        "PcieBwAcc|MB|12000.0|GPU",
        "Temp|°C|40.0|GPU",
        "XgmiLinkWidth||2.0|GPU",
        "XgmiRead_0|KB|1.024|GPU",
        "XgmiRead_2|KB|3.072|GPU",
    ];
    assert_eq!(recorded.rocpd(&[], &[query]), expected);
    let track = "SELECT DISTINCT value FROM counter JOIN counter_track t ON track_id = t.id WHERE name = 'device_power [0]'";
    assert_eq!(recorded.perfetto(&[], &[track]), ["97.0"]);
}

#[test]
fn a_mig_instance_has_its_own_memory_and_its_cards_power() {
    let folder = Folder::with_stand_ins(13);
    let metrics = metrics(&folder.on_stand_ins(&[], &["./app", "idle", "m"]));
    assert!(
        ["memory_usage|0|109000000.0", "power|0|97.0"]
            .iter()
            .all(|it| metrics.contains(&it.to_string())),
        "{metrics:?}"
    );
}

#[test]
fn an_unusable_nvml_is_a_gap() {
    let folder = Folder::with_stand_ins(13);
    folder.compile("cc -shared -fPIC", "library.c", "libnvidia-ml.so.1");
    let recorded = folder.on_stand_ins(&[], &["./app", "idle"]);
    recorded.assert_gap("GPU metrics are not recorded");
    assert_eq!(recorded.rows("kernels", &["calls"]), ["1"]);
}
