//! The names and numbers that AMD's tools use in their files. Kymo both writes those files
//! (`kymo-export`) and reads them (`kymo-import`), and the two directions must agree.

pub mod device_metrics;
pub mod domain;
pub mod pc_samples;
