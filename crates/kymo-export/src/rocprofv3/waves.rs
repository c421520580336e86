//! rocprofv3's words for PC samples, and for the bits in them.

use kymo_gpu::amd_files::pc_samples::{
    BitField, HARDWARE_ID, KIND_PREFIX, PIPELINE_STATE, STALL_PREFIX, STRAY_COMMENT,
};
use kymo_store::{Instruction, Issue, PcSample, Run};
use serde_json::{Map, Value, json};

fn unpack(bits: u64, fields: &[BitField]) -> Map<String, Value> {
    fields
        .iter()
        .map(|field| (field.key.into(), field.extract(bits).into()))
        .collect()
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

pub fn record(it: &PcSample, run: &Run) -> Value {
    let (instruction, [x, y, z]) = (&run.instructions[it.instruction.index()], it.wave.block);
    let mut record = json!({
        "hw_id": unpack(it.wave.place, &HARDWARE_ID), "exec_mask": it.wave.lanes, "timestamp": it.time.0,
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
            unpack(issue.pipelines.into(), &PIPELINE_STATE).into(),
        );
        record["snapshot"]["stall_reason"] = stall.into();
    }
    record
}
