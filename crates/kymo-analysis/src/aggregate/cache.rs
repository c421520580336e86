//! A part's own summary, which spares a report its events. It is only a cache: one that is missing,
//! damaged or of another version is made again.

use std::path::Path;

use kymo_store::*;
use serde::{Deserialize, Serialize};

use crate::Summary;

const FILE: &str = "summary";
/// Change it with any type that a summary holds, or with how it is counted.
const LAYOUT: u32 = 8;

/// The run's ids and times for those of a part's own summary.
pub struct Renaming<'a> {
    pub part: &'a Ids,
    pub names: &'a [NameId],
    clock: Option<&'a Alignment>,
}

impl Renaming<'_> {
    pub fn name(&self, id: NameId) -> NameId {
        self.names[id.index()]
    }

    pub fn process(&self, id: ProcessId) -> ProcessId {
        self.part.processes[id.index()]
    }

    pub fn thread(&self, id: ThreadId) -> ThreadId {
        self.part.threads[id.index()]
    }

    pub fn time(&self, own: u64) -> u64 {
        self.clock.map_or(own, |it| it.run_time(Nanos(own)).0)
    }
}

/// Its ids are the part's own.
#[derive(Serialize, Deserialize)]
struct Digest {
    event_bytes: u64,
    /// Those that a reader adds to the part's, for code without symbols.
    later_names: Vec<String>,
    summary: Summary,
}

impl Digest {
    fn make(folder: &Path, progress: &mut dyn FnMut(u64)) -> Result<Self> {
        let run = Run::open_part(folder)?;
        let summary = Summary::of(&run, Window::ALL, progress)?;
        // The caller must meet the damage itself, to tell of it.
        if run.is_damaged() {
            return Err(Error::Changed(folder.into()));
        }
        let own = run.parts.first().map_or(0, |part| part.ids.names.len());
        let later_names = run
            .names
            .iter()
            .skip(own)
            .map(|it| it.text.clone())
            .collect();
        Ok(Self {
            event_bytes: run.event_bytes(),
            later_names,
            summary,
        })
    }

    fn seal(body: &[u8]) -> Vec<u8> {
        [LAYOUT, crc32fast::hash(body)]
            .map(u32::to_le_bytes)
            .concat()
    }

    fn load(part: &Part) -> Option<Self> {
        let bytes = std::fs::read(part.folder.join(FILE)).ok()?;
        let (_, body) = bytes
            .split_at_checked(8)
            .filter(|(seal, body)| *seal == Self::seal(body))?;
        postcard::from_bytes(body)
            .ok()
            .filter(|it: &Self| it.fits(part))
    }

    /// It does not if the part has grown or been cut since.
    fn fits(&self, part: &Part) -> bool {
        self.event_bytes == part.event_bytes()
            && self.summary.totals.len() == part.ids.names.len() + self.later_names.len()
            && self.summary.profile.threads.len() == part.ids.threads.len()
    }
}

/// Writes that of a part that is closed.
pub fn cache_summary(part: &Path) -> Result<()> {
    let (path, digest) = (part.join(FILE), Digest::make(part, &mut |_| ())?);
    let body = postcard::to_stdvec(&digest).expect("every length is known");
    std::fs::write(&path, [Digest::seal(&body), body].concat())
        .map_err(|cause| Error::Unwritable { path, cause })
}

impl Summary {
    /// That of a whole run, from its parts' own. It may be an outline, and none of its parts is narrowed.
    pub fn of_parts(run: &mut Run, progress: &mut dyn FnMut(u64)) -> Result<Self> {
        if let Some(part) = run.parts.iter().find(|part| part.has_damaged_catalog()) {
            return Err(Error::Changed(part.folder.clone()));
        }
        let parts = std::mem::take(&mut run.parts);
        let mut all = Self::of(run, Window::ALL, progress)?;
        for part in &parts {
            let digest = match Digest::load(part) {
                Some(digest) => digest,
                None => Some(Digest::make(&part.folder, progress)?)
                    .filter(|it| it.fits(part))
                    .ok_or_else(|| Error::Changed(part.folder.clone()))?,
            };
            let later = digest
                .later_names
                .into_iter()
                .map(|text| run.intern(Name::new(Category::Symbol, text)));
            let names = Vec::from_iter(part.ids.names.iter().copied().chain(later));
            all.totals.resize(run.names.len(), Default::default());
            let clock = part.ids.host.and_then(|it| run.alignments.get(it));
            all.absorb(
                digest.summary,
                &Renaming {
                    part: &part.ids,
                    names: &names,
                    clock,
                },
            );
        }
        run.parts = parts;
        Ok(all)
    }
}
