//! `kymo generate`

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use clap::Command;
use clap_complete::Shell;

use crate::output::{print, say, shell_word};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    kind: Kind,
}

#[derive(clap::Subcommand)]
enum Kind {
    /// Print the script that completes Kymo's commands and flags
    Completions {
        /// The shell that is to read it
        shell: Shell,
    },
    /// Write a man page for each command
    Man {
        /// The folder for them, such as ~/.local/share/man/man1
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Print the settings' reference page, in Markdown
    Reference,
}

/// `all` is the whole command line's definition.
pub fn generate(Arguments { kind }: Arguments, mut all: Command) -> anyhow::Result<()> {
    match kind {
        Kind::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut all, "kymo", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
        Kind::Man { folder } => write_pages(all, &folder),
        Kind::Reference => print(&crate::settings::listing::reference_page()),
    }
}

fn write_pages(all: Command, folder: &Path) -> anyhow::Result<()> {
    let name = shell_word(folder);
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(all, folder))
        .map_err(|error| anyhow!("cannot write into {name}: {error}. Name a folder of your own"))?;
    say(format_args!("wrote the man pages into {name}"));
    Ok(())
}
