//! Tells the user what readers have had to skip: damaged bytes, and data of unknown kinds.

use super::Run;
use crate::format::file_names;

impl Run {
    /// Whether damage has been found in what has been read so far.
    pub fn is_damaged(&self) -> bool {
        self.parts.iter().any(|part| !part.damage.is_empty())
    }

    /// Whether what has been read so far holds kinds of data that only a later Kymo knows.
    pub fn has_unknown_data(&self) -> bool {
        self.parts.iter().any(|part| part.damage.has_unknown_data())
    }

    /// A gap for each file in which damage has been found, and one for data of unknown kinds. Call
    /// it after reading the events.
    pub fn damage_gaps(&self) -> Vec<crate::Gap> {
        let mut gaps = Vec::new();
        if self.has_unknown_data() {
            gaps.push(crate::Gap::new(
"unknown_data",
"The run holds kinds of data that this Kymo does not know. They are skipped, or shown \
                 under the category \"unknown\". Read it with the Kymo that recorded it, or a later one",
));
        }
        for part in &self.parts {
            for (file, stretches) in part.damage.files().iter() {
                let bytes: u64 = stretches.iter().map(|(start, end)| end - start).sum();
                let first = stretches.keys().next().copied().unwrap_or_default();
                let effect = if *file == file_names::catalog(&part.folder) {
                    "What was defined there is missing, or stands as [damaged …]"
                } else {
                    "The events there are missing"
                };
                gaps.push(crate::Gap::new("damaged_file", format!(
                    "{} is damaged: {bytes} bytes in {} place(s) are skipped, the first at byte \
                     {first}. {effect}, and the rest is read. Copy the run again, if it is whole elsewhere",
                    file.display(),
                    stretches.len())));
            }
        }
        gaps
    }
}
