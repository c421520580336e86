//! The `csv` and `json` exports.

use serde_json::{Value, json};

use crate::support::{Folder, assert_refused, shared_data, succeed};

const EXPORT: [&str; 6] = ["export", "run.kymo", "--format", "csv", "-o", "tables"];

#[test]
fn tables_have_rocprofv3s_columns_and_the_reports_totals() {
    let folder = Folder::with_stand_ins(13);
    let recorded = folder.on_stand_ins(&[], &["./app", "train"]);
    succeed(&mut folder.kymo(&EXPORT));
    let file = |name: &str| format!("tables/{}_{name}.csv", recorded.list("processes")[0]["pid"]);
    let query = |name: &str, sql: &str| {
        succeed(&mut folder.command(&[
            "sqlite3",
            ":memory:",
            &format!(".import --csv {} t", file(name)),
            sql,
        ]))
    };

    let total = &recorded.named("kernels", "scale(float*)")["total_ns"];
    let sums = "SELECT COUNT(*), SUM(End_Timestamp - Start_Timestamp), Grid_Size_Z, LDS_Block_Size, Agent_Id FROM t WHERE Kernel_Id = 1";
    assert_eq!(
        query("kernel_trace", sums),
        format!("4|{total}|28|512|Agent 1\n")
    );
    assert_eq!(
        query("kernel_stats", "SELECT Name, Calls, Percentage FROM t"),
        "scale(float*)|4|66.67\n'=reduce \"all\"|2|33.33\n"
    );
    assert_eq!(
        query(
            "marker_api_trace",
            "SELECT COUNT(DISTINCT Correlation_Id), MAX(Function) FROM t"
        ),
        "4|step\n"
    );
    assert_eq!(
        query(
            "agent_info",
            "SELECT Node_Id, Agent_Type, Name FROM t LIMIT 2"
        ),
        "0|CPU|CPU\n1|GPU|Stand-in\n"
    );
    let spread = "SELECT printf('%.2f', sqrt((SUM(d * d) - SUM(d) * AVG(d)) / (COUNT(*) - 1))) FROM (SELECT End_Timestamp - Start_Timestamp d FROM t)";
    assert_eq!(
        query("hip_api_trace", spread),
        query(
            "domain_stats",
            "SELECT printf('%.2f', StdDev) FROM t WHERE Name = 'CUDA_API'"
        )
    );

    let Some(real) = shared_data("amd/rocprofv3-csv") else {
        return;
    };
    let heading = |path| {
        std::fs::read_to_string(path)
            .unwrap()
            .lines()
            .next()
            .unwrap()
            .to_owned()
    };
    let same = [
        "kernel_trace",
        "marker_api_trace",
        "memory_copy_trace",
        "memory_allocation_trace",
        "hip_api_stats",
    ];
    let others = [
        ("agent_info", "gfx950/lds_conflict_agent_info"),
        ("hip_api_trace", "manual/hip_trace"),
    ];
    for (own, theirs) in same
        .map(|it| (it, format!("manual/{it}")))
        .into_iter()
        .chain(others.map(|(own, it)| (own, it.into())))
    {
        assert_eq!(
            heading(folder.path(&file(own))),
            heading(real.join(theirs + ".csv"))
        );
    }
}

#[test]
fn a_folder_of_tables_replaces_nothing_unasked() {
    let folder = Folder::with_fib();
    folder.sample(&["--functions", "--format", "csv"], &["./fib", "10"]);
    assert_eq!(
        folder.shell("grep -c '\"fib\"' run.kymo/csv/*_function_trace.csv"),
        "177\n"
    );
    folder.shell("mkdir tables; echo mine >tables/notes");
    succeed(&mut folder.kymo(&EXPORT));
    assert_refused(&folder, &EXPORT, 1, &["already exists", "--force"]);
    succeed(folder.kymo(&EXPORT).arg("--force"));
    assert_eq!(
        folder.shell("cat tables/notes; ls tables | wc -l"),
        "mine\n5\n"
    );
    assert_refused(
        &folder,
        &[&EXPORT[..5], &["fib", "--force"]].concat(),
        1,
        &["folder"],
    );
    folder.sample(&[], &["true"]);
    assert!(!folder.path("run.kymo/csv").exists());
}

/// The paths to its values.
fn keys(value: &Value) -> Vec<String> {
    let members = value
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| *key != "size");
    members
        .flat_map(|(key, it)| {
            keys(it)
                .into_iter()
                .chain([String::new()])
                .map(move |rest| format!("{key}.{rest}"))
        })
        .collect()
}

#[test]
fn json_has_rocprofv3s_keys_and_its_numbers_lead_to_names() {
    let folder = Folder::with_stand_ins(13);
    let recorded = folder.on_stand_ins(&[], &["sh", "-c", "./app train; true"]);
    let all = folder.json(recorded.export("json", &[]));
    let own = &all["rocprofiler-sdk-tool"][1];
    let (records, index) = (&own["buffer_records"], |it: &Value| {
        it.as_u64().unwrap() as usize
    });
    let operation = |it: &Value| {
        own["strings"]["buffer_records"][index(&it["kind"])]["operations"][index(&it["operation"])]
            .clone()
    };
    let names = ["hip_api", "memory_copy", "memory_allocation", "marker_api"]
        .map(|list| operation(&records[list][0]));
    assert_eq!(
        names,
        [
            "cudaLaunchKernel",
            "MEMORY_COPY_HOST_TO_DEVICE",
            "MEMORY_ALLOCATION_ALLOCATE",
            "roctxThreadRangeA"
        ]
    );
    let dispatch = &records["kernel_dispatch"][0];
    assert_eq!(
        own["kernel_symbols"][index(&dispatch["dispatch_info"]["kernel_id"])]["formatted_kernel_name"],
        "scale(float*)"
    );
    assert_eq!(
        dispatch["correlation_id"],
        records["hip_api"][0]["correlation_id"]
    );
    assert_eq!(
        own["strings"]["marker_api"][0],
        json!({"key": records["marker_api"][0]["correlation_id"]["internal"], "value": "forward"})
    );
    assert_eq!(own["summary"][0]["stats"]["count"], 6);

    let Some(real) = shared_data("amd/rocprofv3-json/mi350_908_results.json.gz") else {
        return;
    };
    let real: Value =
        serde_json::from_str(&succeed(folder.command(&["gzip", "-dc"]).arg(real))).unwrap();
    let real = &real["rocprofiler-sdk-tool"][0];
    assert_eq!(
        keys(dispatch),
        keys(&real["buffer_records"]["kernel_dispatch"][0])
    );
    let own = keys(own);
    assert_eq!(
        keys(real)
            .into_iter()
            .find(|it| it.matches('.').count() <= 2 && !own.contains(it)),
        None
    );
}
