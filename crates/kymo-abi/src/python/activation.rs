//! One frame of a running Python function, and the two words in which it is sent to the recorder.

/// A Python frame at one instant: which code it runs, and how far it has got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Activation {
    /// The frame's own address, which is not sent.
    pub frame: u64,
    /// The address of the frame's code object.
    pub code: u64,
    /// How many bytes into the bytecode the frame is.
    pub offset: u32,
    /// Without the GIL, threads run their own copies of the bytecode. If this index of a copy is not
    /// zero, `offset` still has to lose the distance to that copy, modulo 2^32.
    pub copy: u16,
    /// Whether the frame is the outermost that one call of the C function
    /// [`EVALUATOR`](super::EVALUATOR) runs. That tells where it belongs among the native frames.
    pub is_entry: bool,
}

impl Activation {
    /// Packs the frame. The second word has `is_entry` in bit 0, `offset` from bit 1, and `copy` from 48.
    pub fn encode(self) -> [u64; 2] {
        [
            self.code,
            u64::from(self.copy) << 48 | u64::from(self.offset) << 1 | u64::from(self.is_entry),
        ]
    }

    /// Unpacks what [`Self::encode`] has packed.
    pub fn decode([code, rest]: [u64; 2]) -> Self {
        Self {
            frame: 0,
            code,
            offset: (rest >> 1) as u32,
            copy: (rest >> 48) as u16,
            is_entry: rest & 1 != 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_field_spills_into_another() {
        for (offset, copy, is_entry) in [(u32::MAX, 0, false), (0, u16::MAX, false), (0, 0, true)] {
            let frame = Activation {
                frame: 0,
                code: 8,
                offset,
                copy,
                is_entry,
            };
            assert_eq!(Activation::decode(frame.encode()), frame);
        }
    }
}
