//! `kymo view`

use kymo_report::{findings, text};
use kymo_store::Purpose;
use kymo_view::{Index, Server};

use crate::output::{print, say, shell_word};
use crate::reading::{self, Source};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
    /// The port on loopback [default: any that is free]
    #[arg(long, default_value = "0", hide_default_value = true)]
    port: u16,
}

pub fn view(Arguments { source, port }: Arguments) -> anyhow::Result<()> {
    let server = Server::bind(port).map_err(|error| {
        anyhow::anyhow!("cannot listen on port {port}: {error}. Choose another with --port")
    })?;
    let (run, window) = source.open(Purpose::Timeline)?;
    let index = Index::of(&run, window, &mut reading::progress(&run, "Indexing"))?;
    reading::warn_of_damage(&run);
    let ((port, address), heading) = (server.address()?, text::heading(&run));
    say(format_args!(
        "from another machine, first run: ssh -L {port}:127.0.0.1:{port} {}",
        shell_word(kymo_record::host_name().as_ref())
    ));
    say("open this address, and end the viewer with Ctrl-C");
    print(&format!("{address}\n"))?;
    Ok(server.serve(run, index, heading, findings::as_json)?)
}
