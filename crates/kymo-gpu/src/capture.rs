//! The agent's GPU messages as a file, to replay where there is no GPU.
//!
//! Each message is its number among the GPU messages, and its length (`u32` each), then its payload.

use kymo_abi::record::Message;

/// One message, as it stands in a capture.
pub fn encode(message: Message, payload: &[u8]) -> Vec<u8> {
    [
        &u32::from(message.id().number()).to_le_bytes(),
        &(payload.len() as u32).to_le_bytes(),
        payload,
    ]
    .concat()
}

/// The messages of a capture, as far as they are whole.
pub fn decode(mut bytes: &[u8]) -> impl Iterator<Item = (Message, &[u8])> {
    std::iter::from_fn(move || {
        let mut word = || Some(u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?));
        let (message, length) = (
            Message::from_wire(
                kymo_abi::gpu::SOURCE
                    .message(word()?.try_into().ok()?)
                    .to_wire(),
            )?,
            word()?,
        );
        Some((message, bytes.split_off(..length as usize)?))
    })
}
