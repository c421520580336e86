//! Reads and writes the XML form of rocprofiler-systems' files. It is their JSON, with an element
//! for each key.

use std::fmt::Write;

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;

use crate::files::{MAX_VALUES, Text, words_of};

/// The most attributes in a file. The parser compares each with all the others, and copies name
/// spaces from element to element.
const MAX_ATTRIBUTES: usize = 10_000;

/// The XML text for a JSON document.
pub fn written(document: &Value) -> String {
    let mut text = String::from("<?xml version=\"1.0\" encoding=\"utf-8\"?>\n");
    write_element("timemory_xml", document, 0, &mut text);
    text
}

fn write_element(name: &str, value: &Value, depth: usize, text: &mut String) {
    let indent = "  ".repeat(depth);
    let children: Vec<_> = match value {
        Value::Object(all) => all
            .iter()
            .map(|(key, child)| (key.clone(), child))
            .collect(),
        Value::Array(all) => (0..)
            .map(|index| format!("value{index}"))
            .zip(all)
            .collect(),
        _ => {
            let plain = words_of(value).concat().replace(char::is_control, " ");
            let escaped = plain
                .replace('&', "&amp;")
                .replace('<', "&lt;")
                .replace('>', "&gt;");
            let _ = writeln!(text, "{indent}<{name}>{escaped}</{name}>");
            return;
        }
    };
    let _ = writeln!(text, "{indent}<{name}>");
    for (name, child) in children {
        write_element(&name, child, depth + 1, text);
    }
    let _ = writeln!(text, "{indent}</{name}>");
}

/// The place, the key and the value of each setting in a file.
pub fn settings(file: &Text) -> Result<Vec<(String, String, String)>> {
    file.limit(file.text.matches('<').count(), MAX_VALUES, "tags")?;
    file.limit(file.text.matches('=').count(), MAX_ATTRIBUTES, "attributes")?;
    // This parser does not recurse, and it refuses a DTD, whose entities could multiply.
    let document = roxmltree::Document::parse(&file.text).map_err(|error| {
        anyhow!(
            "{}:{}: this is not XML: {error}",
            file.path,
            error.pos().row
        )
    })?;
    let is = |node: &roxmltree::Node, name| node.tag_name().name().eq_ignore_ascii_case(name);
    let lists = document.descendants().filter(|node| is(node, "settings"));
    let entries = lists
        .flat_map(|list| list.children())
        .filter(|node| node.is_element());
    let entries =
        entries.filter(|entry| !is(entry, "command_line") && !is(entry, "cereal_class_version"));
    file.limit_settings(entries.clone().count())?;
    let all = Vec::from_iter(entries.map(|entry| {
        let place = format!(
            "{}:{}",
            file.path,
            document.text_pos_at(entry.range().start).row
        );
        let value = entry
            .children()
            .find(|child| is(child, "value"))
            .unwrap_or(entry)
            .text();
        (
            place,
            entry.tag_name().name().into(),
            value.unwrap_or_default().into(),
        )
    }));
    ensure!(
        !all.is_empty(),
        "{}:1: it has no <settings>, as rocprof-sys-avail -G writes",
        file.path
    );
    Ok(all)
}
