//! Reads structs from the bytes that the agent (Kymo's library in the profiled process) has sent. The
//! program can overwrite those, so any of them may be cut short or make no sense.

use std::borrow::Cow;

use bytemuck::Pod;
use kymo_abi::message::split_off;

/// The error for a message that cannot be decoded. They are counted, and reported as one gap.
#[derive(Debug, PartialEq)]
pub struct Malformed;

/// Reads a `T` from the start of `bytes`, and returns it with the bytes that follow.
pub fn split<T: Pod>(bytes: &[u8]) -> Result<(T, &[u8]), Malformed> {
    split_off(bytes).ok_or(Malformed)
}

/// Reads a `T` from the start of `bytes`.
pub fn read<T: Pod>(bytes: &[u8]) -> Result<T, Malformed> {
    Ok(split(bytes)?.0)
}

/// Reads a name, which need not be valid UTF-8.
pub fn text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}

/// Reads a `T` that lies `offset` bytes into `bytes`.
pub fn read_at<T: Pod>(bytes: &[u8], offset: usize) -> Result<T, Malformed> {
    read(bytes.get(offset..).ok_or(Malformed)?)
}
