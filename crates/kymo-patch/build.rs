//! Gives the planner a version, which is a checksum of its source code.
//!
//! An instrumented file carries a plan of patches, with the version of the planner that made it.
//! A Kymo whose planner has another version ignores that plan, and makes a new one.

use std::path::Path;
use std::{fs, io};

/// The folders whose code can change a plan.
const SOURCE_FOLDERS: [&str; 2] = ["src", "../kymo-symbols/src"];

/// Adds a file, or all files under a folder in the order of their names, to `checksum`.
fn add(path: &Path, checksum: &mut crc32fast::Hasher) -> io::Result<()> {
    if path.is_file() {
        checksum.update(&fs::read(path)?);
        return Ok(());
    }
    let mut children = Vec::new();
    for entry in fs::read_dir(path)? {
        children.push(entry?.path());
    }
    children.sort();
    for child in children {
        add(&child, checksum)?;
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let mut checksum = crc32fast::Hasher::new();
    for folder in SOURCE_FOLDERS {
        println!("cargo::rerun-if-changed={folder}");
        add(folder.as_ref(), &mut checksum)?;
    }
    println!("cargo::rustc-env=KYMO_PLANNER={:08x}", checksum.finalize());
    Ok(())
}
