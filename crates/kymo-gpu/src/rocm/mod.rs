//! Decodes what the agent (Kymo's library in the profiled process) forwards from rocprofiler-sdk, AMD's
//! profiling library ("the SDK"). [`decoder`] takes the messages, and uses the other modules.

mod code;
pub mod decoder;
mod device_counters;
mod instances;
mod machine;
mod paging;
mod pc_samples;
mod rccl;
mod records;
mod refusals;
mod work;
