//! `kymo validate`

use serde_json::{Value, json};

use crate::support::{Folder, assert_refused, status, text};

const VALIDATE: [&str; 4] = ["validate", "a.db", "-r", "rules.json"];

fn folder() -> Folder {
    let folder = Folder::new();
    folder.shell(
        "sqlite3 a.db 'CREATE TABLE t_1 (a, b); INSERT INTO t_1 VALUES (1, 2), (3, 4);
        CREATE VIEW t_2 AS SELECT a FROM t_1; CREATE TABLE \"no rows\" (a)'",
    );
    folder
}

/// A table's rule with one query, whose members `changes` replaces.
fn querying(changes: Value) -> Value {
    let mut query = json!({"description": "d", "error_message": "it is off", "query": "SELECT COUNT(*) FROM {table_name};", "expected_result": 2});
    query
        .as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    json!({"name": "t_1", "required_columns": [], "validation_queries": [query], "commit": "ignored"})
}

fn assert_verdict(folder: &Folder, table: Value, code: i32, words: &str) {
    std::fs::write(
        folder.path("rules.json"),
        json!({"required_tables": [table]}).to_string(),
    )
    .unwrap();
    let output = folder
        .kymo(&VALIDATE)
        .env("LD_LIBRARY_PATH", ".")
        .output()
        .unwrap();
    let said = text(&output.stdout) + &text(&output.stderr);
    assert!(
        status(&output) == code && said.contains(words),
        "{table}: {} {said}",
        status(&output)
    );
}

#[test]
fn each_rule_about_tables_can_pass_and_fail() {
    let (folder, none) = (folder(), json!([]));
    let cases = [
        (
            json!({"name": "t_2", "required_columns": ["a"], "min_rows": 2}),
            0,
            "1 passed",
        ),
        (
            json!({"name": "T_1", "required_columns": none}),
            65,
            "no such table",
        ),
        (
            json!({"name": "t_1", "required_columns": ["a", "c"]}),
            65,
            "column(s) c",
        ),
        (
            json!({"name": "t_1", "required_columns": none, "min_rows": 3}),
            65,
            "has 2 row(s)",
        ),
        (
            json!({"name": "no rows", "required_columns": none}),
            65,
            "needs 1",
        ),
        (
            json!({"name": "no rows", "required_columns": none, "min_rows": 0}),
            0,
            "1 passed",
        ),
        (
            json!({"name_prefix": "t_", "required_columns": ["a"]}),
            0,
            "2 passed",
        ),
        (
            json!({"name_prefix": "t_", "required_columns": ["b"]}),
            65,
            "1 passed, 1 failed",
        ),
        (
            json!({"name_prefix": "u", "required_columns": none}),
            65,
            "u*",
        ),
    ];
    cases
        .into_iter()
        .for_each(|(table, code, words)| assert_verdict(&folder, table, code, words));
    let mut unfit = querying(json!({}));
    unfit["min_rows"] = 3.into();
    assert_verdict(&folder, unfit, 65, "0 passed, 1 failed");
}

#[test]
fn each_comparison_can_pass_and_fail() {
    let folder = folder();
    let cases = [
        ("equals", [65, 0, 65]),
        ("not_equals", [0, 65, 0]),
        ("greater_than", [0, 65, 65]),
        ("greater_than_or_equal", [0, 0, 65]),
        ("less_than", [65, 65, 0]),
        ("less_than_or_equal", [65, 0, 0]),
    ];
    for (comparison, codes) in cases {
        for (expected, code) in [json!(1), json!(2.0), json!(3)].into_iter().zip(codes) {
            let words = if code == 0 {
                "2 passed"
            } else {
                "it is off (found 2,"
            };
            assert_verdict(
                &folder,
                querying(json!({"comparison": comparison, "expected_result": expected})),
                code,
                words,
            );
        }
    }
    let others = [
        (json!({"query": "SELECT 9, 2 AS count"}), 0, "2 passed"),
        (
            json!({"query": "SELECT 'x'", "expected_result": "x"}),
            0,
            "2 passed",
        ),
        (json!({"query": "SELECT 2 WHERE 0"}), 65, "found null"),
        (
            json!({"query": "SELECT NULL", "comparison": "less_than"}),
            1,
            "no order",
        ),
        (
            json!({"query": "SELECT nothing_here"}),
            65,
            "no such column",
        ),
        (json!({"comparison": "about"}), 1, "unknown variant `about`"),
    ];
    others
        .into_iter()
        .for_each(|(changes, code, words)| assert_verdict(&folder, querying(changes), code, words));
}

