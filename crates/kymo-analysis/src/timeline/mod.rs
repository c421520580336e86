//! What all of Kymo's timelines have in common: the viewer's, and the exports for Perfetto, Chrome
//! and others.
//!
//! A timeline draws a run (a stored recording) as *slices*, which are bars with a start and an end,
//! on horizontal *tracks*. These modules choose the track of each event and name it, so that every
//! format shows the same picture.

mod counters;
mod lanes;
mod pc_samples;
mod system_ids;
mod tracks;

pub use counters::{CounterLevels, counter_name, process_of};
pub use lanes::{Lanes, Placement};
pub use pc_samples::{PC_SAMPLE_CATEGORY, PC_SAMPLES, pc_sample_texts};
pub use system_ids::{PidTid, SystemIds};
pub use tracks::{PROJECTION_CATEGORY, STATE_CATEGORY, SliceTrack, StreamRow};
