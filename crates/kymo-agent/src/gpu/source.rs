//! Ties the recording of GPUs to the life of the process.

use super::{cuda, rocm, torch};
use crate::loader::elf::Module;
use crate::source::{Ending, Loading, Source};

/// The source of GPU work, from NVIDIA's CUPTI and AMD's rocprofiler-sdk.
pub struct Gpus;

impl Source for Gpus {
    fn module_loaded(&self, module: &Module, loading: Loading) {
        cuda::interception::intercept(module);
        cuda::watch_driver(module);
        rocm::note_module(module);
        if loading == Loading::Later {
            torch::bind(module);
        }
    }

    /// Saves the records in the vendors' buffers, which end with this process image.
    fn before_exec(&self) {
        cuda::FLUSHER.catch_up();
        rocm::FLUSHER.catch_up();
    }

    fn process_ending(&self, ending: Ending) {
        // At a normal exit, each vendor's own exit handler has done this.
        if ending == Ending::Immediate {
            cuda::FLUSHER.end();
            rocm::FLUSHER.end();
        }
    }
}
