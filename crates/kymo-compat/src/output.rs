//! Prints the results of AMD's tools, with the control characters of users' texts made harmless.

use std::io::Write;

use anyhow::Result;
use kymo_report::terminal::{self, printable};

fn printable_lines(text: &str) -> String {
    text.lines().map(|line| printable(line) + "\n").collect()
}

/// Prints a result on stdout.
pub fn print(text: &str) -> Result<()> {
    terminal::print(&printable_lines(text))
}

/// Prints a result on stderr, where AMD's tool does so.
pub fn print_aside(text: &str) {
    let _ = std::io::stderr().write_all(printable_lines(text).as_bytes());
}
