//! `kymo compat`: stands in for AMD's profiling tools. A link to Kymo under the name of such a tool
//! leads here too.

use std::ffi::OsString;
use std::path::Path;

use kymo_record::Exit;

#[derive(clap::Args)]
pub struct Arguments {
    /// `install DIR`, or a tool such as rocprof-sys-run or rocprofv3, and its arguments
    #[arg(value_name = "NAME", required = true, trailing_var_arg = true)]
    words: Vec<OsString>,
}

impl Arguments {
    /// The arguments of `command_line`, if that has started Kymo under the name of one of the tools.
    pub fn by_own_name(command_line: &[OsString]) -> Option<Self> {
        let own_name = Path::new(command_line.first()?).file_name()?;
        let tool = kymo_compat::NAMES
            .into_iter()
            .find(|tool| own_name == *tool)?;
        let mut words = command_line.to_vec();
        words[0] = tool.into();
        Some(Self { words })
    }
}

pub fn execute(Arguments { words }: Arguments) -> anyhow::Result<Exit> {
    kymo_compat::act_as(&words[0].to_string_lossy(), &words[1..])
}
