//! Captures: files of one process's GPU messages, which tests replay where there is no GPU.
//!
//! The recorder writes one if `KYMO_GPU_CAPTURE` is set. Each message is stored as its number among
//! the GPU messages and its length (`u32` each), and then its payload.

use kymo_abi::gpu::SOURCE;
use kymo_abi::message::{MessageId, split_off};

/// The bytes of one GPU message in a capture.
pub fn encode(id: MessageId, payload: &[u8]) -> Vec<u8> {
    let number = u32::from(id.number()).to_le_bytes();
    let length = (payload.len() as u32).to_le_bytes();
    [&number, &length, payload].concat()
}

/// The id and the payload of each message in a capture, up to the first that is damaged.
pub fn decode(mut capture: &[u8]) -> impl Iterator<Item = (MessageId, &[u8])> {
    std::iter::from_fn(move || {
        let ([number, length], rest) = split_off::<[u32; 2]>(capture)?;
        let id = SOURCE.message(number.try_into().ok()?);
        let (payload, rest) = rest.split_at_checked(length as usize)?;
        capture = rest;
        Some((id, payload))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capture_is_read_up_to_a_message_that_is_cut_short() {
        let id = SOURCE.message(26);
        let whole = encode(id, b"abc");
        assert_eq!(whole, b"\x1a\0\0\0\x03\0\0\0abc");
        let capture = [&whole, &whole[..10]].concat();
        assert_eq!(Vec::from_iter(decode(&capture)), [(id, &b"abc"[..])]);
    }
}
