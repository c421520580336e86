//! The two MPI implementations that workloads are built with and started by.

use anyhow::Result;

use crate::workbench::{Workbench, repository};

/// One implementation of MPI, as Debian installs it.
#[derive(Clone, Copy)]
pub struct Mpi {
    /// The name that the benchmark's table shows.
    pub name: &'static str,
    /// What follows the dot in the names of its tools, as in `mpicc.openmpi`.
    suffix: &'static str,
    /// The flags of `mpirun` that keep all ranks on this machine.
    local_flags: &'static str,
}

pub const OPEN_MPI: Mpi = Mpi {
    name: "Open MPI",
    suffix: "openmpi",
    local_flags: "--allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo --mca btl self,vader",
};

pub const MPICH: Mpi = Mpi {
    name: "MPICH",
    suffix: "mpich",
    local_flags: "-launcher fork -localhost 127.0.0.1 -bind-to core -genv UCX_TLS self,sm",
};

impl Mpi {
    /// Compiles the file `source` of `workloads/`. `flags` name the output.
    pub fn compile(self, bench: &Workbench, source: &str, flags: &str) -> Result<()> {
        let source = repository(&format!("workloads/{source}"));
        bench.run(&format!("mpicc.{} -O2 -g {flags}", self.suffix), &[&source])?;
        Ok(())
    }

    /// Returns the start of a command line that launches so many ranks.
    pub fn launcher(self, ranks: u32) -> String {
        format!("mpirun.{} {} -n {ranks}", self.suffix, self.local_flags)
    }
}
