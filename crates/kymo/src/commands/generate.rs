//! `kymo generate`: writes shell completions, man pages or the settings' reference page. All come
//! from clap's definition of the command line.

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use clap::Command;
use clap_complete::Shell;
use kymo_config::settings::reference_page;
use kymo_report::terminal::{print, say, shell_word};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    document: Document,
}

#[derive(clap::Subcommand)]
enum Document {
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

/// `definition` describes the whole command line.
pub fn execute(arguments: Arguments, mut definition: Command) -> anyhow::Result<()> {
    match arguments.document {
        Document::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut definition, "kymo", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
        Document::Man { folder } => write_man_pages(definition, &folder),
        Document::Reference => print(&reference_page()),
    }
}

fn write_man_pages(definition: Command, folder: &Path) -> anyhow::Result<()> {
    let name = shell_word(folder);
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(definition, folder))
        .map_err(|error| anyhow!("cannot write into {name}: {error}. Name a folder of your own"))?;
    say(format_args!("wrote the man pages into {name}"));
    Ok(())
}
