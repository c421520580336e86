//! The processes of a recording.

pub(crate) mod command_line;
pub(crate) mod idle_image;
pub(crate) mod image;
pub(crate) mod launch;
pub(crate) mod left_out;
pub(crate) mod table;
pub(crate) mod target;
pub(crate) mod threads;
pub(crate) mod tracked;
