//! Looks at what the dynamic loader has loaded into this process.
//!
//! A *module* is the executable or one shared library. [`modules`] lists them, and [`elf`] reads
//! the symbols that each defines and imports. [`libraries`] opens further ones. [`next`] finds the
//! libc function that one of the agent's exports hides, and [`own_libc`] makes the agent's own
//! calls reach glibc where a sanitizer has replaced it.

pub mod elf;
pub mod libraries;
pub mod modules;
pub mod next;
pub mod own_libc;
