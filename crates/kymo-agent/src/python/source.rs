//! Looks for a Python interpreter in each module that is loaded.

use crate::loader::elf::Module;
use crate::source::{Loading, Source};

/// The source of Python's calls and garbage collections.
pub struct Python;

impl Source for Python {
    fn module_loaded(&self, module: &Module, loading: Loading) {
        super::bind(module, loading == Loading::AtStart);
    }
}
