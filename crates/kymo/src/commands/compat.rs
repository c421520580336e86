//! `kymo compat`, and the binary under the names of AMD's tools.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use crate::output::say;

#[derive(clap::Args)]
pub struct Arguments {
    /// `install DIR`, or a tool such as rocprof-sys-run or rocprofv3, and its arguments
    #[arg(value_name = "NAME", required = true, trailing_var_arg = true)]
    words: Vec<OsString>,
}

impl Arguments {
    /// If the binary was started under the name of one of those tools.
    pub fn by_own_name() -> Option<Self> {
        let mut words = Vec::from_iter(std::env::args_os());
        let name = Path::new(words.first()?).file_name()?;
        words[0] = kymo_compat::NAMES.into_iter().find(|it| name == *it)?.into();
        Some(Self { words })
    }
}

pub fn compat(Arguments { words }: Arguments) -> ExitCode {
    say(format_args!("error: {:?} has no translation. Use `kymo run`", words[0]));
    ExitCode::from(2)
}
