//! The *parts* of the run that an import writes: one for each process's file, as a recorder makes one.

use kymo_store::{Destination, Host};

use crate::capture::Capture;
use crate::error::Result;

/// The parts of the run so far.
pub struct Parts<'a> {
    pub first: &'a Destination,
    pub others: Vec<Destination>,
    pub first_host: Option<Host>,
    /// The ranks of all the files belong together.
    pub launch: u64,
    pub records: u64,
}

impl Parts<'_> {
    /// Adds a part, with what `fill` puts into it.
    pub fn add(&mut self, host: Host, fill: impl FnOnce(&mut Capture) -> Result<()>) -> Result<()> {
        if self.first_host.is_some() {
            self.others.push(self.first.sibling()?);
        }
        let is_elsewhere = *self.first_host.get_or_insert_with(|| host.clone()) != host;
        let mut capture =
            Capture::new(self.others.last().unwrap_or(self.first), host, self.launch)?;
        if is_elsewhere {
            let gap = "The files are not known to share a host, and do not say how their clocks relate. Compare times within one file only";
            capture.part.gap(gap.into());
        }
        fill(&mut capture)?;
        self.records += capture.finish()?;
        Ok(())
    }
}
