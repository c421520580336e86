//! `kymo compat install DIR`, which makes a folder look like an installation of AMD's tools: links
//! to Kymo under their names, and the files that programs are built against.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use kymo_report::terminal;

use crate::tool::Tool;
use crate::{bundled, files, flags, output};

const FLAGS: &str = "--force | | | Replace files that are not Kymo's";
/// The file that lists what an installation has put there, and a later one may therefore replace.
const MANIFEST: &str = "share/kymo/compat-files";

/// One thing to install.
enum Entry {
    File(&'static [u8]),
    Link(PathBuf),
}

/// Everything to install, each with its path inside the folder.
fn entries() -> Result<Vec<(String, Entry)>> {
    let binary = std::env::current_exe()?;
    let mut all =
        Vec::from(NAMES.map(|found| (format!("bin/{found}"), Entry::Link(binary.clone()))));
    for (folder, files) in [
        ("include", bundled::HEADERS),
        ("lib", bundled::LIBRARIES),
        ("lib/cmake", bundled::CMAKE),
        ("lib/python/site-packages", bundled::PYTHON),
    ] {
        all.extend(
            files
                .iter()
                .map(|(path, bytes)| (format!("{folder}/{path}"), Entry::File(bytes))),
        );
    }
    for (name, _) in bundled::LIBRARIES {
        let unversioned = Path::new("lib").join(name).with_extension("");
        all.push((
            unversioned.to_string_lossy().into(),
            Entry::Link(name.into()),
        ));
    }
    Ok(all)
}

impl Entry {
    fn is_at(&self, path: &Path) -> bool {
        match self {
            Self::File(bytes) => {
                path.is_file() && fs::read(path).is_ok_and(|found| found == *bytes)
            }
            Self::Link(target) => {
                path == target || path.read_link().is_ok_and(|error| error == *target)
            }
        }
    }

    fn put(&self, path: &Path) -> Result<()> {
        match self {
            Self::File(bytes) => files::write(path, bytes),
            Self::Link(target) => {
                files::make_parent(path)?;
                // If the old file stays, making the link fails and says so.
                let _ = fs::remove_file(path);
                std::os::unix::fs::symlink(target, path)
                    .map_err(|word| files::cannot_write(path, word))
            }
        }
    }
}

pub fn main(tool: &Tool) -> Result<kymo_record::Exit> {
    let Some(line) = tool.read(flags::table(FLAGS), "DIR")? else {
        return Ok(kymo_record::Exit::SUCCESS);
    };
    let [prefix] = &line.rest[..] else {
        bail!("name one folder, as in: kymo compat install DIR")
    };
    let (prefix, mut entries) = (std::path::absolute(prefix)?, entries()?);
    let manifest = crate::words::text_of(entries.iter().map(|(name, _)| name.clone()));
    entries.retain(|(name, entry)| !entry.is_at(&prefix.join(name)));

    let earlier = fs::read_to_string(prefix.join(MANIFEST)).unwrap_or_default();
    let is_foreign = |name: &&String| {
        prefix.join(name).symlink_metadata().is_ok() && !earlier.lines().any(|line| line == *name)
    };
    if let Some(name) = entries.iter().map(|(name, _)| name).find(is_foreign)
        && !line.has("--force")
    {
        let path = prefix.join(name);
        bail!("{path:?} is not Kymo's. Choose another folder, or replace it with --force");
    }
    files::write(&prefix.join(MANIFEST), manifest)?;
    for (name, entry) in &entries {
        entry.put(&prefix.join(name))?;
    }

    let settings = [
        ("PATH", "/bin"),
        ("CMAKE_PREFIX_PATH", ""),
        ("PYTHONPATH", "/lib/python/site-packages"),
    ];
    terminal::say("installed. To use it:");
    for (name, folder) in settings {
        let folder =
            kymo_report::terminal::shell_word(format!("{}{folder}", prefix.display()).as_ref());
        output::print(&format!("export {name}={folder}${{{name}:+:${name}}}\n"))?;
    }
    Ok(kymo_record::Exit::SUCCESS)
}

/// The names that the binary answers to, beside its own.
pub const NAMES: [&str; 8] = [
    "rocprof-sys-run",
    "rocprof-sys-sample",
    "rocprof-sys-instrument",
    "rocprof-sys-causal",
    "rocprof-sys-avail",
    "rocprof-sys-python",
    "rocprof-sys-attach",
    "rocprofv3",
];
