//! `kymo import` on rocprofv3's tables: as they were written, and as people save them again.

use crate::support::{Folder, Recorded, amd_file, assert_refused, succeed, text};

fn calls(recorded: &Recorded, lists: &[&str]) -> u64 {
    lists
        .iter()
        .flat_map(|it| recorded.list(it))
        .map(|it| it["calls"].as_u64().unwrap())
        .sum()
}

#[test]
fn every_real_table_gives_what_sqlite_finds_in_it() {
    let Some(data) = amd_file("") else { return };
    let folder = Folder::new();
    // The MI200's table has a column for each counter, and the queries below need a row for each.
    let files = folder.shell(&format!(
        "find {data} -name '*.csv' | grep -v -e stats -e info -e /mi200/"
    ));
    assert_eq!(files.lines().count(), 16);
    for file in files.lines() {
        let (imported, query) = (folder.import(&[file]), |sql| folder.query_table(file, sql));
        if file.contains("pc_sampling") {
            let found = imported.report["pc_samples"]["instructions"]
                .as_array()
                .unwrap()
                .iter();
            let mut found =
                Vec::from_iter(found.map(|it| {
                    format!("{}|{}", it["instruction"].as_str().unwrap(), it["samples"])
                }));
            found.sort();
            assert_eq!(
                found,
                query(
                    "SELECT Instruction || '|' || COUNT(*) FROM t GROUP BY Instruction ORDER BY 1"
                ),
                "{file}"
            );
        } else if file.contains("counter") {
            let sums = "SELECT COUNT(DISTINCT Start_Timestamp), COUNT(DISTINCT Kernel_Name || Counter_Name), printf('%.6e', SUM(Counter_Value)) FROM t";
            let counters = imported.list("gpu_counters");
            let (sum, own) = (
                counters
                    .iter()
                    .map(|it| it["sum"].as_f64().unwrap())
                    .sum::<f64>(),
                query(sums).remove(0),
            );
            let (counts, own_sum) = own.rsplit_once('|').unwrap();
            assert_eq!(
                counts,
                format!("{}|{}", calls(&imported, &["kernels"]), counters.len()),
                "{file}"
            );
            assert!(
                (sum / own_sum.parse::<f64>().unwrap() - 1.0).abs() < 1e-6,
                "{file}: {sum} {own}"
            );
        } else {
            let lists = ["regions", "kernels", "copies", "allocations"];
            let total: u64 = lists
                .iter()
                .flat_map(|it| imported.list(it))
                .map(|it| it["total_ns"].as_u64().unwrap())
                .sum();
            assert_eq!(
                [format!("{}|{total}", calls(&imported, &lists))],
                *query("SELECT COUNT(*), SUM(End_Timestamp - Start_Timestamp) FROM t"),
                "{file}"
            );
        }
    }
    assert_eq!(
        folder
            .import(&[&format!("{data}rocprofv3-csv/gfx950")])
            .rows("devices", &["architecture"]),
        ["gfx950"]
    );
    let decode = folder.import(&[&format!("{data}rocprofv3-csv/llm-decode")]);
    assert_eq!(
        decode.rows("processes", &["pid"]),
        ["2684120", "2684167", "2684191"]
    );
    let calls =
        format!(".import --csv {data}rocprofv3-csv/llm-decode/decode_hip_api_trace.csv calls");
    let kernels = calls.replace("hip_api_trace.csv calls", "kernel_trace.csv kernels");
    let links = succeed(&mut folder.command(&[
        "sqlite3",
        ":memory:",
        &calls,
        &kernels,
        "SELECT COUNT(DISTINCT Correlation_Id) FROM calls JOIN kernels USING (Correlation_Id)",
    ]));
    assert_eq!(
        decode.perfetto(
            &[],
            &["SELECT COUNT(*) FROM flow JOIN slice s ON s.id = slice_out WHERE name GLOB 'hip*'"]
        ),
        [links.trim()]
    );
}

