//! The function table of a Go binary, `.gopclntab`, in the formats of Go 1.16 and later.
//!
//! Go's runtime needs this table for its own stack traces, so stripping leaves it. It has each
//! function's name, and for each instruction the file, the line, the inlined calls and the size of
//! the frame. Every offset in it is checked, and damage gives absent answers.
//!
//! [`locating`] finds the [`table`], which leads to the record of a [`function`]. That record points
//! to [`pc_values`], for whatever changes from one instruction to the next.

pub mod function;
pub mod locating;
mod pc_values;
pub mod table;
