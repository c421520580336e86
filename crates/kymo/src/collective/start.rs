//! Starts the ranks, on the transport that is asked for or present.

use kymo_collective::{Cuda, CudaGroup, Error, Group, HostGroup, Room};

use super::flags::{Sweep, Transport};
use crate::output::say;

pub fn start(sweep: &Sweep) -> Result<Box<dyn Group>, Error> {
    let (ranks, output_bytes) = (sweep.ranks, sweep.sizes.iter().copied().max().unwrap_or(0));
    let input_bytes = if sweep.placements[0] {
        output_bytes / sweep.collective.parts(ranks)
    } else {
        0
    };
    let room = Room {
        ranks,
        input_bytes,
        output_bytes,
    };
    if sweep.transport != Some(Transport::Host) {
        match Cuda::load() {
            Ok(cuda) => return Ok(Box::new(CudaGroup::start(&cuda, room, sweep.timeout)?)),
            Err(error) if sweep.transport.is_some() => return Err(error),
            Err(Error::NoGpu(_)) => {}
            Err(error) => say(format_args!("warning: {error}, and is used now")),
        }
    }
    // SAFETY: this command starts no thread, and those of NVIDIA's driver run no Rust.
    Ok(Box::new(unsafe { HostGroup::start(room, sweep.timeout)? }))
}
