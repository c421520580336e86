//! Keeps track of the *parts* of the run that an import writes. A run has a part for each recorder,
//! and an import makes one for each file, or for each host in it.

use kymo_store::{Destination, Gap, Host};

use crate::error::Result;
use crate::part_builder::PartBuilder;

/// The parts of the run so far.
pub struct Parts<'a> {
    /// Where the first part goes.
    pub first: &'a Destination,
    /// Where the later parts have gone.
    pub others: Vec<Destination>,
    pub first_host: Option<Host>,
    /// An id that all parts share, so that the ranks of all the files count as one job.
    pub launch: u64,
    /// How many records have been imported.
    pub records: u64,
}

impl Parts<'_> {
    /// Adds a part, with what `fill` puts into it.
    pub fn add(
        &mut self,
        host: Host,
        fill: impl FnOnce(&mut PartBuilder) -> Result<()>,
    ) -> Result<()> {
        if self.first_host.is_some() {
            self.others.push(self.first.sibling()?);
        }
        let is_elsewhere = *self.first_host.get_or_insert_with(|| host.clone()) != host;
        let mut builder =
            PartBuilder::new(self.others.last().unwrap_or(self.first), host, self.launch)?;
        if is_elsewhere {
            builder.part.add_gap(Gap::new("imported_clocks_unrelated",
"The files are not known to share a host, and do not say how their clocks relate. Compare times within one file only"));
        }
        fill(&mut builder)?;
        self.records += builder.finish()?;
        Ok(())
    }
}
