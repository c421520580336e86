//! AMD GPUs' metrics: from real copies of sysfs, and from synthetic trees of Instinct cards.

use crate::support::{Folder, KYMO, Recorded, amd_file, succeed};

const ON_TREE: [&str; 3] = ["env", "KYMO_SYSFS_ROOT=sys", KYMO];

fn watch<'a>(folder: &'a Folder, script: &str) -> Recorded<'a> {
    folder.record_by(&ON_TREE, &[], &["sh", "-c", script])
}

fn level(recorded: &Recorded, name: &str) -> Option<f64> {
    recorded
        .list("counters")
        .iter()
        .find(|it| it["name"] == format!("device_{name}"))?["max"]
        .as_f64()
}

#[test]
fn real_tables_agree_with_the_hwmon_files_beside_them() {
    let Some(cards) = amd_file("sysfs") else {
        return;
    };
    // The files were copied a moment apart, so each may differ by a share.
    let all = [
        ("temp", 0.03),
        ("temp_hotspot", 0.03),
        ("temp_memory", 0.03),
        ("power", 0.1),
        ("clock_gfx", 0.01),
    ];
    for (card, metrics) in [
        ("rx7800xt", &all[..]),
        ("rx6900xt", &all[..4]),
        ("strixpoint", &[all[0], all[3], all[4]]),
    ] {
        let read_without = |files: &str| {
            let folder = Folder::new();
            folder.shell(&format!(
                "cp -r {cards}/{card} sys; chmod -R u+w sys; cd sys/card*/device; rm -r {files}"
            ));
            let recorded = watch(&folder, "sleep 0.25");
            recorded.assert_no_gap("GPU");
            Vec::from_iter(metrics.iter().map(|it| level(&recorded, it.0).unwrap()))
        };
        let (table, hwmon) = (read_without("hwmon"), read_without("gpu_metrics"));
        for ((name, share), (table, hwmon)) in metrics.iter().zip(table.into_iter().zip(hwmon)) {
            assert!(
                hwmon > 0.0 && (table - hwmon).abs() <= share * hwmon,
                "{card} {name}: {table} {hwmon}"
            );
        }
    }
}

#[test]
fn an_apus_table_has_units_of_its_own_and_an_unknown_revision_is_a_gap() {
    let Some(table) = amd_file("gpu_metrics/apu_v2_2.bin") else {
        return;
    };
    let (folder, mut table) = (Folder::new(), std::fs::read(table).unwrap());
    folder.write("sys/card0/device/vendor", "0x1002\n");
    folder.write("sys/card0/device/gpu_metrics", &table);
    let recorded = watch(&folder, "sleep 0.25");
    assert_eq!(
        ["temp", "power"].map(|it| level(&recorded, it)),
        [81.75, 18.844].map(Some)
    );

    folder.write("sys/card0/device/gpu_busy_percent", "7\n");
    for (content, bytes, words) in [(2, 40, "is cut short"), (9, 128, "unknown revision 2.9")] {
        table[3] = content;
        folder.write("sys/card0/device/gpu_metrics", &table[..bytes]);
        let recorded = watch(&folder, "sleep 0.25");
        recorded.assert_gap(words);
        assert_eq!(
            ["temp", "busy_gfx"].map(|it| level(&recorded, it)),
            [None, Some(7.0)]
        );
    }
}

/// Synthetic, from the driver's layout of revision 1.`content`. Links have moved `step` times their share.
fn instinct_table(content: u8, step: u64) -> Vec<u8> {
    // The id in 1.9, the bytes of a value, the offsets in 1.4 to 1.8, and the values.
    let fields: [(u64, usize, [usize; 5], &[u64]); 11] = [
        (0, 2, [4; 5], &[61]),
        (3, 2, [10; 5], &[550]),
        (16, 2, [48, 112, 60, 68, 68], &[16]),
        (17, 2, [50, 114, 62, 70, 70], &[320]),
        (18, 2, [52, 116, 64, 72, 72], &[8]),
        (19, 2, [54, 118, 66, 74, 74], &[25]),
        (22, 8, [64, 128, 80, 88, 88], &[5 * step]),
        (23, 8, [72, 136, 88, 96, 96], &[9]),
        (29, 8, [104, 176, 128, 136, 136], &[step, 2 * step]),
        (30, 8, [168, 240, 192, 200, 200], &[3 * step, 4 * step]),
        (42, 2, [16, 16, 312 + 96, 344 + 96, 344 + 112], &[11, 22]),
    ];
    let size = [288, 360, 1664, 2208, 3872, 4][usize::from(content) - 4];
    let mut table = vec![0xff; size];
    if content == 9 {
        table.extend((fields.len() as u32).to_le_bytes());
    }
    for (id, width, offsets, values) in fields {
        let bytes = Vec::from_iter(
            values
                .iter()
                .flat_map(|it| it.to_le_bytes().into_iter().take(width)),
        );
        match offsets.get(usize::from(content) - 4) {
            Some(at) => table[*at..][..bytes.len()].copy_from_slice(&bytes),
            None => table.extend(
                (values.len() as u64 | id << 10 | u64::from(2 * width.ilog2()) << 20)
                    .to_le_bytes()
                    .into_iter()
                    .chain(bytes),
            ),
        }
    }
    let [low, high] = (table.len() as u16).to_le_bytes();
    table[..4].copy_from_slice(&[low, high, 1, content]);
    table
}

