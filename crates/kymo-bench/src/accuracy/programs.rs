//! The programs of the accuracy section, whose sources are in `workloads/accuracy`.

use anyhow::{Result, ensure};

use super::score::Scoring;
use crate::workbench::{Workbench, repository};

/// A workload that measures its own functions while it is profiled.
pub struct Program {
    pub name: &'static str,
    /// The file in `workloads/accuracy`.
    pub source: &'static str,
    pub arguments: &'static [&'static str],
    pub scoring: Scoring,
}

const fn program(name: &'static str, source: &'static str) -> Program {
    Program {
        name,
        source,
        arguments: &[],
        scoring: Scoring::Inclusive,
    }
}

/// A loop with an exact period, which differs from run to run.
pub static RANDOM_LOOP: Program = Program {
    arguments: &["random"],
    ..program("lockstep", "lockstep.c")
};

static PROGRAMS: &[Program] = &[
    // Each of these isolates one way in which a sampler goes wrong.
    program("queue_worker", "queue_worker.py"),
    program("python_and_c", "python_and_c.py"),
    program("alternating_callers", "alternating_callers.py"),
    program("eight_functions", "eight_functions.py"),
    program("reused_code_objects", "reused_code_objects.py"),
    program("greenlets", "greenlets.py"),
    program("reused_jit_address", "reused_jit_address.c"),
    program("short_threads", "short_threads.c"),
    Program {
        arguments: &["fork"],
        ..program("short_processes", "short_threads.c")
    },
    program("lockstep", "lockstep.c"),
    Program {
        scoring: Scoring::Innermost,
        ..program("lambdas", "lambdas.cpp")
    },
    program("kernel_time", "kernel_time.c"),
    // These have the shapes of real programs, with 20 µs to 20 ms of work between waits.
    program("asyncio_server", "asyncio_server.py"),
    program("thread_pool", "thread_pool.py"),
    program("thread_per_request", "thread_per_request.py"),
    program("generators", "generators.py"),
    program("game_loop", "game_loop.py"),
    program("deep_visitors", "deep_visitors.py"),
    program("forked_worker", "forked_worker.py"),
    program("shared_helper", "shared_helper.py"),
    program("pipe_stages", "pipe_stages.c"),
    program("key_value_server", "key_value_server.c"),
    program("work_queue", "work_queue.c"),
    program("audio_loop", "audio_loop.c"),
    program("deep_parser", "deep_parser.c"),
    program("parallel_loops", "parallel_loops.c"),
];

/// The programs that a list such as `lockstep,python` names, or all of them.
pub fn chosen(list: Option<&str>) -> Result<Vec<&'static Program>> {
    let Some(list) = list else {
        return Ok(PROGRAMS.iter().collect());
    };
    let mut chosen = Vec::new();
    for word in list.split(',') {
        let before = chosen.len();
        for program in PROGRAMS {
            let language = if program.is_python() {
                "python"
            } else {
                "native"
            };
            if word == program.name || word == language {
                chosen.push(program);
            }
        }
        let names: Vec<_> = PROGRAMS.iter().map(|program| program.name).collect();
        ensure!(
            chosen.len() > before,
            "there is no program {word:?}. Choose from: python, native, {}",
            names.join(", ")
        );
    }
    Ok(chosen)
}

impl Program {
    pub fn is_python(&self) -> bool {
        self.source.ends_with(".py")
    }

    /// Compiles or copies the program into the workbench, where any user can read it.
    pub fn build(&self, bench: &Workbench) -> Result<()> {
        let path = |name: &str| repository(&format!("workloads/accuracy/{name}"));
        if self.is_python() {
            for name in [self.source, "truth.py"] {
                std::fs::copy(path(name), bench.path(name))?;
            }
        } else {
            let compiler = if self.source.ends_with(".cpp") {
                "g++"
            } else {
                "gcc"
            };
            let line = format!("{compiler} -O2 -g -pthread -o {}", self.name);
            bench.run(&line, &[&path(self.source)])?;
        }
        Ok(())
    }
}
