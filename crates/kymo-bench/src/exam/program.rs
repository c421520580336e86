//! Describes one program of the exam: how it is built and run, and what Kymo should say about it.

use anyhow::{Result, ensure};

/// One entry of the manifest.
///
/// Commands run in a folder that has copies of the sources. Their words are split at spaces, after
/// these placeholders are filled in:
///
/// | Placeholder | Stands for |
/// |---|---|
/// | `{kymo}` | `kymo run` when the command is recorded, and nothing when it is timed |
/// | `{mpich}`, `{mpich5}`, `{openmpi}` | That MPI's launcher, for two ranks |
/// | `{python}`, `{torch}` | Python 3.12, without and with PyTorch |
/// | `{tools}` | The folder `target/tools` |
pub struct Program {
    pub name: &'static str,
    /// Which third of the exam has the program. Parts 1 and 2 were written without sight of the
    /// analysis, and may guide it. Part 3 is for programs that are written once it is done.
    pub part: u8,
    /// Whether the program needs a GPU. Such a program runs only if `BENCH_PROGRAMS` chooses it.
    pub needs_gpu: bool,
    /// The folder of `workloads/exam` that has the sources.
    pub folder: &'static str,
    pub sources: &'static [&'static str],
    /// The commands that build the program, or prepare its input.
    pub build: &'static [&'static str],
    /// The command that is recorded.
    pub command: &'static str,
    /// What is wrong with `command`, or `None` if it is healthy.
    pub fault: Option<Fault>,
}

/// A fault's repair, and the finding that should come first. The answers are model-labelled.
pub struct Fault {
    /// The command that does the same job without the fault.
    pub repaired: &'static str,
    /// The kinds of finding that describe the fault. Any one of them is right.
    pub kinds: &'static [&'static str],
    /// The functions that have the fault, of which the finding must name one. The list is empty if
    /// no function is to blame.
    pub functions: &'static [&'static str],
    /// The rank that the finding must name, if one rank is to blame.
    pub rank: Option<u64>,
}

impl Program {
    fn is_chosen_by(&self, word: &str) -> bool {
        let health = match self.fault {
            Some(_) => "faulty",
            None => "healthy",
        };
        [
            self.name,
            self.folder,
            health,
            &format!("part{}", self.part),
        ]
        .contains(&word)
    }
}

/// Returns the programs that a list with commas chooses, or without a list all that need no GPU.
pub fn chosen<'a>(programs: &'a [Program], choice: Option<&str>) -> Result<Vec<&'a Program>> {
    let mut chosen: Vec<_> = programs.iter().collect();
    let Some(choice) = choice else {
        chosen.retain(|program| !program.needs_gpu);
        return Ok(chosen);
    };
    for word in choice.split(',') {
        ensure!(
            programs.iter().any(|program| program.is_chosen_by(word)),
            "BENCH_PROGRAMS has {word:?}, which is no program, folder or part of the exam"
        );
    }
    chosen.retain(|program| choice.split(',').any(|word| program.is_chosen_by(word)));
    Ok(chosen)
}
