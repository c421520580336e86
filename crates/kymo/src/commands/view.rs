//! `kymo view`: serves runs as a timeline to a browser, until it is interrupted.

use anyhow::anyhow;
use kymo_linux::host::host_name;
use kymo_report::reading::{progress, warn_of_damage};
use kymo_report::terminal::{print, say, shell_word};
use kymo_report::{json, text};
use kymo_store::Purpose;
use kymo_view::{Index, Server};

use crate::run_input::RunInput;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: RunInput,
    /// The port on loopback [default: any that is free]
    #[arg(long, default_value = "0", hide_default_value = true)]
    port: u16,
}

pub fn execute(Arguments { input, port }: Arguments) -> anyhow::Result<()> {
    // The port comes first, so that a taken one does not cost a pass through the run.
    let server = Server::bind(port).map_err(|error| {
        anyhow!("cannot listen on port {port}: {error}. Choose another with --port")
    })?;
    let (run, range) = input.open(Purpose::Timeline)?;
    let index = Index::of(&run, range, &mut progress(&run, "Indexing"))?;
    warn_of_damage(&run);
    let (port, address) = server.address()?;
    let heading = serde_json::to_value(text::heading(&run))?;
    say(format_args!(
        "from another machine, first run: ssh -L {port}:127.0.0.1:{port} {}",
        shell_word(host_name().as_ref())
    ));
    say("open this address, and end the viewer with Ctrl-C");
    print(&format!("{address}\n"))?;
    Ok(server.serve(run, index, heading, json::findings_only)?)
}
