//! The drop-in for `rocprof-sys-python`. It records a script as `python -m rocprofsys`, with Kymo's
//! own package of that name.

use std::env;

use anyhow::Result;

use super::recording::Recording;
use super::settings::Settings;
use crate::flags::{self, GivenFlag};
use crate::keys::Keys;
use crate::tool::{self, Tool, variable};
use crate::{bundled, files};

pub fn main(tool: &Tool) -> Result<kymo_record::Exit> {
    let table = flags::table(include_str!("../../tables/python.txt"));
    let Some(line) = tool.read(table, "-- SCRIPT [ARGUMENT...]")? else {
        return Ok(kymo_record::Exit::SUCCESS);
    };
    let script = line.command()?;
    let recording = Recording::new(Settings::of_flags(tool, &line)?, Keys::of(script))?;
    let python = variable("PYTHON_EXECUTABLE").unwrap_or("python3".into());
    if !recording.settings.is_on("ENABLED") {
        tool.notice(
            "the script runs unprofiled, so it cannot use `profile` and the package rocprofsys",
        );
        return tool::become_command(&[&[python.into()], script].concat());
    }

    // Kymo's own package comes first, as AMD's may be installed.
    let packages = tempfile::Builder::new().prefix("kymo-python-").tempdir()?;
    for (name, contents) in bundled::PYTHON {
        files::write(&packages.path().join(name), contents)?;
    }
    let others = env::var_os("PYTHONPATH").filter(|paths| !paths.is_empty());
    let folders = [packages.path().into()]
        .into_iter()
        .chain(others.iter().flat_map(env::split_paths));
    tool::export("PYTHONPATH", env::join_paths(folders)?)?;

    let options = line
        .given
        .iter()
        .filter(|given| given.flag.effect.is_empty())
        .flat_map(GivenFlag::words);
    let start = [&python, "-m", "rocprofsys"]
        .map(Into::into)
        .into_iter()
        .chain(options);
    recording.launch(&Vec::from_iter(
        start.chain(["--".into()]).chain(script.iter().cloned()),
    ))
}
