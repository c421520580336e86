//! Writes runs in other tools' formats. Each writer streams, so its memory stays flat.

mod perfetto;
mod rocpd;

use std::io;
use std::path::Path;

use kymo_store::{Error, Run, Visitor, Window};

/// A format that runs can be exported to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// Perfetto's protobuf trace.
    Perfetto,
    /// AMD's SQLite database.
    Rocpd,
}

/// Writes `window` of `run` to the empty file at `path`. `progress` hears of each chunk's size.
pub fn export(
    run: &Run,
    window: Window,
    format: Format,
    path: &Path,
    progress: &mut dyn FnMut(u64),
) -> kymo_store::Result<()> {
    fn write(
        run: &Run,
        window: Window,
        writer: io::Result<impl Writer>,
        progress: &mut dyn FnMut(u64),
    ) -> kymo_store::Result<()> {
        let mut writer = writer.map_err(Error::Output)?;
        run.replay(window, &mut writer, progress)?;
        writer.finish().map_err(Error::Output)
    }
    match format {
        Format::Perfetto => write(run, window, perfetto::Trace::create(run, path), progress),
        Format::Rocpd => write(run, window, rocpd::Database::create(run, path), progress),
    }
}

trait Writer: Visitor {
    fn finish(self) -> io::Result<()>;
}
