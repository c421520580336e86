//! How timelines label a PC sample: the instruction that a GPU was running at one instant.

use kymo_store::{PcSample, Run};

/// The name of the track that has a process's PC samples.
pub const PC_SAMPLES: &str = "GPU PC samples";
/// The category that exports give to PC samples.
pub const PC_SAMPLE_CATEGORY: &str = "gpu_pc_sample";

/// The texts that describe `sample`, each with its key. Those that are not known are left out.
pub fn pc_sample_texts(sample: &PcSample, run: &Run) -> Vec<(&'static str, String)> {
    let instruction = &run.instructions[sample.instruction.index()];
    let state = match sample.issue {
        Some(issue) if issue.is_issued => "issued",
        Some(issue) => run.text(issue.stall),
        None => "",
    };
    let mut texts = vec![
        ("function", instruction.function.clone()),
        ("source", instruction.source.clone()),
        ("instruction", instruction.label()),
        ("state", state.into()),
    ];
    texts.retain(|(_, text)| !text.is_empty());
    texts
}
