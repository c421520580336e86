//! What the dynamic loader has loaded: modules, their symbols and their imports.

pub mod elf;
pub mod libraries;
pub mod modules;
pub mod next;
pub mod own_libc;
