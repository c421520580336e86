//! Checks that the JSON Schemas in `docs/schemas` are those of the structs behind Kymo's JSON.
//!
//! After a change to those structs, write the files anew with
//! `UPDATE_SCHEMAS=1 cargo test -p kymo-report --test schemas`.

use std::path::Path;
use std::{env, fs};

use kymo_report::difference::Difference;
use kymo_report::json::Report;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;

fn check<Json: JsonSchema>(file: &str) {
    let generator = SchemaSettings::default().for_serialize().into_generator();
    let schema = generator.into_root_schema_for::<Json>();
    let text = format!("{:#}\n", schema.as_value());
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../docs/schemas")
        .join(file);
    if env::var_os("UPDATE_SCHEMAS").is_some() {
        fs::write(&path, &text).unwrap();
    }
    assert!(
        fs::read_to_string(&path).unwrap() == text,
        "{file} is out of date. The top of this test's file says how to update it"
    );
}

#[test]
fn the_schema_of_a_report_is_current() {
    check::<Report>("report.json");
}

#[test]
fn the_schema_of_a_difference_is_current() {
    check::<Difference>("diff.json");
}
