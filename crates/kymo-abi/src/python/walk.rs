//! The walk along a thread's frames.

use super::{Activation, Layout, MAX_FRAMES};

/// From 3.12 on, each call of the evaluator puts a frame with this owner, or a higher one, before its own.
const SHIM: u8 = 3;

/// Reads a field that need not be aligned, with `word`, which reads aligned memory.
#[inline(always)]
fn field(object: u64, offset: u64, word: &mut impl FnMut(u64) -> Option<u64>) -> Option<u64> {
    Some(word(object.wrapping_add(offset & !7))? >> (offset % 8 * 8))
}

impl Layout {
    /// The frame that the thread of this `PyThreadState` is running, or zero.
    pub fn innermost(&self, state: u64, word: &mut impl FnMut(u64) -> Option<u64>) -> Option<u64> {
        let found = word(state.wrapping_add(self.state_frame()))?;
        match self.minor() {
            11 => word(found.wrapping_add(8)),
            12 => word(found),
            // From 3.15 on, a thread that runs nothing has one frame all the same.
            15.. if found != 0 => {
                let is_base =
                    self.is_shim(found, word)? && field(found, self.frame_previous(), word)? == 0;
                Some(if is_base { 0 } else { found })
            }
            _ => Some(found),
        }
    }

    fn is_shim(&self, frame: u64, word: &mut impl FnMut(u64) -> Option<u64>) -> Option<bool> {
        Some(self.minor() >= 12 && field(frame, self.frame_owner(), word)? as u8 >= SHIM)
    }

    /// Shows `visit` the thread's frames from the innermost out. `word` reads aligned memory, and
    /// `None` means that it failed, or that the chain did not end.
    pub fn walk(
        &self,
        state: u64,
        word: &mut impl FnMut(u64) -> Option<u64>,
        visit: impl FnMut(Activation),
    ) -> Option<()> {
        self.walk_at_most(MAX_FRAMES, state, word, visit)?
            .then_some(())
    }

    /// Walks along at most `limit` frames, and says whether they were all. `None` if a read failed.
    pub fn walk_at_most(
        &self,
        limit: usize,
        state: u64,
        word: &mut impl FnMut(u64) -> Option<u64>,
        mut visit: impl FnMut(Activation),
    ) -> Option<bool> {
        let (mut frame, mut held) = (self.innermost(state, word)?, None::<Activation>);
        for _ in 0..limit {
            if frame == 0 {
                if let Some(outermost) = held {
                    visit(Activation {
                        is_entry: true,
                        ..outermost
                    });
                }
                return Some(true);
            }
            let is_shim = self.is_shim(frame, word)?;
            if let Some(inner) = held {
                visit(Activation {
                    is_entry: inner.is_entry || is_shim,
                    ..inner
                });
            }
            held = if is_shim {
                None
            } else {
                Some(self.activation(frame, word)?)
            };
            frame = field(frame, self.frame_previous(), word)?;
        }
        Some(false)
    }

    fn activation(
        &self,
        frame: u64,
        word: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Option<Activation> {
        let mut field = |offset| field(frame, offset, word);
        let is_entry = self.minor() < 11
            || self.minor() == 11 && field(self.frame_owner().wrapping_sub(1))? as u8 != 0;
        // From 3.14 on, the low bits of a reference are tags.
        let (code, position) = (
            field(self.frame_code())? & !7,
            field(self.frame_position())?,
        );
        let copy = if self.frame_copy() == 0 {
            0
        } else {
            field(self.frame_copy())? as u16
        };
        let bytecode = code.wrapping_add(self.code_bytecode());
        let offset = match self.minor() {
            9 => (position as i32).max(0) as u32,
            10 => (position as i32).max(0) as u32 * 2,
            _ if copy != 0 => position.wrapping_sub(bytecode) as u32,
            _ => position.saturating_sub(bytecode) as u32,
        };
        Some(Activation {
            frame,
            code,
            offset,
            copy,
            is_entry,
        })
    }
}
