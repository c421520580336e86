//! Helpers for unit tests: a recording in a temporary folder, and made-up ring records.
//!
//! A *part* is all that one recorder stores of a recording, in a folder of its own.

use kymo_abi::record::{RecordKind, RingRecord};
use kymo_store::{
    Anchor, Destination, Host, NameId, Nanos, PartWriter, RegionStream, Run, ThreadId,
};
use tempfile::TempDir;

/// The temporary folder of a stored recording.
pub struct TestRun(TempDir);

impl TestRun {
    /// Creates an empty run, and returns it with the writer of its one part.
    pub fn create() -> (Self, PartWriter) {
        let folder = tempfile::tempdir().unwrap();
        let destination = Destination::at(folder.path(), false).unwrap();
        let part = PartWriter::create(&destination, Host::default(), Anchor::default(), u64::MAX);
        (Self(folder), part.unwrap())
    }

    /// Reads the run back. Its part must have been closed.
    pub fn open(&self) -> Run {
        Run::open(&[self.0.path()]).unwrap()
    }

    /// Lists the gaps of the run, each as its code and its count. Its part must have been closed.
    pub fn gaps(&self) -> Vec<String> {
        let run = self.open();
        run.gaps
            .iter()
            .map(|gap| format!("{} {}", gap.code, gap.count))
            .collect()
    }

    /// Closes `part`, and lists the gaps as [`Self::gaps`] does.
    pub fn gaps_after(&self, part: PartWriter) -> Vec<String> {
        part.close(Anchor::default()).unwrap();
        self.gaps()
    }
}

/// The name that stands for a letter.
pub fn name(letter: char) -> NameId {
    NameId(letter.into())
}

/// A stream of regions that remembers those which end, for [`describe_regions`].
pub fn region_stream() -> RegionStream {
    let mut regions = RegionStream::new(ThreadId(0), Nanos(0));
    regions.ended_regions = Some(Vec::new());
    regions
}

/// Describes regions that are named by letters: the ended ones with their durations, in the order of
/// their ends, and after a bar the open ones from the outermost in. A `+` marks a later slice.
pub fn describe_regions(regions: &RegionStream) -> String {
    let label = |name: NameId, is_call: bool| {
        let letter = char::from_u32(name.0).unwrap();
        if is_call {
            letter.to_string()
        } else {
            format!("+{letter}")
        }
    };
    let mut words = Vec::new();
    for region in regions.ended_regions.iter().flatten() {
        words.push(format!(
            "{}:{}",
            label(region.name, region.is_call),
            region.duration.0
        ));
    }
    words.push("|".into());
    words.extend(
        regions
            .open_durations(Nanos(0))
            .map(|region| label(region.name, region.is_call)),
    );
    words.join(" ")
}

/// An entry record without a time. `value` is a stack pointer, or what stands in for one.
pub fn entry(id: u32, value: u64) -> RingRecord {
    RingRecord::new(RecordKind::Enter.site(id), value, 0)
}

/// An exit record without a time.
pub fn exit(id: u32, value: u64) -> RingRecord {
    RingRecord::new(RecordKind::Exit.site(id), value, 0)
}
