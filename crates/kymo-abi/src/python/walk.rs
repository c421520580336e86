//! Follows the chain of a Python thread's frames, in CPython 3.9 and later.
//!
//! The caller supplies `read`, which reads one aligned word of the interpreter's memory and may fail.
//! So the same walk serves inside the process, in a signal handler, and from another process.

use super::activation::Activation;
use super::layout::Layout;

/// A chain of more frames than this is taken for a loop.
pub const MAX_FRAMES: usize = 16_384;
/// A sample or a wait gets only this many of the innermost frames, as reading them takes time.
pub const MAX_SAMPLED_FRAMES: usize = 2048;

/// From 3.12 on, each call of the evaluator puts a *shim* before its first real frame: a frame that
/// runs no function, and has this owner or a higher one.
const SHIM_OWNER: u8 = 3;
/// From 3.14 on, these bits of a reference are tags.
const TAG_BITS: u64 = 7;

/// Reads a field that need not be aligned. The caller cuts the result to the field's size.
#[inline(always)]
fn field(object: u64, offset: u64, read: &mut impl FnMut(u64) -> Option<u64>) -> Option<u64> {
    Some(read(object.wrapping_add(offset & !7))? >> (offset % 8 * 8))
}

impl Layout {
    /// The frame that the thread of this `PyThreadState` is running, or zero.
    pub fn innermost(&self, state: u64, read: &mut impl FnMut(u64) -> Option<u64>) -> Option<u64> {
        let found = read(state.wrapping_add(self.state_frame()))?;
        match self.minor() {
            // These two have a `_PyCFrame` in between.
            11 => read(found.wrapping_add(8)),
            12 => read(found),
            // From 3.15 on, a thread that runs nothing has one frame all the same.
            15.. if found != 0 => {
                let is_base =
                    self.is_shim(found, read)? && field(found, self.frame_previous(), read)? == 0;
                Some(if is_base { 0 } else { found })
            }
            _ => Some(found),
        }
    }

    fn is_shim(&self, frame: u64, read: &mut impl FnMut(u64) -> Option<u64>) -> Option<bool> {
        Some(self.minor() >= 12 && field(frame, self.frame_owner(), read)? as u8 >= SHIM_OWNER)
    }

    /// Shows `visit` the thread's frames from the innermost out. Returns whether they were all: a
    /// read may fail, or the chain may not end.
    pub fn walk(
        &self,
        state: u64,
        read: &mut impl FnMut(u64) -> Option<u64>,
        visit: impl FnMut(Activation),
    ) -> bool {
        self.walk_at_most(MAX_FRAMES, state, read, visit) == Some(true)
    }

    /// Walks along at most `limit` frames, and says whether they were all. `None` if a read has failed.
    pub fn walk_at_most(
        &self,
        limit: usize,
        state: u64,
        read: &mut impl FnMut(u64) -> Option<u64>,
        mut visit: impl FnMut(Activation),
    ) -> Option<bool> {
        let mut frame = self.innermost(state, read)?;
        // A frame is shown one step late, as the next one out tells whether it is an entry.
        let mut inner: Option<Activation> = None;
        for _ in 0..limit {
            if frame == 0 {
                if let Some(outermost) = inner {
                    visit(Activation {
                        is_entry: true,
                        ..outermost
                    });
                }
                return Some(true);
            }
            let is_shim = self.is_shim(frame, read)?;
            if let Some(inner) = inner {
                visit(Activation {
                    is_entry: inner.is_entry || is_shim,
                    ..inner
                });
            }
            inner = if is_shim {
                None
            } else {
                Some(self.activation(frame, read)?)
            };
            frame = field(frame, self.frame_previous(), read)?;
        }
        Some(false)
    }

    fn activation(
        &self,
        frame: u64,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Option<Activation> {
        let mut field = |offset| field(frame, offset, read);
        let is_entry = match self.minor() {
            // Each frame has its own call of the evaluator.
            ..11 => true,
            // The flag `is_entry` lies just before the owner.
            11 => field(self.frame_owner().wrapping_sub(1))? as u8 != 0,
            _ => false,
        };
        let code = field(self.frame_code())? & !TAG_BITS;
        let position = field(self.frame_position())?;
        let copy = if self.frame_copy() == 0 {
            0
        } else {
            field(self.frame_copy())? as u16
        };
        let bytecode = code.wrapping_add(self.code_bytecode());
        let offset = match self.minor() {
            // The position is -1 before the first instruction. 3.10 counts it in units of two bytes.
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

#[cfg(test)]
mod tests {
    use super::*;

    const STATE: u64 = 0x100;

    /// The memory of a 3.12 thread whose frames lie at 0x1000, 0x2000 and so on, innermost first.
    /// `codes` has each one's code object, or zero for a shim.
    fn memory(codes: &[u64]) -> impl FnMut(u64) -> Option<u64> {
        |address| match (address / 0x1000, address % 0x1000) {
            (0, 0x138) => Some(0x200),
            (0, 0x200) => Some(0x1000),
            (frame, offset) => {
                let code = *codes.get(frame as usize - 1)?;
                Some(match offset {
                    0 => code,
                    8 if frame as usize == codes.len() => 0,
                    8 => (frame + 1) * 0x1000,
                    56 => code + 192 + 6,
                    64 if code == 0 => u64::from(SHIM_OWNER) << 48,
                    _ => 0,
                })
            }
        }
    }

    #[test]
    fn a_shim_is_hidden_and_makes_the_frame_inside_it_an_entry() {
        let mut seen = Vec::new();
        let visit = |frame: Activation| seen.push((frame.code, frame.offset, frame.is_entry));
        let layout = Layout::of_old_version(12).unwrap();
        assert!(layout.walk(STATE, &mut memory(&[16, 32, 0, 48, 0]), visit));
        assert_eq!(seen, [(16, 6, false), (32, 6, true), (48, 6, true)]);
    }

    #[test]
    fn a_walk_says_when_its_limit_has_cut_it_short() {
        let layout = Layout::of_old_version(12).unwrap();
        let walk = |limit| layout.walk_at_most(limit, STATE, &mut memory(&[16, 32, 48]), |_| ());
        assert_eq!([walk(2), walk(4)], [Some(false), Some(true)]);
    }
}
