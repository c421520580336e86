//! The names of kernels and devices. The records of CUPTI (NVIDIA's profiling library) hold only their
//! addresses in the profiled process, so the texts are sent ahead of the records.

use kymo_store::{Category, NameId, PartWriter};
use rustc_hash::FxHashMap;

use crate::events::ProcessEvents;

struct SentString {
    text: String,
    /// The run's name for the kernel with this symbol, once one has run.
    kernel_name: Option<NameId>,
}

/// The strings of one process, by their addresses.
#[derive(Default)]
pub struct StringTable(FxHashMap<u64, SentString>);

impl StringTable {
    /// Notes what lies at `address` from now on. An address is used again after a library's unloading.
    pub fn define(&mut self, address: u64, text: &str) {
        if self.get(address) != Some(text) {
            self.0.insert(
                address,
                SentString {
                    text: text.into(),
                    kernel_name: None,
                },
            );
        }
    }

    /// The string at `address`, if one has been sent.
    pub fn get(&self, address: u64) -> Option<&str> {
        self.0.get(&address).map(|string| string.text.as_str())
    }

    /// The run's name for the kernel whose symbol is at `address`.
    pub fn kernel_name(
        &mut self,
        address: u64,
        events: &mut ProcessEvents,
        part: &mut PartWriter,
    ) -> NameId {
        let unknown = || SentString {
            text: "[kernel]".into(),
            kernel_name: None,
        };
        let SentString { text, kernel_name } = self.0.entry(address).or_insert_with(unknown);
        *kernel_name.get_or_insert_with(|| {
            let demangled = kymo_symbols::demangle(text);
            events.name_kernel(Category::CudaKernelDispatch, text, &demangled, part)
        })
    }
}
