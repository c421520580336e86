//! How rocprofv3 spells a PC sample: one observation of where a GPU wave (a group of lanes that
//! run in step) was in its code, and of the hardware's state at that moment.

/// The start of the full name of every instruction type.
pub const KIND_PREFIX: &str = "ROCPROFILER_PC_SAMPLING_INSTRUCTION_TYPE_";
/// The start of the full name of every stall reason.
pub const STALL_PREFIX: &str = "ROCPROFILER_PC_SAMPLING_INSTRUCTION_NOT_ISSUED_REASON_";
/// The comment on an instruction outside any known code object. The address follows it.
pub const STRAY_COMMENT: &str = "Unrecognized code object id, physical virtual address of PC:";

/// A number that a run keeps in some bits of a word, and rocprofv3's JSON under a key of its own.
pub struct BitField {
    /// The key in JSON.
    pub key: &'static str,
    lowest_bit: u32,
    width: u32,
}

impl BitField {
    const fn new(key: &'static str, lowest_bit: u32, width: u32) -> Self {
        Self {
            key,
            lowest_bit,
            width,
        }
    }

    fn mask(&self) -> u64 {
        (1 << self.width) - 1
    }

    /// Takes this field's value out of `word`.
    pub fn extract(&self, word: u64) -> u64 {
        (word >> self.lowest_bit) & self.mask()
    }

    /// A word that holds only `value`, cut to this field's width.
    pub fn encode(&self, value: u64) -> u64 {
        (value & self.mask()) << self.lowest_bit
    }
}

/// The fields of `hw_id`, which says where on the GPU a wave ran.
pub const HARDWARE_ID: [BitField; 11] = [
    BitField::new("chiplet", 0, 6),
    BitField::new("wave_id", 6, 7),
    BitField::new("simd_id", 13, 2),
    BitField::new("pipe_id", 15, 4),
    BitField::new("cu_or_wgp_id", 19, 4),
    BitField::new("shader_array_id", 23, 1),
    BitField::new("shader_engine_id", 24, 5),
    // The space is in AMD's key too.
    BitField::new("workgroup_id ", 29, 7),
    BitField::new("vm_id", 36, 6),
    BitField::new("queue_id", 42, 4),
    BitField::new("microengine_id", 46, 2),
];

/// The fields of `snapshot`, which says which pipelines issued an instruction and which stalled.
pub const PIPELINE_STATE: [BitField; 21] = [
    BitField::new("arb_state_issue_valu", 5, 1),
    BitField::new("arb_state_issue_matrix", 6, 1),
    BitField::new("arb_state_issue_lds", 7, 1),
    BitField::new("arb_state_issue_lds_direct", 8, 1),
    BitField::new("arb_state_issue_scalar", 9, 1),
    BitField::new("arb_state_issue_vmem_tex", 10, 1),
    BitField::new("arb_state_issue_flat", 11, 1),
    BitField::new("arb_state_issue_exp", 12, 1),
    BitField::new("arb_state_issue_misc", 13, 1),
    BitField::new("arb_state_issue_brmsg", 14, 1),
    BitField::new("arb_state_stall_valu", 16, 1),
    BitField::new("arb_state_stall_matrix", 17, 1),
    BitField::new("arb_state_stall_lds", 18, 1),
    BitField::new("arb_state_stall_lds_direct", 19, 1),
    BitField::new("arb_state_stall_scalar", 20, 1),
    BitField::new("arb_state_stall_vmem_tex", 21, 1),
    BitField::new("arb_state_stall_flat", 22, 1),
    BitField::new("arb_state_stall_exp", 23, 1),
    BitField::new("arb_state_stall_misc", 24, 1),
    BitField::new("arb_state_stall_brmsg", 25, 1),
    BitField::new("dual_issue_valu", 27, 1),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fields_of_a_hardware_id_fill_48_bits_without_overlap() {
        let sum: u64 = HARDWARE_ID.iter().map(|field| field.encode(u64::MAX)).sum();
        assert_eq!(sum, 0xffff_ffff_ffff);
    }

    #[test]
    fn a_value_is_cut_to_its_field() {
        let field = BitField::new("simd_id", 4, 2);
        assert_eq!(field.encode(0b111), 0b11_0000);
        assert_eq!(field.extract(0b1110_1111), 0b10);
    }
}
