//! The messages that carry the CPU's stack at a GPU launch, for the recorder (the `kymo` process that
//! stores the data) to unwind.
//!
//! A stack is sent as [`StackPiece`]s or as [`StackWords`], then any [`PythonFrames`], and last a
//! [`LaunchStack`], which completes it. Most launches repeat an earlier stack, and send only a
//! [`SameStack`].

use bytemuck::{Pod, Zeroable};

use super::notices::SOURCE;
use crate::message::{AgentMessage, MessageId};

/// The most that is copied of a launch's stack. cuBLAS alone has frames of tens of kilobytes.
pub const MAX_LAUNCH_BYTES: usize = 256 << 10;
/// The bit that marks the id of a stack which several launches have. Newer ids are higher.
pub const SHARED_STACK: u64 = 1 << 63;

/// Completes the stack that the thread has just sent. The tail is the registers, as in a timer's sample.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct LaunchStack {
    /// The launch's correlation id, the id of a graph's node, or an id with the bit [`SHARED_STACK`].
    pub key: u64,
}

impl AgentMessage for LaunchStack {
    const ID: MessageId = SOURCE.message(18);
}

/// The tail is the next bytes of a stack, from the stack pointer up.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct StackPiece;

impl AgentMessage for StackPiece {
    const ID: MessageId = SOURCE.message(19);
}

/// The tail is the next Python frames of a launch, from the innermost out. Each is the two words of
/// [`Activation::encode`](crate::python::Activation::encode).
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct PythonFrames;

impl AgentMessage for PythonFrames {
    const ID: MessageId = SOURCE.message(28);
}

/// The tail is a [`StackWord`] for each word that links two frames. No others are needed to unwind.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct StackWords;

impl AgentMessage for StackWords {
    const ID: MessageId = SOURCE.message(38);
}

/// One word of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct StackWord {
    /// How many bytes above the stack pointer the word lies.
    pub offset: u64,
    /// A return address or a saved frame pointer.
    pub value: u64,
}

/// Says that a launch has a stack which has been sent before.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct SameStack {
    /// The launch's correlation id, or the id of a graph's node.
    pub key: u64,
    /// The [`LaunchStack::key`] of that stack.
    pub shared_id: u64,
}

impl AgentMessage for SameStack {
    const ID: MessageId = SOURCE.message(39);
}
