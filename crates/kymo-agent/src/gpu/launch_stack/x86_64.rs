//! A small, cached unwinder for x86-64, with which the agent recognises the stacks of GPU launches.
//! It steps from a frame to its caller's, for the frames that compilers usually make.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use kymo_abi::eh_frame::{self, Cfa, Cursor, RBP, RSP, Saved};

use crate::core::arch::Registers;
use crate::loader::modules;

/// Each frame reads one set, so few pages should hold them all.
const SET_BITS: u32 = 12;
const RULE_BITS: u32 = 29;
/// The kinds of rule. A frame's top lies above the stack pointer, or above the frame pointer.
const FROM_STACK: u64 = 0;
const FROM_POINTER: u64 = 1;
/// GCC has aligned the frame anew, as in cuBLAS, and saved that top below the frame pointer.
const REALIGNED: u64 = 2;
const OUTERMOST: u64 = 3;
/// The kind of rule for a frame that cannot be described in this form.
const UNUSUAL: u64 = 4;

/// Each entry has the bits of an address that do not pick its set, above that address's rule.
static RULES: [[AtomicU64; 4]; 1 << SET_BITS] = [const { [const { AtomicU64::new(0) }; 4] }; _];
static IS_FILLED: AtomicU64 = AtomicU64::new(0);

/// How to find a frame's caller. It holds its kind (3 bits), and then in words: how far below the
/// frame's top its caller's frame pointer is saved, or zero (8 bits), and the distance that its
/// kind speaks of.
#[derive(Clone, Copy)]
struct Rule(u64);

/// The operations of GCC's expressions for a frame that it has aligned anew.
const FRAME_POINTER_PLUS: u8 = 0x76;
const DEREFERENCE: u8 = 0x06;

/// New code may lie where other code was.
pub fn forget_rules() {
    if IS_FILLED.swap(0, Relaxed) != 0 {
        for entry in RULES.as_flattened() {
            // Writing to a page that has never been used would make it take memory.
            if entry.load(Relaxed) != 0 {
                entry.store(0, Relaxed);
            }
        }
    }
}

/// Why a walk has not reached the outermost frame.
pub enum WalkError {
    /// A frame's unwind rule is not one of the usual kinds.
    UnusualFrame,
    /// A rule leads outside the stack, or down it.
    OutsideStack,
    /// The caller has no room for more words.
    TooDeep,
}

/// Shows `keep` each word of the stack that leads to a further frame, after its offset from the
/// stack pointer.
///
/// # Safety
/// The registers are those of a caller's frame and lie in it, and its stack is mapped up to `top`.
pub unsafe fn walk(
    registers: &Registers,
    top: u64,
    mut keep: impl FnMut(u64, u64) -> Result<(), WalkError>,
) -> Result<(), WalkError> {
    let register = |number| {
        registers
            .get(number as usize)
            .ok_or(WalkError::UnusualFrame)
    };
    let start = *register(libc::REG_RSP)?;
    let mut word = |address: u64| {
        if address < start || address.saturating_add(8) > top {
            return Err(WalkError::OutsideStack);
        }
        // SAFETY: it lies between a live frame and `top`.
        let value = unsafe { (address as *const u64).read_unaligned() };
        keep(address - start, value)?;
        Ok(value)
    };
    let mut pc = *register(libc::REG_RIP)?;
    let mut sp = start;
    // Most code keeps any value in the frame pointer, so that is read only where a rule needs it.
    let mut fp_place = core::ptr::from_ref(register(libc::REG_RBP)?) as u64;
    loop {
        let rule = Rule::at(pc);
        // A sum or difference that saturates is no address of the stack, which `word` notices.
        let frame_top = match rule.kind() {
            FROM_STACK => sp.saturating_add(rule.distance()),
            FROM_POINTER => word(fp_place)?.saturating_add(rule.distance()),
            REALIGNED => {
                fp_place = word(fp_place)?;
                word(fp_place.saturating_sub(rule.distance()))?
            }
            OUTERMOST => return Ok(()),
            _ => return Err(WalkError::UnusualFrame),
        };
        if rule.saved_pointer() != 0 {
            fp_place = frame_top.saturating_sub(rule.saved_pointer());
        }
        let return_place = frame_top.saturating_sub(8);
        if return_place < sp {
            return Err(WalkError::OutsideStack);
        }
        // A call may be the last instruction of its function, so the byte before the return address is looked up.
        pc = word(return_place)?.saturating_sub(1);
        sp = frame_top;
    }
}