/// Synthetic, in rocprofv3's columns.
const CLEAN: [[&str; 8]; 3] = [
    [
        "Agent_Id",
        "Dispatch_Id",
        "Kernel_Name",
        "Grid_Size",
        "Counter_Name",
        "Counter_Value",
        "Start_Timestamp",
        "End_Timestamp",
    ],
    [
        "Agent 2",
        "1",
        "größe<1, 2>(a; b)",
        "1024",
        "SQ_WAVES",
        "1234.5",
        "1550151853029637",
        "1550151853042437",
    ],
    [
        "Agent 2",
        "2",
        "say \"hi\", \"you\"",
        "64",
        "SQ_WAVES",
        "0.25",
        "1550151853064031",
        "1550151853075239",
    ],
];

/// `change` has each cell's row, column and text. Texts get CSV's quotes after it.
fn saved(delimiter: &str, change: impl Fn(usize, usize, &str) -> String) -> String {
    let cell = |row, (column, cell): (usize, &&str)| match change(row, column, cell) {
        it if it.contains([' ', ',']) && !it.starts_with('"') => {
            format!("\"{}\"", it.replace('"', "\"\""))
        }
        it => it,
    };
    CLEAN
        .iter()
        .enumerate()
        .map(|(row, cells)| {
            Vec::from_iter(cells.iter().enumerate().map(|it| cell(row, it))).join(delimiter) + "\n"
        })
        .collect()
}

fn with_times(change: impl Fn(&str) -> String) -> String {
    saved(",", |row, column, it| {
        if row > 0 && column >= 6 {
            change(it)
        } else {
            it.into()
        }
    })
}

#[test]
fn tables_that_were_saved_again_give_the_same() {
    let (folder, clean) = (Folder::new(), saved(",", |_, _, it| it.into()));
    let result = |bytes: &[u8]| {
        folder.write("table.csv", bytes);
        let imported = folder.import(&["table.csv"]);
        [
            imported.rows("kernels", &["name", "calls", "total_ns"]),
            imported.rows("gpu_counters", &["kernel", "sum"]),
        ]
    };
    let expected = result(clean.as_bytes());
    assert_eq!(
        expected,
        [
            ["größe<1, 2>(a; b)|1|12800", "say \"hi\", \"you\"|1|11208"],
            ["größe<1, 2>(a; b)|1234.5", "say \"hi\", \"you\"|0.25"]
        ]
    );
    let (header, rows) = clean.split_once('\n').unwrap();
    let grouped = |it: &str| {
        format!(
            "{},{},{},{},{},{}",
            &it[..1],
            &it[1..4],
            &it[4..7],
            &it[7..10],
            &it[10..13],
            &it[13..]
        )
    };
    let texts = [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.trim_end().into(),
        saved(";", |_, column, it| {
            if column == 5 {
                it.replace('.', ",")
            } else {
                it.into()
            }
        }),
        saved("\t", |_, _, it| it.into()),
        saved(", ", |_, _, it| it.into()),
        saved(",", |_, _, it| format!("\"{}\"", it.replace('"', "\"\""))),
        // rocprofv3 does not escape quotes.
        saved(",", |_, column, it| {
            if column == 2 {
                format!("\"{it}\"")
            } else {
                it.into()
            }
        }),
        saved(",", |row, column, _| CLEAN[row][7 - column].into()),
        saved(",", |row, _, it| {
            if row == 0 {
                it.to_uppercase().replace('_', " ")
            } else {
                it.into()
            }
        }),
        format!("sep=,\nMy kernels,,,\n\n{header}\n,,,,,,,\n{rows}\n\n"),
        format!(
            "{header}\n{}",
            rows.replacen('\n', &format!("\n{header}\n"), 1)
        ),
        clean.replace('\n', ",,\n"),
        format!("{clean}# checked\nTotal,3,,1088,,1234.75,3100303706093668,3100303706117676\n"),
        clean
            .replace("1024", "1.024E+03")
            .replace("1234.5", "\"1\u{a0}234,5\""),
        clean
            .lines()
            .enumerate()
            .map(|(index, it)| format!("{},{it}\n", if index == 0 { "" } else { "7" }))
            .collect(),
        with_times(grouped),
        with_times(|it| format!("{it}.0")),
        with_times(|it| format!("{}.{}E+15", &it[..1], &it[1..])),
    ];
    for text in texts {
        assert_eq!(result(text.as_bytes()), expected, "{text}");
    }
    let wide = |text: String| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(result(&wide(format!("\u{feff}{clean}"))), expected);
    let latin_1 = clean.chars().map(|letter| letter as u8).collect();
    for bytes in [wide(clean.clone()), latin_1] {
        folder.write("other.csv", &bytes);
        assert_refused(&folder, &["import", "other.csv"], 1, &["as UTF-8"]);
    }
}

