//! Ties the recording of GPUs to the life of the process.

use super::{cuda, rocm, torch};
use crate::core::process;
use crate::loader::elf::Module;
use crate::source::{Ending, ImportedFunction, Loading, Source, StandIn};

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

    fn stand_in(&self, function: &ImportedFunction) -> Option<StandIn> {
        let address = if function.name.starts_with(b"cupti") {
            cuda::interception::replacement(function.name, function.bound)?
        } else {
            let wrapper = rocm::wrapper_for(function.importer, function.name, function.find_real)?;
            process::allow_for_records();
            wrapper
        };
        Some(StandIn {
            address,
            is_needed: true,
        })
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
