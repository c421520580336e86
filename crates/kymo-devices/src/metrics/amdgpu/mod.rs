//! The metrics of AMD's GPUs, from the files that their driver, amdgpu, has in sysfs.
//!
//! AMD's names appear throughout: *gfx* is the compute engine, *UMC* the memory controller, *VCN*
//! the video engine, *SDMA* the copy engines, *xGMI* the links between GPUs, and *KFD* the part of
//! the driver that ROCm uses.

pub mod card;
mod copy_engines;
mod layouts;
mod sysfs;
mod table;
pub mod topology;
