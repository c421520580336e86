//! Starts the benchmark's ranks, on the transport that is asked for, or else on the best present.

use kymo_report::terminal::warn;

use crate::benchmark::flags::Transport;
use crate::benchmark::sweep::Sweep;
use crate::cuda::group::{Cuda, CudaGroup};
use crate::error::Error;
use crate::group::{Group, GroupSize};
use crate::host::group::HostGroup;

/// Starts a group whose buffers hold the largest size of the sweep.
pub fn start_group(sweep: &Sweep) -> Result<Box<dyn Group>, Error> {
    let output_bytes = sweep.sizes.iter().copied().max().unwrap_or(0);
    let input_bytes = if sweep.measures_out_of_place {
        output_bytes / sweep.collective.inputs(sweep.ranks)
    } else {
        0
    };
    let size = GroupSize {
        ranks: sweep.ranks,
        input_bytes,
        output_bytes,
    };
    if sweep.transport != Some(Transport::Host) {
        match Cuda::load() {
            Ok(cuda) => return Ok(Box::new(CudaGroup::start(&cuda, size, sweep.timeout)?)),
            Err(error) if sweep.transport == Some(Transport::Cuda) => return Err(error),
            Err(Error::NoGpu(_)) => {}
            // The error ends by naming the host transport.
            Err(error) => warn(format_args!("{error}, and is used now")),
        }
    }
    // SAFETY: this command starts no thread, and those of NVIDIA's driver run no Rust.
    Ok(Box::new(unsafe { HostGroup::start(size, sweep.timeout)? }))
}
