//! The interpreters that `scripts/setup` installs.

use super::{repository, tool};

/// One from conda-forge, which takes `micromamba` to install. CI must have them.
pub fn conda_python(version: &str) -> Option<String> {
    let path = repository(&format!("target/tools/pythons/{version}/bin/python"));
    let exists = std::path::Path::new(&path).exists();
    if !exists {
        assert!(
            std::env::var("CI").as_deref() != Ok("true"),
            "{path} is missing"
        );
        eprintln!("skipped: {path} is missing");
    }
    exists.then_some(path)
}

/// The distribution's, in a shared library, and those that `KYMO_PYTHONS` names, which are static.
pub fn pythons() -> impl Iterator<Item = String> {
    let versions = std::env::var("KYMO_PYTHONS").unwrap_or("3.9 3.12 3.14t 3.15".into());
    let all = Vec::from_iter(versions.split(' ').filter_map(conda_python));
    all.into_iter()
        .chain([tool("python")])
        .inspect(|it| eprintln!("with {it}"))
}

/// [`pythons`], and the distribution's own executable, which is static and stripped.
pub fn pythons_with_stripped() -> impl Iterator<Item = String> {
    pythons().chain(["/usr/bin/python3".into()])
}

/// The interpreters that have gevent: conda-forge's, and of them only the ones with the GIL.
pub fn pythons_with_gevent() -> impl Iterator<Item = String> {
    pythons().filter(|python| *python != tool("python") && !python.ends_with("t/bin/python"))
}

pub fn script(name: &str) -> String {
    repository(&format!("crates/kymo/tests/programs/{name}"))
}
