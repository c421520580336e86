//! Puts together the CPU stack from which a thread has launched GPU work. It comes in several messages,
//! which [`kymo_abi::gpu::launch_stack`] describes.

use kymo_abi::gpu::launch_stack::{MAX_LAUNCH_BYTES, StackWord};
use kymo_abi::message::items;
use kymo_abi::python::{Activation, MAX_FRAMES};

use crate::process::messages::BadMessage;

/// As much of one stack as has come. Its size is bounded, as the program can overwrite its messages.
#[derive(Default)]
pub struct ArrivingStack {
    /// The stack's memory from the stack pointer up. What has not been sent is zero.
    pub bytes: Vec<u8>,
    /// The thread's Python frames, the innermost first.
    pub python_frames: Vec<Activation>,
}

impl ArrivingStack {
    /// Appends the next piece of the stack's memory.
    pub fn add_bytes(&mut self, piece: &[u8]) {
        if self.bytes.len() < MAX_LAUNCH_BYTES {
            self.bytes.extend_from_slice(piece);
        }
    }

    /// Puts each [`StackWord`] of `payload` in its place.
    pub fn add_words(&mut self, payload: &[u8]) -> Result<(), BadMessage> {
        for StackWord { offset, value } in items(payload) {
            let start = offset as usize;
            if start >= MAX_LAUNCH_BYTES {
                return Err(BadMessage::Malformed);
            }
            let end = start + size_of_val(&value);
            self.bytes.resize(self.bytes.len().max(end), 0);
            self.bytes[start..end].copy_from_slice(&value.to_le_bytes());
        }
        Ok(())
    }

    /// Appends the next Python frames.
    pub fn add_python_frames(&mut self, payload: &[u8]) {
        if self.python_frames.len() < MAX_FRAMES {
            self.python_frames
                .extend(items(payload).map(Activation::decode));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn word(offset: u64, value: u64) -> Vec<u8> {
        [offset.to_le_bytes(), value.to_le_bytes()].concat()
    }

    #[test]
    fn words_land_at_their_offsets_with_zeros_between() {
        let mut stack = ArrivingStack::default();
        stack
            .add_words(&[word(16, 7), word(0, 5)].concat())
            .unwrap();
        assert_eq!(Vec::from_iter(items::<u64>(&stack.bytes)), [5, 0, 7]);
    }

    #[test]
    fn a_word_far_up_the_stack_is_refused_without_taking_memory() {
        let mut stack = ArrivingStack::default();
        assert_eq!(
            stack.add_words(&word(u64::MAX, 1)),
            Err(BadMessage::Malformed)
        );
        assert!(stack.bytes.is_empty());
    }

    #[test]
    fn endless_pieces_stop_at_the_limit() {
        let mut stack = ArrivingStack::default();
        for _ in 0..2 * MAX_LAUNCH_BYTES / 1024 {
            stack.add_bytes(&[1; 1024]);
        }
        assert_eq!(stack.bytes.len(), MAX_LAUNCH_BYTES);
    }
}
