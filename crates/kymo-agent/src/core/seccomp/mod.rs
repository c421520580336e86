//! Keeps the agent from making a system call for which a seccomp filter would kill the program.
//!
//! The kernel does not show a process its filters. So the agent copies those that the program sets
//! through libc, and runs them on each of its own calls first. A copy does not survive `exec`, so
//! the next program gets the agent only if they allow all that it does. [`unknown`] deals with
//! filters that the agent has not seen.

pub mod filters;
pub mod gate;
pub mod unknown;
pub mod watch;
