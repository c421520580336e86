//! The records of rocprofiler-sdk, AMD's profiling library ("the SDK"), as its headers of version 1.0.0
//! declare them. Each struct is the start of a record, as far as Kymo reads it; later versions only add
//! to the end. An *agent* is the SDK's handle for a CPU or a GPU.

use bytemuck::{Pod, Zeroable};

/// What the records of work start with.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct TraceHeader {
    _size_kind_and_operation: [u64; 2],
    /// The id that the launching call has too.
    pub correlation: u64,
    /// The "external correlation id", in which Kymo passes the HIP stream.
    pub stream: u64,
}

/// Who has caused some work, and when it ran on the SDK's clock.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Timing {
    pub tid: u64,
    pub start: u64,
    pub end: u64,
}

/// `rocprofiler_buffer_tracing_kernel_dispatch_record_t`
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct DispatchRecord {
    pub header: TraceHeader,
    pub timing: Timing,
    _info_size: u64,
    pub agent: u64,
    pub queue: u64,
    pub kernel: u64,
    pub id: u64,
    pub private_bytes: u32,
    /// The static and the dynamic shared memory together.
    pub shared_bytes: u32,
    pub block: [u32; 3],
    /// The size of the grid in threads, and not in blocks.
    pub threads: [u32; 3],
}

/// `rocprofiler_buffer_tracing_memory_copy_record_t`
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CopyRecord {
    pub header: TraceHeader,
    pub timing: Timing,
    pub destination: u64,
    pub source: u64,
    pub bytes: u64,
}

/// `rocprofiler_buffer_tracing_memory_allocation_record_t`
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct AllocationRecord {
    pub header: TraceHeader,
    _ancestor: u64,
    pub timing: Timing,
    pub agent: u64,
    pub address: u64,
    pub bytes: u64,
}

/// `rocprofiler_buffer_tracing_scratch_memory_record_t`
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct ScratchRecord {
    pub header: TraceHeader,
    _ancestor: u64,
    pub agent: u64,
    _queue: u64,
    pub timing: Timing,
}

impl ScratchRecord {
    /// Where the size is, in those versions of the record that have one.
    pub const BYTES_OFFSET: usize = 88;
}

/// What the records of the kernel's driver, KFD, start with.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct DriverHeader {
    _size_kind_and_operation: [u64; 2],
    pub start: u64,
    pub end: u64,
    _pid: u64,
}

/// What follows the [`DriverHeader`] of a migration.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Migration {
    pub start_address: u64,
    pub end_address: u64,
    pub source: u64,
    pub destination: u64,
}

/// What follows the [`DriverHeader`] of a page fault.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct PageFault {
    pub agent: u64,
    pub address: u64,
}

/// `rocprofiler_callback_tracing_code_object_load_data_t`
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CodeObjectRecord {
    _size: u64,
    pub id: u64,
    pub agent: u64,
    _hsa_agent_and_uri: [u64; 2],
    pub load_base: u64,
    pub load_size: u64,
    pub load_delta: i64,
}

/// `rocprofiler_callback_tracing_code_object_kernel_symbol_register_data_t`, without the padding after
/// its last field.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed(4))]
pub struct KernelRecord {
    _size: u64,
    pub id: u64,
    pub code_object: u64,
    _name_descriptor_and_arguments: [u64; 3],
    pub static_shared_bytes: u32,
    _private_bytes: u32,
    pub scalar_registers: u32,
    pub registers: u32,
    pub accumulation_registers: u32,
}

impl KernelRecord {
    /// Where the address of the kernel's first instruction is, in those versions that have it.
    pub const ENTRY_OFFSET: usize = 80;
}

/// The wave and the instruction of a PC sample.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct SampledWave {
    /// Bit fields that say where on the GPU the wave runs.
    pub hardware_id: u64,
    pub code_object: u64,
    pub offset: u64,
    /// A bit for each active lane.
    pub lanes: u64,
}

/// When a PC sample was taken, and in which kernel.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct SampledDispatch {
    pub time: u64,
    pub dispatch: u64,
    pub correlation: u64,
    _external_correlation: u64,
}

/// `rocprofiler_pc_sampling_record_host_trap_v0_t`
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct HostTrapSample {
    _size: u64,
    pub wave: SampledWave,
    pub dispatch: SampledDispatch,
    pub block: [u32; 3],
    pub index_in_block: u8,
    _reserved: [u8; 3],
}

/// `rocprofiler_pc_sampling_record_stochastic_v0_t`, up to the counters of memory instructions.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed(4))]
pub struct StochasticSample {
    _size: u64,
    /// Bit 0 says whether the counters of memory instructions, a `u32`, follow this struct.
    pub flags: u8,
    pub index_in_block: u8,
    /// Bit 0 says whether the wave has issued its instruction, and the next five its kind.
    pub issue: u8,
    _reserved: [u8; 5],
    pub wave: SampledWave,
    pub block: [u32; 3],
    pub wave_count: u32,
    pub dispatch: SampledDispatch,
    /// The reason for a stall in the lowest four bits, and then the state of the pipelines.
    pub snapshot: u32,
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::*;

    #[test]
    fn the_fields_lie_where_the_headers_have_them() {
        assert_eq!(
            (
                offset_of!(DispatchRecord, agent),
                offset_of!(DispatchRecord, threads)
            ),
            (64, 116)
        );
        assert_eq!(
            (
                offset_of!(CopyRecord, bytes),
                offset_of!(AllocationRecord, bytes)
            ),
            (72, 80)
        );
        assert_eq!(
            (offset_of!(ScratchRecord, timing), size_of::<DriverHeader>()),
            (56, 40)
        );
        assert_eq!(
            (
                offset_of!(CodeObjectRecord, load_base),
                offset_of!(KernelRecord, registers)
            ),
            (40, 60)
        );
        assert_eq!(
            (
                offset_of!(HostTrapSample, index_in_block),
                offset_of!(StochasticSample, snapshot)
            ),
            (84, 96)
        );
    }
}
