//! Names this planner by its source. A plan that another one made is not used, but made anew.

use std::path::Path;
use std::{fs, io};

fn add(path: &Path, sum: &mut crc32fast::Hasher) -> io::Result<()> {
    if path.is_file() {
        return fs::read(path).map(|bytes| sum.update(&bytes));
    }
    let mut all = fs::read_dir(path)?
        .map(|it| Ok(it?.path()))
        .collect::<io::Result<Vec<_>>>()?;
    all.sort();
    all.iter().try_for_each(|path| add(path, sum))
}

fn main() -> io::Result<()> {
    let mut sum = crc32fast::Hasher::new();
    for folder in ["src", "../kymo-symbols/src"] {
        println!("cargo::rerun-if-changed={folder}");
        add(folder.as_ref(), &mut sum)?;
    }
    println!("cargo::rustc-env=KYMO_PLANNER={:08x}", sum.finalize());
    Ok(())
}
