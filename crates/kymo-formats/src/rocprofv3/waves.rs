//! rocprofv3's words for PC samples, and for the bits in them.

use kymo_store::{Instruction, Issue, PcSample, Run};
use serde_json::{Map, Value, json};

pub const KIND_PREFIX: &str = "ROCPROFILER_PC_SAMPLING_INSTRUCTION_TYPE_";
pub const STALL_PREFIX: &str = "ROCPROFILER_PC_SAMPLING_INSTRUCTION_NOT_ISSUED_REASON_";
/// The address follows it.
pub const STRAY_COMMENT: &str = "Unrecognized code object id, physical virtual address of PC:";

/// With their widths, from the lowest bit on. The space is in AMD's key too.
const PLACE: [(&str, u32); 11] = [
    ("chiplet", 6),
    ("wave_id", 7),
    ("simd_id", 2),
    ("pipe_id", 4),
    ("cu_or_wgp_id", 4),
    ("shader_array_id", 1),
    ("shader_engine_id", 5),
    ("workgroup_id ", 7),
    ("vm_id", 6),
    ("queue_id", 4),
    ("microengine_id", 2),
];
const PIPES: [&str; 10] = [
    "valu",
    "matrix",
    "lds",
    "lds_direct",
    "scalar",
    "vmem_tex",
    "flat",
    "exp",
    "misc",
    "brmsg",
];

/// A key, its lowest bit, and its width.
pub type Bits = (String, u32, u32);

pub fn place_bits() -> Vec<Bits> {
    let fields = PLACE.into_iter().scan(0, |next, (key, width)| {
        Some((key.into(), std::mem::replace(next, *next + width), width))
    });
    fields.collect()
}

pub fn pipeline_bits() -> Vec<Bits> {
    let pipes = |state, first| {
        (first..)
            .zip(PIPES)
            .map(move |(bit, pipe)| (format!("arb_state_{state}_{pipe}"), bit, 1))
    };
    pipes("issue", 5)
        .chain(pipes("stall", 16))
        .chain([("dual_issue_valu".into(), 27, 1)])
        .collect()
}

fn unpack(bits: u64, fields: &[Bits]) -> Map<String, Value> {
    fields
        .iter()
        .map(|(key, first, width)| (key.clone(), (bits >> first & ((1 << width) - 1)).into()))
        .collect()
}

pub fn pack(members: &Value, fields: &[Bits]) -> u64 {
    fields
        .iter()
        .map(|(key, first, width)| {
            (members[key].as_u64().unwrap_or(0) & ((1 << width) - 1)) << first
        })
        .sum()
}

/// The full names of its type and its stall.
pub fn issue_names(issue: Issue, run: &Run) -> [String; 2] {
    [
        KIND_PREFIX.to_owned() + run.text(issue.kind),
        STALL_PREFIX.to_owned() + run.text(issue.stall),
    ]
}

pub fn comment(instruction: &Instruction) -> String {
    if instruction.is_stray() {
        format!("{STRAY_COMMENT}{}", instruction.offset)
    } else {
        instruction.source.clone()
    }
}

pub fn record(it: &PcSample, run: &Run, [place, pipelines]: &[Vec<Bits>; 2]) -> Value {
    let (instruction, [x, y, z]) = (&run.instructions[it.instruction as usize], it.wave.block);
    let mut record = json!({
        "hw_id": unpack(it.wave.place, place), "exec_mask": it.wave.lanes, "timestamp": it.time,
        "pc": {"code_object_id": instruction.code_object, "code_object_offset": instruction.offset},
        "dispatch_id": it.dispatch, "corr_id": {"internal": it.correlation, "external": 0},
        "wrkgrp_id": {"x": x, "y": y, "z": z}, "wave_in_grp": it.wave.index_in_block,
    });
    if let Some(issue) = it.issue {
        let [kind, stall] = issue_names(issue, run);
        record["flags"] = json!({"has_mem_cnt": u8::from(issue.memory.is_some())});
        (record["wave_issued"], record["wave_cnt"]) =
            (u8::from(issue.is_issued).into(), issue.waves.into());
        (record["inst_type"], record["snapshot"]) = (
            kind.into(),
            unpack(issue.pipelines.into(), pipelines).into(),
        );
        record["snapshot"]["stall_reason"] = stall.into();
    }
    record
}
