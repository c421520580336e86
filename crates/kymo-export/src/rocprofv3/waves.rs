//! Puts PC samples, which are samples of a GPU's instructions, into rocprofv3's words.
//!
//! A *wave* is a group of GPU threads that run in step. A sample says where one wave was, and may
//! say whether it could issue its instruction.

use kymo_gpu::amd_files::pc_samples::{
    BitField, HARDWARE_ID, KIND_PREFIX, PIPELINE_STATE, STALL_PREFIX, STRAY_COMMENT,
};
use kymo_store::{Instruction, Issue, PcSample, Run};
use serde_json::{Map, Value, json};

/// Splits a hardware register into its named fields.
fn unpack(bits: u64, fields: &[BitField]) -> Map<String, Value> {
    fields
        .iter()
        .map(|field| (field.key.into(), field.extract(bits).into()))
        .collect()
}

/// The full names of an instruction's type, and of the reason why its wave has stalled.
pub fn issue_names(issue: Issue, run: &Run) -> [String; 2] {
    [
        KIND_PREFIX.to_owned() + run.text(issue.kind),
        STALL_PREFIX.to_owned() + run.text(issue.stall),
    ]
}

/// An instruction's source line, or a remark if it lies in no known code.
pub fn comment(instruction: &Instruction) -> String {
    if instruction.is_stray() {
        format!("{STRAY_COMMENT}{}", instruction.offset)
    } else {
        instruction.source.clone()
    }
}

/// The JSON object of one sample.
pub fn record(sample: &PcSample, run: &Run) -> Value {
    let (instruction, [x, y, z]) = (
        &run.instructions[sample.instruction.index()],
        sample.wave.block,
    );
    let mut record = json!({
        "hw_id": unpack(sample.wave.place, &HARDWARE_ID),
        "exec_mask": sample.wave.lanes,
        "timestamp": sample.time.0,
        "pc": {"code_object_id": instruction.code_object, "code_object_offset": instruction.offset},
        "dispatch_id": sample.dispatch,
        "corr_id": {"internal": sample.correlation, "external": 0},
        "wrkgrp_id": {"x": x, "y": y, "z": z},
        "wave_in_grp": sample.wave.index_in_block,
    });
    if let Some(issue) = sample.issue {
        let [kind, stall] = issue_names(issue, run);
        record["flags"] = json!({"has_mem_cnt": u8::from(issue.memory.is_some())});
        record["wave_issued"] = u8::from(issue.is_issued).into();
        record["wave_cnt"] = issue.waves.into();
        record["inst_type"] = kind.into();
        record["snapshot"] = unpack(issue.pipelines.into(), &PIPELINE_STATE).into();
        record["snapshot"]["stall_reason"] = stall.into();
    }
    record
}