#[test]
fn a_query_is_skipped_only_if_its_metric_is_known_to_be_missing() {
    let (folder, requiring) = (folder(), |metric| {
        querying(json!({"requires": metric, "expected_result": 0}))
    });
    folder.compile("cc -shared -fPIC", "library.c", "libnvidia-ml.so.1");
    assert_verdict(&folder, requiring("xgmi"), 65, "1 failed");
    folder.compile("cc -shared -fPIC", "nvml_stand_in.c", "libnvidia-ml.so.1");
    assert_verdict(&folder, requiring("xgmi"), 0, "1 skipped");
    assert_verdict(&folder, requiring("pcie"), 65, "1 failed");
}

#[test]
fn rules_cannot_write() {
    let folder = folder();
    let before = folder.shell("cksum a.db");
    let queries = [
        "DELETE FROM t_1 RETURNING 2",
        "SELECT 2; DROP TABLE t_1",
        "VACUUM INTO 'b.db'",
        "ATTACH 'b.db' AS b",
        "CREATE TEMP TABLE u (a)",
        "PRAGMA user_version = 2",
        "PRAGMA journal_mode = WAL",
    ];
    for query in queries {
        assert_verdict(
            &folder,
            querying(json!({"query": query, "expected_result": null})),
            65,
            "1 failed",
        );
    }
    assert_eq!(
        folder.shell("cksum a.db; ls"),
        before + "a.db\nrules.json\n"
    );
}

#[test]
fn bad_input_has_its_status_and_its_line() {
    let folder = folder();
    assert_refused(&folder, &["validate"], 64, &["no database"]);
    assert_refused(&folder, &VALIDATE[..2], 1, &["default-rules.json", "-r"]);
    let cases = [
        ("{\n\"required_tables\": [\n{,", "line 3"),
        (
            "{\"required_tables\": [\n{\"name\": \"t_1\"}\n]}",
            "`required_columns` at line 2",
        ),
        (
            "{\"required_tables\": [\n\n{\"required_columns\": []}, {\n}]}",
            "`name_prefix`, in the one that ends at line 3",
        ),
        ("{\"required_tables\": []}", "no rules"),
    ];
    for (rules, words) in cases {
        std::fs::write(folder.path("rules.json"), rules).unwrap();
        assert_refused(&folder, &VALIDATE, 1, &[words]);
    }
    assert_verdict(&folder, querying(json!({})), 0, "2 passed");
    folder.shell("iconv -t UTF-16 rules.json >wide.json; (printf '\\357\\273\\277'; cat rules.json) >marked.json");
    let all = folder
        .kymo(&VALIDATE)
        .args(["wide.json", "marked.json"])
        .output()
        .unwrap();
    assert!(
        text(&all.stdout).ends_with("6 passed, 0 failed, 0 skipped\n"),
        "{all:?}"
    );
    folder.shell(r"cp a.db latin.db; printf 'ALTER TABLE t_1 ADD gr\366\337e;' | sqlite3 latin.db");
    for database in ["missing.db", "wide.json", "latin.db"] {
        assert_refused(
            &folder,
            &["validate", database, "-r", "rules.json"],
            1,
            &[database, "kymo export"],
        );
    }
}
