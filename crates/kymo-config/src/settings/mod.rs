//! Settings.

pub(crate) mod locations;
