//! Puts an HTML page together as one file, with its style, scripts and data. The page can load
//! nothing from anywhere else.

use serde_json::Value;

const STYLE: &str = include_str!("../web/style.css");
/// The JavaScript modules of both pages. A module comes after those that it imports.
const SHARED: [&str; 7] = [
    include_str!("../web/dom.js"),
    include_str!("../web/units.js"),
    include_str!("../web/palette.js"),
    include_str!("../web/findings.js"),
    include_str!("../web/flame.js"),
    include_str!("../web/drawing.js"),
    include_str!("../web/timeline.js"),
];
/// The modules that only the report has.
pub const REPORT: [&str; 5] = [
    include_str!("../web/table.js"),
    include_str!("../web/roofline.js"),
    include_str!("../web/charts.js"),
    include_str!("../web/tables.js"),
    include_str!("../web/report.js"),
];
/// The modules that only the viewer has.
pub const VIEWER: [&str; 1] = [include_str!("../web/viewer.js")];
/// The page's Content Security Policy.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'";

/// The HTML of a page with the modules `own`, which get `data` as JSON. The modules are joined into
/// one, so each import must be on one line, and their top-level names must differ.
pub fn page(own: &[&str], data: &Value) -> String {
    let lines = SHARED
        .iter()
        .chain(own)
        .flat_map(|module| module.lines())
        .filter(|line| !line.starts_with("import "));
    let script =
        Vec::from_iter(lines.map(|line| line.strip_prefix("export ").unwrap_or(line))).join("\n");
    // Without a `<`, no name can end the element that holds it.
    let data = data.to_string().replace('<', "\\u003c");
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n<meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
         <meta name=\"viewport\" content=\"width=device-width\">\n<meta name=\"referrer\" content=\"no-referrer\">\n<link rel=\"icon\" href=\"data:,\">\n\
         <title>Kymo</title>\n<style>\n{STYLE}</style>\n<body>\n<noscript>This page needs JavaScript. <code>kymo report</code> prints the same as text.</noscript>\n\
         <script id=\"data\" type=\"application/json\">{data}</script>\n<script type=\"module\">\n{script}\n</script>\n</html>\n"
    )
}
