//! Reads GPUs from outside the program: metrics, counter catalogs and disassembly.

#![allow(missing_docs)]

pub mod counting;
pub mod disassembly;
pub mod doctor;
pub mod metrics;