#[test]
fn rounded_and_cut_tables_are_refused_with_their_cause() {
    let (folder, clean) = (Folder::new(), saved(",", |_, _, it| it.into()));
    let (header, _) = clean.split_once('\n').unwrap();
    let doubles = (0..20u64).map(|it| {
        format!(
            "Agent 2,{it},k,64,C,1,{},{}\n",
            13386742234691894 + 2 * it,
            13386742234700548 + 2 * it
        )
    });
    let cases = [
        (
            with_times(|_| "1.55015E+15".into()),
            "line 2: a spreadsheet has rounded the timestamps",
        ),
        (
            with_times(|_| "1,55015E+15".into()),
            "a spreadsheet has rounded the timestamps",
        ),
        (
            with_times(|it| format!("{}0", &it[..15])),
            "of their 16 digits, 15 are left",
        ),
        (
            with_times(|it| format!("{}00000000", &it[..6])),
            "of their 14 digits, 6 are left",
        ),
        (
            format!("{header}\n{}", String::from_iter(doubles)),
            "to floating point",
        ),
        (
            clean.replace("1024", "1.02E+3"),
            "line 2: grid_size has \"1.02E+3\", which a spreadsheet has rounded",
        ),
        (
            clean.replace("1550151853064031", "12:30:05"),
            "line 3: start_timestamp has \"12:30:05\", which is not a whole number",
        ),
        (
            clean[..clean.len() - 5].into(),
            "line 3: the last row is cut",
        ),
        (clean[..clean.len() - 25].into(), "line 3: the row is cut"),
        (
            clean[..clean.rfind("you").unwrap()].into(),
            "line 3: the row is cut",
        ),
        (
            clean.replace("End_Timestamp", "End"),
            "line 1: the header lacks the column end_timestamp",
        ),
        (
            clean.replace("\"Agent 2\",2", "#REF!,#REF!"),
            "line 3: dispatch_id has \"#REF!\"",
        ),
        (
            clean.replace("0.25", "NaN"),
            "line 3: counter_value has \"NaN\"",
        ),
        (header.into(), "holds no events"),
        ("name,age\nx,1\n".into(), "line 1: it is not a Kymo run"),
    ];
    for (table, words) in cases {
        folder.write("table.csv", table);
        assert_refused(
            &folder,
            &["import", "table.csv"],
            1,
            &["\"table.csv\"", words],
        );
    }
    folder.write("table.csv", with_times(|it| format!("{}0", &it[..15])));
    assert_eq!(
        calls(
            &folder.import(&["table.csv", "--trust-times"]),
            &["kernels"]
        ),
        2
    );

    folder.write("table.csv", clean.replace("1550151853042437", "7"));
    let imported = folder.import(&["table.csv"]);
    assert!(
        text(&imported.output.stderr).contains("left out 1 event(s) that end before they start")
    );
}

#[test]
fn a_copy_of_a_table_and_a_strangers_file_are_left_out() {
    let folder = Folder::new();
    let header =
        "Kind,Agent_Id,Queue_Id,Kernel_Id,Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp";
    folder.write(
        "in/1_kernel_trace.csv",
        format!("{header}\nKERNEL_DISPATCH,1,1,1,\u{1}=scale,1,1001,2003\n"),
    );
    folder.write("in/Thumbs.db", [0xd0, 0xcf, 0, 0, 1]);
    folder.shell("gzip -k in/*.csv");
    let recorded = folder.import(&["in"]);
    assert_eq!(recorded.list("kernels")[0]["calls"], 1);
    // What a control character hides from a spreadsheet's guard would show once it is a space.
    let query = ["query", "run.kymo", "--csv", "SELECT name FROM kernels"];
    assert!(crate::support::succeed(&mut folder.kymo(&query)).contains("\"' =scale\""));
}
