//! Tells the user what to run instead of `kymo run -- LAUNCHER ... PROGRAM`.
//!
//! `srun` and container engines have a daemon start the program, or clear its environment, so Kymo
//! would record only the launcher. The corrected command puts Kymo between the launcher and the
//! program. For a container, it also mounts Kymo and a folder for the run.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use kymo_report::terminal::{quoted, warn};

use crate::launchers::syntax::{APPTAINER, DOCKER, OptionSyntax, SRUN};

/// Where a new container is to see Kymo.
const KYMO_INSIDE: &str = "/kymo";
/// Where a new container is to see the folder for the run.
const OUTPUT_INSIDE: &str = "/kymo-output";
/// Where Kymo is copied to in a running container, which can get no further mounts.
const KYMO_COPY: &str = "/tmp/kymo";
/// The switches with which Apptainer's program has neither Kymo's variables nor its folder in
/// `/tmp`.
const ISOLATING_SWITCHES: [&str; 7] =
    ["cleanenv", "e", "containall", "C", "contain", "c", "compat"];

/// The command of Kymo's that the user has run.
#[derive(Clone, Copy)]
pub enum RecordingCommand<'a> {
    /// `kymo run`
    Run,
    /// One of the tools of `kymo compat`.
    Compat {
        /// The tool's name, such as `rocprofv3`.
        tool: &'a str,
        /// The tool's flag that names its output folder.
        folder_flag: &'a str,
        /// The output folder that the tool would use.
        folder: &'a str,
    },
}

/// Prints a corrected command if `command` is a launcher that Kymo cannot follow. `flags` are those
/// that the user gave `recorder`.
///
/// Returns the cause without the command, which may hold secrets, or `None` if all is well.
pub fn warn_of_launcher(
    recorder: RecordingCommand,
    flags: &[OsString],
    command: &[OsString],
) -> Option<String> {
    let launcher = Path::new(command.first()?).file_name()?.to_str()?;
    let invocation = Invocation {
        kymo: &std::env::current_exe().ok()?,
        recorder,
        flags,
        command,
    };
    let corrected = invocation.corrected(launcher)?;
    let cause = format!("Kymo cannot follow {launcher} to its program");
    warn(format_args!("{cause}. Run this instead: {corrected}"));
    Some(cause)
}

/// What the user has run: `kymo RECORDER FLAGS -- COMMAND`.
struct Invocation<'a> {
    /// The path of Kymo's binary.
    kymo: &'a Path,
    recorder: RecordingCommand<'a>,
    flags: &'a [OsString],
    command: &'a [OsString],
}

/// The parts of `ENGINE [OPTIONS] [container] VERB [OPTIONS] IMAGE [PROGRAM...]`.
struct ContainerCommand {
    /// The index of the verb, such as `run`.
    verb: usize,
    /// The index of the image, or of the running container for Docker's `exec`.
    image: usize,
    /// The switches between the two.
    switches: Vec<String>,
}

impl ContainerCommand {
    fn parse(syntax: &OptionSyntax, words: &[OsString]) -> Option<Self> {
        let mut verb = syntax.scan(words, 1).end;
        if words.get(verb)? == "container" {
            verb += 1;
        }
        let options = syntax.scan(words, verb + 1);
        (options.end < words.len()).then_some(Self {
            verb,
            image: options.end,
            switches: options.switches,
        })
    }
}

/// How a run gets out of a container.
struct MountedOutput {
    /// The host's folder that is mounted at [`OUTPUT_INSIDE`].
    folder: PathBuf,
    /// Kymo's flags, changed to write there.
    flags: Vec<OsString>,
}