/// A synthetic machine with a CPU node and eight cards, of revisions 1.4 to 1.9, 1.4 and 1.5.
fn instinct_tree() -> Folder {
    let folder = Folder::new();
    folder.write(
        "sys/class/kfd/kfd/topology/nodes/0/properties",
        "cpu_cores_count 64\nsimd_count 0\n",
    );
    for card in 0..8 {
        let (minor, content) = (128 + 8 * u32::from(card), 4 + card % 6);
        let properties = format!(
            "simd_count 1216\ngfx_target_version 90402\nlocation_id {}\ndrm_render_minor {minor}\nunique_id {}\n",
            u32::from(card + 1) << 8,
            160 + card
        );
        folder.write(
            &format!("sys/class/kfd/kfd/topology/nodes/{}/properties", card + 1),
            properties,
        );
        let file = |name| format!("sys/class/drm/renderD{minor}/device/{name}");
        folder.write(&file("vendor"), "0x1002\n");
        folder.write(&file("product_name"), "Synthetic Instinct\n");
        folder.write(&file("gpu_metrics"), instinct_table(content, 1000));
        folder.write(&file("later"), instinct_table(content, 1007));
    }
    folder
}

#[test]
fn every_instinct_revision_gives_its_links_and_passes_amds_rules() {
    let folder = instinct_tree();
    let recorded = watch(
        &folder,
        "sleep 1; for it in sys/class/drm/*/device; do mv $it/later $it/gpu_metrics; done; sleep 1.5",
    );
    let query = "SELECT symbol, units, highest, COUNT(*) FROM (SELECT symbol, units, MAX(value) AS highest
        FROM rocpd_pmc_event e JOIN rocpd_info_pmc i ON pmc_id = i.id WHERE target_arch = 'GPU' GROUP BY pmc_id)
        WHERE symbol REGEXP '^(Xgmi|Pcie|Pow|Temp$|VcnAct.*_1)' GROUP BY 1, 2, 3";
    let expected = [
        // The tables hold 35 kilobits and 9 Mb/s.
        "PcieBwAcc|MB|0.004375|8",
        "PcieBwInst|MB/s|1.125|8",
        "PcieLinkSpeed|GT/s|32.0|8",
        "PcieLinkWidth||16.0|8",
        "Pow|W|550.0|8",
        "Temp|°C|61.0|8",
        "VcnAct_0_1|%|22.0|3",
        "VcnAct_1|%|22.0|5",
        "XgmiLinkSpeed|GT/s|25.0|8",
        "XgmiLinkWidth||8.0|8",
        "XgmiRead_0|KB|7.0|8",
        "XgmiRead_1|KB|14.0|8",
        "XgmiWrite_0|KB|21.0|8",
        "XgmiWrite_1|KB|28.0|8",
    ];
    assert_eq!(recorded.rocpd(&[], &[query]), expected);
    if let Some(rules) = amd_file("validation-rules/gpu-connect-amd-smi-rules.json") {
        let verdict = succeed(
            folder
                .command(&ON_TREE)
                .args(["validate", "exported", "-r", &rules]),
        );
        assert!(
            verdict.contains("24 passed, 0 failed, 0 skipped"),
            "{verdict}"
        );
    }
    folder.shell("mv exported first.db");
    assert_eq!(folder.import(&["first.db"]).rocpd(&[], &[query]), expected);
}

#[test]
fn only_the_visible_devices_are_read() {
    let folder = instinct_tree();
    let cases: [(&[&str], &[&str]); 3] = [
        (
            &["HIP_VISIBLE_DEVICES=1,7"],
            &["0000:02:00.0", "0000:08:00.0"],
        ),
        (
            &[
                "ROCR_VISIBLE_DEVICES=5,GPU-00000000000000a2,9,0",
                "HIP_VISIBLE_DEVICES=1,2",
            ],
            &["0000:03:00.0"],
        ),
        (&["ROCR_VISIBLE_DEVICES="], &[]),
    ];
    for (variables, addresses) in cases {
        let recorded = folder.record_by(
            &[&["env"], variables, &ON_TREE[1..]].concat(),
            &[],
            &["sleep", "0.25"],
        );
        assert_eq!(
            recorded.rows("devices", &["uuid"]),
            addresses,
            "{variables:?}"
        );
    }
}

#[test]
fn the_copy_engines_are_as_busy_as_all_processes_keep_them() {
    let folder = instinct_tree();
    folder.write("sys/class/kfd/kfd/topology/nodes/1/gpu_id", "4711\n");
    for (file, microseconds) in [
        ("1/sdma_4711", 90_000_000),
        ("2/sdma_4711", 7),
        ("2/sdma_5", 0),
    ] {
        folder.write(
            &format!("sys/class/kfd/kfd/proc/{file}"),
            format!("{microseconds}\n"),
        );
    }
    // One process works on, one ends and one begins. Another card's time does not count.
    let script = "sleep 1.5; cd sys/class/kfd/kfd/proc; mkdir 3; echo 100000 > 3/sdma_4711
        echo 90100000 > new; mv new 1/sdma_4711; echo 90000000 > 2/sdma_5; rm 2/sdma_4711; sleep 1";
    let usage = level(&watch(&folder, script), "sdma_usage").unwrap();
    assert!((2.0..=70.0).contains(&usage), "{usage}");
}
