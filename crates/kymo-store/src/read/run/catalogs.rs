//! Reads the *catalog* of each part of a run, and carries on after damage to it. A *part* is the folder
//! that one recorder has written, and its catalog is the file that defines all that its events refer to.

use std::path::Path;

use super::Run;
use super::definitions::index_or_push;
use crate::format::catalog::Entry;
use crate::format::chunk::Scanner;
use crate::format::file_names;
use crate::format::malformed::Malformed;
use crate::read::part::Part;
use crate::write::directory;
use crate::{Host, Launch, Result};

impl Run {
    /// Adds the part in `folder` to the run.
    pub(super) fn add_part(&mut self, folder: &Path) -> Result<()> {
        let mut part = Part {
            folder: folder.into(),
            ..Part::default()
        };
        let first_location = self.stacks.locations.len() as u32;
        let first_path = self.stacks.paths.len() as u32;
        part.ids.locations = first_location..first_location;
        part.ids.paths = first_path..first_path;
        self.read_catalog(&mut part)?;
        if part.has_damaged_catalog() {
            self.place_lost_paths(&part);
        }
        part.find_segments(folder)?;
        // Only now are all aliases known.
        for unpatched in &mut part.unpatched {
            unpatched.name = part.ids.names[unpatched.name.index()];
        }
        self.totals.lost_events += part.totals.lost_events;
        self.totals.lost_samples += part.totals.lost_samples;
        self.totals.wait_ns += part.totals.wait_ns;
        self.totals.recorder_cpu_ns += part.totals.recorder_cpu_ns;
        self.parts.push(part);
        Ok(())
    }

    fn read_catalog(&mut self, part: &mut Part) -> Result<()> {
        let mut catalog = Scanner::open(&file_names::catalog(&part.folder), part.damage.clone())?;
        let mut payload = Vec::new();
        // How many of the damaged bytes have been made up for with stand-ins.
        let mut filled_bytes = 0;
        while let Some(chunk) = catalog.next()? {
            if !catalog.payload(&chunk, &mut payload)? {
                continue;
            }
            let mut bytes = &payload[..];
            if catalog.skipped_bytes > filled_bytes {
                // Version 1 has no counts, so none of its ids can be trusted after damage.
                let Some(Entry::Counts(counts)) = Entry::decode(&mut bytes) else {
                    break;
                };
                self.replace_lost_start(part, bytes);
                self.fill_in(counts, catalog.skipped_bytes - filled_bytes, part);
                filled_bytes = catalog.skipped_bytes;
            }
            self.read_entries(bytes, part, filled_bytes > 0)
                .map_err(|cause| catalog.corrupt(chunk.offset, cause))?;
        }
        Ok(())
    }

    /// Gives a part the host and the launch that its damaged chunks may have held. `next_entries` are
    /// those after the damage.
    fn replace_lost_start(&mut self, part: &mut Part, mut next_entries: &[u8]) {
        let starts_here = matches!(Entry::decode(&mut next_entries), Some(Entry::Start { .. }));
        if part.ids.host.is_none() && !starts_here {
            part.ids.host = Some(index_or_push(&mut self.hosts, Host::default()));
        }
        if part.launch.is_none() {
            let id = directory::launch_of(&part.folder);
            part.launch = id.map(|id| Launch { id, chosen: None });
        }
    }

    /// Takes in the entries of one chunk. After damage, those that refer to what is lost are skipped.
    fn read_entries(
        &mut self,
        mut bytes: &[u8],
        part: &mut Part,
        is_after_damage: bool,
    ) -> std::result::Result<(), Malformed> {
        while !bytes.is_empty() {
            if self.is_outline && Entry::skip_stack(&mut bytes) {
                part.closed = None;
                continue;
            }
            let entry = Entry::decode(&mut bytes).ok_or(Malformed::Definition)?;
            if !is_after_damage {
                self.define(entry, part)?;
            } else if !matches!(entry, Entry::Causal(_)) {
                // The entries of causal experiments refer to each other by their order, which is lost.
                let _ = self.define(entry, part);
            }
        }
        Ok(())
    }
}
