//! Unwind tables, which say how to get from a stack frame to its caller's.
//!
//! A sampler needs the [`rule`] at a few addresses, and finds each by a [`lookup`]. Planning
//! patches needs all of [`eh_frame`], with the [`landing_pads`] at which exceptions resume.

pub mod eh_frame;
mod landing_pads;
pub mod lookup;
pub mod rule;