impl Rule {
    fn kind(self) -> u64 {
        self.0 & 7
    }

    /// How many bytes below the frame's top the caller's frame pointer is saved, or zero.
    fn saved_pointer(self) -> u64 {
        8 * (self.0 >> 3 & 0xff)
    }

    /// The bytes from the register that the rule's kind names to the frame's top.
    fn distance(self) -> u64 {
        8 * (self.0 >> 11)
    }

    /// The rule for an instruction, from the cache if it is there.
    fn at(pc: u64) -> Self {
        let tag = pc >> SET_BITS;
        let set = RULES.get(pc as usize % RULES.len());
        let Some(set) = set.filter(|_| (1..1 << (64 - RULE_BITS)).contains(&tag)) else {
            return Self(UNUSUAL);
        };
        if let Some(entry) = set
            .iter()
            .map(|entry| entry.load(Relaxed))
            .find(|rule| rule >> RULE_BITS == tag)
        {
            return Self(entry % (1 << RULE_BITS));
        }
        let rule = Self::look_up(pc).unwrap_or(Self(UNUSUAL));
        let slot = set
            .iter()
            .find(|entry| entry.load(Relaxed) == 0)
            .or(set.get(tag as usize % 4));
        if let Some(slot) = slot {
            slot.store(tag << RULE_BITS | rule.0, Relaxed);
        }
        IS_FILLED.store(1, Relaxed);
        rule
    }

    #[cold]
    #[inline(never)]
    fn look_up(pc: u64) -> Option<Self> {
        let mut rule = None;
        modules::for_each(|info| {
            let holds =
                modules::loaded(info).any(|(addresses, _)| addresses.contains(&(pc as usize)));
            if holds {
                rule = Self::read(info, pc);
            }
            !holds
        });
        rule
    }

    fn read(info: &modules::ModuleInfo, pc: u64) -> Option<Self> {
        let bytes_from = |address: u64| {
            let (addresses, _) = modules::loaded(info).find(|(addresses, flags)| {
                flags & libc::PF_R != 0 && addresses.contains(&(address as usize))
            })?;
            let end = addresses.end;
            // SAFETY: the segment is readable, and stays while the loader shows its module.
            Some(unsafe {
                core::slice::from_raw_parts(address as *const u8, end - address as usize)
            })
        };
        let index = modules::segments(info)
            .iter()
            .find(|segment| segment.p_type == libc::PT_GNU_EH_FRAME)?;
        let index = info.dlpi_addr.wrapping_add(index.p_vaddr);
        let row = eh_frame::row_at(pc, index, bytes_from)?;

        let words = |bytes: i64, bits: u32| {
            u64::try_from(bytes / 8)
                .ok()
                .filter(|words| bytes % 8 == 0 && words >> bits == 0)
        };
        match row.return_address {
            Saved::Unmentioned | Saved::Undefined => return Some(Self(OUTERMOST)),
            Saved::Offset(-8) if !row.is_signal_frame => {}
            _ => return None,
        }
        if let (Cfa::Expression(top), Saved::Expression(saved)) = (row.cfa, row.rbp) {
            let mut top = Cursor {
                bytes: top,
                address: 0,
            };
            let (base, offset) = (top.byte()?, top.signed()?);
            let is_gccs = base == FRAME_POINTER_PLUS
                && top.bytes == [DEREFERENCE]
                && saved == [FRAME_POINTER_PLUS, 0];
            let distance = words(offset.checked_neg()?, RULE_BITS - 11)?;
            return is_gccs.then_some(Self(REALIGNED | distance << 11));
        }
        let saved = match row.rbp {
            Saved::Unmentioned | Saved::SameValue => 0,
            Saved::Offset(offset) => words(offset.checked_neg()?, 8)?,
            _ => return None,
        };
        let (base, offset) = match row.cfa {
            Cfa::Offset(RSP, offset) => (FROM_STACK, offset),
            Cfa::Offset(RBP, offset) => (FROM_POINTER, offset),
            _ => return None,
        };
        Some(Self(
            base | saved << 3 | words(offset, RULE_BITS - 11)? << 11,
        ))
    }
}
