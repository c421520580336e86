//! Symbolization: from addresses to function names, source files and lines.
//!
//! The [`index`] of a binary combines its [`symbols`] with its DWARF [`debug_info`], which may be
//! kept in separate [`debug_files`]. Functions that share a name are told apart by their
//! [`declarations`], or without DWARF as [`namesakes`]. [`result_types`] serves labels.

pub mod debug_files;
mod debug_info;
mod declarations;
pub mod index;
mod namesakes;
mod result_types;
mod symbols;
