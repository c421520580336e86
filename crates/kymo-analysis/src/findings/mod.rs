//! What is worth fixing in a program.

pub mod ranking;
