//! The commands of rocprofiler-systems.

pub mod attach;
pub mod avail;
pub mod causal;
mod components;
pub mod config;
mod difference;
mod folder;
mod function_lists;
pub mod instrument;
mod kinds;
mod launcher;
mod metadata;
mod outputs;
mod periods;
mod presets;
pub mod python;
mod recording;
pub mod run;
mod sampling;
pub mod settings;
mod shown;
mod windows;
mod xml;