impl Invocation<'_> {
    /// The shell command that records the program, or `None` if Kymo can follow `launcher` as it
    /// is.
    fn corrected(&self, launcher: &str) -> Option<String> {
        match launcher {
            "srun" => Some(self.under_srun()),
            "docker" | "podman" => self.under_docker(),
            "apptainer" | "singularity" => self.under_apptainer(),
            _ => None,
        }
    }

    fn under_srun(&self) -> String {
        let (srun, program) = self.command.split_at(SRUN.scan(self.command, 1).end);
        let recording = self.recording(self.kymo.as_ref(), self.flags, program);
        format!("{} {recording}", shell_line(srun))
    }

    fn under_docker(&self) -> Option<String> {
        let parts = ContainerCommand::parse(&DOCKER, self.command)?;
        match self.command[parts.verb].to_str()? {
            "run" => Some(self.with_mounts("-v", &parts)),
            "exec" => Some(self.with_copy(&parts)),
            _ => None,
        }
    }

    fn under_apptainer(&self) -> Option<String> {
        let parts = ContainerCommand::parse(&APPTAINER, self.command)?;
        let starts_program = matches!(self.command[parts.verb].to_str()?, "exec" | "run");
        let isolates = |switch: &String| ISOLATING_SWITCHES.contains(&switch.as_str());
        if !starts_program || !parts.switches.iter().any(isolates) {
            return None;
        }
        Some(self.with_mounts("--bind", &parts))
    }

    /// Copies Kymo into a running container, and records there.
    fn with_copy(&self, parts: &ContainerCommand) -> String {
        let (exec, program) = self.command.split_at(parts.image + 1);
        format!(
            "{} cp {} {}:{KYMO_COPY} && {} {}",
            shell_line(&self.command[..parts.verb]),
            quoted(self.kymo.as_ref()),
            quoted(&self.command[parts.image]),
            shell_line(exec),
            self.recording(KYMO_COPY.as_ref(), self.flags, program)
        )
    }

    /// Mounts Kymo and the run's folder, so that the image needs nothing and the run outlasts it.
    fn with_mounts(&self, mount_option: &str, parts: &ContainerCommand) -> String {
        let program = &self.command[parts.image + 1..];
        let output = self.mounted_output(program);
        let mount = |from: &Path, to: &str| [from.as_os_str(), to.as_ref()].join(OsStr::new(":"));
        let mut start = self.command[..=parts.verb].to_vec();
        start.extend([
            mount_option.into(),
            mount(self.kymo, &format!("{KYMO_INSIDE}:ro")),
            mount_option.into(),
            mount(&output.folder, OUTPUT_INSIDE),
        ]);
        start.extend_from_slice(&self.command[parts.verb + 1..=parts.image]);
        let recording = self.recording(KYMO_INSIDE.as_ref(), &output.flags, program);
        format!("{} {recording}", shell_line(&start))
    }

    fn mounted_output(&self, program: &[OsString]) -> MountedOutput {
        if let RecordingCommand::Compat {
            folder_flag,
            folder,
            ..
        } = self.recorder
        {
            // The folder's name may have keys, so it stays a folder below the current one.
            let inside = Path::new(OUTPUT_INSIDE).join(folder.trim_start_matches('/'));
            return MountedOutput {
                folder: std::env::current_dir().unwrap_or_default(),
                flags: [self.flags, &[folder_flag.into(), inside.into()]].concat(),
            };
        }
        let mut named_run = None;
        let mut flags = Vec::new();
        for flag in self.flags {
            match flag.as_bytes().strip_prefix(b"--output=") {
                Some(path) => named_run = named_run.or(Some(OsStr::from_bytes(path).into())),
                None => flags.push(flag.clone()),
            }
        }
        let run = named_run.unwrap_or_else(|| default_run(program));
        let run = std::path::absolute(&run).unwrap_or(run);
        let inside = Path::new(OUTPUT_INSIDE).join(run.file_name().unwrap_or_default());
        flags.extend(["-o".into(), inside.into()]);
        MountedOutput {
            folder: run.parent().unwrap_or(&run).into(),
            flags,
        }
    }

    /// Spells `KYMO RECORDER FLAGS -- PROGRAM`. An image's own default program is not known.
    fn recording(&self, kymo: &OsStr, flags: &[OsString], program: &[OsString]) -> String {
        let mut words = vec![kymo.to_owned()];
        match self.recorder {
            RecordingCommand::Run => words.push("run".into()),
            RecordingCommand::Compat { tool, .. } => words.extend(["compat".into(), tool.into()]),
        }
        words.extend_from_slice(flags);
        words.push("--".into());
        words.extend_from_slice(program);
        if program.is_empty() {
            words.push("PROGRAM".into());
        }
        shell_line(&words)
    }
}

