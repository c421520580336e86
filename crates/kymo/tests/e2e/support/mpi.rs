//! Debian's two MPIs and their newer releases, on this machine alone, and a stand-in for other launchers.

use std::process::Command;

use super::{Folder, KYMO, Recorded, text, tool};

#[derive(Clone, Copy, Debug)]
pub enum Mpi {
    Open,
    Mpich,
    Open5,
    Mpich5,
}

impl Mpi {
    /// Debian's, which have Fortran too.
    pub const BOTH: [Self; 2] = [Self::Open, Self::Mpich];

    pub fn tool(self, name: &str) -> String {
        match self {
            Self::Open => format!("{name}.openmpi"),
            Self::Mpich => format!("{name}.mpich"),
            Self::Open5 => tool(&format!("openmpi5/bin/{name}")),
            Self::Mpich5 => tool(&format!("mpich5/bin/{name}")),
        }
    }

    /// A folder with a C program as `./app`.
    pub fn with(self, source: &str) -> Folder {
        let folder = Folder::new();
        folder.compile(&format!("{} -O2 -g", self.tool("mpicc")), source, "app");
        folder
    }

    /// The words that start this many ranks.
    pub fn launcher(self, ranks: u32) -> Vec<String> {
        let options = match self {
            Self::Open => {
                "--allow-run-as-root --oversubscribe --bind-to none --mca oob_tcp_if_include lo --mca btl self,vader"
            }
            Self::Open5 => "--allow-run-as-root --oversubscribe --bind-to none --mca btl self,sm",
            Self::Mpich | Self::Mpich5 => "-launcher fork -localhost 127.0.0.1",
        };
        let launcher = self.tool("mpirun");
        format!("env UCX_TLS=self,sm UCX_LOG_LEVEL=error {launcher} {options} -n {ranks}")
            .split(' ')
            .map(Into::into)
            .collect()
    }

    pub fn launch(self, folder: &Folder, ranks: u32, command: &[&str]) -> Command {
        let launcher = self.launcher(ranks);
        folder.command(&Vec::from_iter(
            launcher
                .iter()
                .map(|it| &**it)
                .chain(command.iter().copied()),
        ))
    }

    /// `kymo run` on each rank. The job must succeed.
    pub fn record<'a>(
        self,
        folder: &'a Folder,
        ranks: u32,
        options: &[&str],
        command: &[&str],
    ) -> Recorded<'a> {
        let words = [
            &[KYMO, "run", "-o", "run.kymo", "--force"],
            options,
            &["--"],
            command,
        ]
        .concat();
        let output = self.launch(folder, ranks, &words).output().unwrap();
        assert!(
            output.status.success(),
            "{self:?}: {}{}",
            text(&output.stdout),
            text(&output.stderr)
        );
        Recorded::new(folder, output)
    }
}

/// Gives a command the variables that Slurm's `srun` would.
pub fn as_rank(mut command: Command, job: u32, rank: u32, ranks: u32) -> Command {
    let variables = [
        ("JOB_ID", job),
        ("STEP_ID", 0),
        ("PROCID", rank),
        ("STEP_NUM_TASKS", ranks),
    ];
    command.envs(variables.map(|(name, value)| (format!("SLURM_{name}"), value.to_string())));
    command
}
