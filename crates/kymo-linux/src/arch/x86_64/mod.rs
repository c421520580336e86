//! The x86-64 side of the interface that the parent module lists.

pub mod attach_code;
pub mod context;
pub mod registers;
pub mod remote_call;