/// The run that `program` gets without `-o`.
fn default_run(program: &[OsString]) -> PathBuf {
    let name = program.first().and_then(|path| Path::new(path).file_name());
    Path::new(name.unwrap_or("program".as_ref())).with_added_extension("kymo")
}

fn shell_line(words: &[OsString]) -> String {
    Vec::from_iter(words.iter().map(|word| quoted(word))).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn corrected_for(
        recorder: RecordingCommand,
        flags: &[OsString],
        command: &str,
    ) -> Option<String> {
        let command = Vec::from_iter(command.split(' ').map(OsString::from));
        let invocation = Invocation {
            kymo: "/bin/kymo".as_ref(),
            recorder,
            flags,
            command: &command,
        };
        invocation.corrected(command[0].to_str()?)
    }

    fn corrected(command: &str) -> Option<String> {
        let flags = ["--locks".into(), "--output=/runs/a.kymo".into()];
        corrected_for(RecordingCommand::Run, &flags, command)
    }

    #[test]
    fn kymo_goes_between_sruns_options_and_the_program() {
        for options in [
            "-n4",
            "-n 4 -l",
            "-lN 2",
            "-K1",
            "--exclusive --time 5",
            "--mem=1G",
            "-u --",
        ] {
            assert_eq!(
                corrected(&format!("srun {options} ./app -n 2")).unwrap(),
                format!("srun {options} /bin/kymo run --locks --output=/runs/a.kymo -- ./app -n 2")
            );
        }
    }

    #[test]
    fn containers_get_kymo_and_a_folder_for_the_run() {
        let inside = "/kymo run --locks -o /kymo-output/a.kymo --";
        let mounts = |option| format!("{option} /bin/kymo:/kymo:ro {option} /runs:/kymo-output");
        assert_eq!(
            corrected("docker --context far container run --rm -it -e A=1 --gpus all image")
                .unwrap(),
            format!(
                "docker --context far container run {} --rm -it -e A=1 --gpus all image {inside} \
                 PROGRAM",
                mounts("-v")
            )
        );
        assert_eq!(
            corrected("singularity -q exec --nv -eB /data a.sif app $x").unwrap(),
            format!(
                "singularity -q exec {} --nv -eB /data a.sif {inside} app '$x'",
                mounts("--bind")
            )
        );
        assert_eq!(
            corrected("podman exec -u me web app").unwrap(),
            "podman cp /bin/kymo web:/tmp/kymo && podman exec -u me web /tmp/kymo run --locks \
             --output=/runs/a.kymo -- app"
        );
    }

    #[test]
    fn other_commands_are_left_alone() {
        for command in [
            "docker",
            "docker build .",
            "docker run -e",
            "apptainer exec -B/etc a.sif app -e",
            "mpirun app",
        ] {
            assert_eq!(corrected(command), None, "{command}");
        }
    }

    #[test]
    fn without_a_name_the_run_is_called_after_the_program() {
        let line =
            corrected_for(RecordingCommand::Run, &[], "docker run image /opt/app.py").unwrap();
        assert!(
            line.ends_with("/kymo run -o /kymo-output/app.py.kymo -- /opt/app.py"),
            "{line}"
        );
    }

    #[test]
    fn another_tools_folder_moves_below_the_mount() {
        let recorder = RecordingCommand::Compat {
            tool: "rocprofv3",
            folder_flag: "-d",
            folder: "/out",
        };
        let line = corrected_for(recorder, &["-r".into()], "podman run image app").unwrap();
        assert!(
            line.ends_with("/kymo compat rocprofv3 -r -d /kymo-output/out -- app"),
            "{line}"
        );
    }
}
