//! The words for findings about what the critical path runs: a hot function, Python's garbage
//! collector, a compiler, or a training loop's input.

use kymo_analysis::findings::InputPipeline;
use kymo_store::Category;

use super::evidence::Evidence;
use super::{Context, Words};
use crate::json::identity::Identity;
use crate::units::duration;

pub fn hot_function<'a>(context: Context<'a, '_>) -> Words<'a> {
    let run = context.run;
    let function = context.culprit.map(|culprit| culprit.line().function);
    let name = function.map(|function| &run.names[function.index()]);
    let next_step = if name.is_some_and(|name| Category::KERNELS.contains(&name.category)) {
        "Tune that kernel, or launch it less often. --launch-stacks shows where it comes from"
    } else {
        "Make it faster, or call it less often. The bottom-up tree has its callers"
    };
    let identity = name.map_or(Identity::default(), |name| Identity::of(name, run));
    Words {
        kind: "hot_function",
        message: format!(
            "The critical path spends {}{}",
            duration(context.cost_ns),
            context.place_after(" in")
        ),
        next_step: next_step.into(),
        evidence: Evidence::Function {
            label: identity.label,
            file: identity.file,
            module: identity.module,
        },
    }
}

pub fn gc_pause<'a>(context: Context<'a, '_>) -> Words<'a> {
    Words {
        kind: "gc_pause",
        message: format!(
            "Python's garbage collector stops the program for {}{}",
            duration(context.cost_ns),
            context.place_after(". It is mostly set off by new objects in")
        ),
        next_step: "Call gc.freeze() once the long-lived objects exist, or collect less often \
                    with gc.set_threshold()"
            .into(),
        evidence: Evidence::None {},
    }
}

pub fn compilation<'a>(context: Context<'a, '_>) -> Words<'a> {
    Words {
        kind: "compilation",
        message: format!(
            "The program waits {} for code to be compiled{}",
            duration(context.cost_ns),
            context.place_after(", mostly in")
        ),
        next_step: "Keep shapes fixed or mark them as dynamic, and keep the compiler's cache \
                    between runs. TORCH_LOGS=recompiles says why PyTorch compiles again"
            .into(),
        evidence: Evidence::None {},
    }
}

pub fn input_pipeline<'a>(found: &InputPipeline, context: Context<'a, '_>) -> Words<'a> {
    let (maker, next_step) = if found.has_workers {
        (
            "Its workers make them",
            "Give the DataLoader more workers if CPUs are free, or make that code faster",
        )
    } else {
        (
            "Its own thread makes them",
            "Give the DataLoader workers with num_workers, or prepare the data once beforehand",
        )
    };
    Words {
        kind: "input_pipeline",
        message: format!(
            "The loop waits {} for its batches. {maker}{}",
            duration(context.cost_ns),
            context.place_after(", mostly in")
        ),
        next_step: next_step.into(),
        evidence: Evidence::None {},
    }
}
