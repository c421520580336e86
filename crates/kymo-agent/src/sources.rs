//! The list of all *sources*, each of which records one kind of data.

use crate::source::Source;

/// The sources, in the order in which they hear of each event.
pub static ALL: &[&dyn Source] = &[
    &crate::timer::source::TimerSampling,
    &crate::causal::source::Causal,
    &crate::runtimes::source::Runtimes,
    &crate::python::source::Python,
    &crate::gpu::source::Gpus,
    &crate::tracing::source::Tracing,
    &crate::va_api::VaApi,
];
