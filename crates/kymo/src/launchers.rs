//! Commands that have their program started where Kymo cannot see it, and what to run instead.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::output::{quoted, say};

/// Where a container is to see Kymo, and the folder for the run.
const KYMO_INSIDE: &str = "/kymo";
const OUTPUT_INSIDE: &str = "/kymo-output";

/// Enough of a launcher's syntax to find its program: any option that is not listed takes a value.
struct Syntax {
    short_switches: &'static str,
    long_switches: &'static str,
}

const SRUN: Syntax = Syntax {
    short_switches: "EHIKOQXZklsuv",
    long_switches: "contiguous disable-status exact exclusive external-launcher hold immediate \
        kill-on-bad-exit label multi-prog nice no-allocate no-kill overcommit overlap oversubscribe \
        preserve-env propagate pty quiet quit-on-interrupt reboot spread-job test-only unbuffered \
        use-min-nodes verbose x11 bcast compress send-libs container-mount-home \
        no-container-mount-home container-remap-root no-container-remap-root container-writable",
};
const DOCKER: Syntax = Syntax {
    short_switches: "DPdiqt",
    long_switches: "debug detach disable-content-trust env-host init interactive no-healthcheck \
        no-hosts oom-kill-disable privileged publish-all quiet read-only replace rm rmi rootfs \
        sig-proxy tls tlsverify tty",
};
const APPTAINER: Syntax = Syntax {
    short_switches: "Ccdefinpqsuvw",
    long_switches: "allow-setuid cleanenv compat contain containall debug disable-cache fakeroot ipc \
        keep-privs net no-eval no-home no-https no-init no-privs no-umask nocolor nv nvccli oci pid \
        quiet rocm sharens silent unsquash userns uts verbose writable writable-tmpfs",
};
/// With these, Apptainer's program has neither Kymo's variables nor its folder in `/tmp`.
const ISOLATING: [&str; 7] = ["cleanenv", "e", "containall", "C", "contain", "c", "compat"];

impl Syntax {
    /// The place of the first word from `start` on that is no option, and the switches before it.
    fn skip_options(&self, words: &[OsString], start: usize) -> (usize, Vec<String>) {
        let (mut next, mut switches) = (start, Vec::new());
        while let Some(word) = words.get(next).map(|it| it.to_string_lossy()) {
            let Some(letters) = word.strip_prefix('-') else {
                break;
            };
            let lacks_value = match letters.strip_prefix('-') {
                Some("") => return (next + 1, switches),
                Some(name) if self.long_switches.split(' ').any(|it| it == name) => {
                    switches.push(name.into());
                    false
                }
                Some(name) => !name.contains('='),
                None => {
                    let rest = letters.trim_start_matches(|it| self.short_switches.contains(it));
                    switches.extend(
                        letters[..letters.len() - rest.len()]
                            .chars()
                            .map(String::from),
                    );
                    // Slurm's -K1 is a switch with its optional value.
                    rest.len() == 1 && !rest.starts_with(|it: char| it.is_ascii_digit())
                }
            };
            next += 1 + usize::from(lacks_value);
        }
        (next.min(words.len()), switches)
    }
}

/// The command of Kymo's that is to record.
#[derive(Clone, Copy)]
pub enum Recorder<'a> {
    Run,
    /// One of `kymo compat`, with the flag for its folder and that folder.
    FrontEnd {
        tool: &'a str,
        output: [&'a str; 2],
    },
}

/// Prints the corrected command, and returns the gap. That lacks the command, which may hold secrets.
/// `None` if Kymo can follow `command`. `flags` are its own, each in one word.
pub fn advise(command: &[OsString], flags: &[OsString]) -> Option<String> {
    let cause = advise_as(Recorder::Run, command, flags)?;
    Some(format!(
        "{cause}. Put `kymo run` just before that, as the warning at the start shows"
    ))
}

/// The same for any recorder. It returns only the cause.
pub fn advise_as(recorder: Recorder, command: &[OsString], flags: &[OsString]) -> Option<String> {
    let launcher = Path::new(command.first()?).file_name()?.to_str()?;
    let kymo = std::env::current_exe().ok()?;
    let call = Call {
        recorder,
        command,
        flags,
        kymo: &kymo,
    };
    let corrected = call.corrected(launcher)?;
    let cause = format!("Kymo cannot follow {launcher} to its program");
    say(format_args!(
        "warning: {cause}. Run this instead: {corrected}"
    ));
    Some(cause)
}

struct Call<'a> {
    recorder: Recorder<'a>,
    command: &'a [OsString],
    flags: &'a [OsString],
    kymo: &'a Path,
}

fn line<'a>(words: impl IntoIterator<Item = &'a OsString>) -> String {
    Vec::from_iter(words.into_iter().map(|it| quoted(it))).join(" ")
}

impl Call<'_> {
    fn corrected(&self, launcher: &str) -> Option<String> {
        let (words, kymo) = (self.command, quoted(self.kymo.as_ref()));
        let syntax = match launcher {
            "srun" => {
                let (program, _) = SRUN.skip_options(words, 1);
                return Some(self.around(program, line(&words[..program]), &kymo, self.flags));
            }
            "docker" | "podman" => DOCKER,
            "apptainer" | "singularity" => APPTAINER,
            _ => return None,
        };
        let (verb, _) = syntax.skip_options(words, 1);
        let verb = verb + usize::from(words.get(verb)? == "container");
        let (image, switches) = syntax.skip_options(words, verb + 1);
        let image_name = quoted(words.get(image)?);
        match (launcher, words[verb].to_str()?) {
            ("docker" | "podman", "run") => Some(self.with_mounts("-v", verb, image)),
            ("docker" | "podman", "exec") => {
                let copy = format!("{} cp {kymo} {image_name}:/tmp/kymo", line(&words[..verb]));
                let start = format!("{copy} && {}", line(&words[..=image]));
                Some(self.around(image + 1, start, "/tmp/kymo", self.flags))
            }
            (_, "exec" | "run") if switches.iter().any(|it| ISOLATING.contains(&&**it)) => {
                Some(self.with_mounts("--bind", verb, image))
            }
            _ => None,
        }
    }

    /// Kymo and the run's folder are mounted, so that the image needs nothing and the run outlasts it.
    fn with_mounts(&self, option: &str, verb: usize, image: usize) -> String {
        let (words, (folder, flags)) = (self.command, self.redirected(image + 1));
        let mount = |from: &Path, to: &str| {
            [
                option.into(),
                [from.as_os_str(), to.as_ref()].join(OsStr::new(":")),
            ]
        };
        let mounts = [
            mount(self.kymo, &format!("{KYMO_INSIDE}:ro")),
            mount(&folder, OUTPUT_INSIDE),
        ];
        let start = words[..=verb]
            .iter()
            .chain(mounts.as_flattened())
            .chain(&words[verb + 1..=image]);
        self.around(image + 1, line(start), KYMO_INSIDE, &flags)
    }

    /// The folder to mount, and the flags that write into it.
    fn redirected(&self, program: usize) -> (PathBuf, Vec<OsString>) {
        if let Recorder::FrontEnd {
            output: [flag, folder],
            ..
        } = self.recorder
        {
            // The folder's name may have keys, so it stays a folder below the current one.
            let inside = Path::new(OUTPUT_INSIDE).join(folder.trim_start_matches('/'));
            let flags = [self.flags, &[flag.into(), inside.into()]].concat();
            return (std::env::current_dir().unwrap_or_default(), flags);
        }
        let output_of = |flag: &OsString| {
            flag.as_bytes()
                .strip_prefix(b"--output=")
                .map(|it| PathBuf::from(OsStr::from_bytes(it)))
        };
        let program = self
            .command
            .get(program)
            .and_then(|it| Path::new(it).file_name());
        let after_program =
            || Path::new(program.unwrap_or("program".as_ref())).with_added_extension("kymo");
        let run = self
            .flags
            .iter()
            .find_map(output_of)
            .unwrap_or_else(after_program);
        let run = std::path::absolute(&run).unwrap_or(run);
        let mut flags = Vec::from_iter(
            self.flags
                .iter()
                .filter(|it| output_of(it).is_none())
                .cloned(),
        );
        flags.extend([
            "-o".into(),
            Path::new(OUTPUT_INSIDE)
                .join(run.file_name().unwrap_or_default())
                .into(),
        ]);
        (run.parent().unwrap_or(&run).into(), flags)
    }

    /// `start`, and then Kymo with the words from `program` on.
    fn around(&self, program: usize, start: String, kymo: &str, flags: &[OsString]) -> String {
        let program = match &self.command[program..] {
            [] => "PROGRAM".into(),
            words => line(words),
        };
        let own = match self.recorder {
            Recorder::Run => vec!["run".into()],
            Recorder::FrontEnd { tool, .. } => vec!["compat".into(), tool.into()],
        };
        format!(
            "{start} {kymo} {} -- {program}",
            line(own.iter().chain(flags))
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn corrected(command: &str) -> Option<String> {
        let command = Vec::from_iter(command.split(' ').map(OsString::from));
        let flags = ["--locks".into(), "--output=/runs/a.kymo".into()];
        let call = Call {
            recorder: Recorder::Run,
            command: &command,
            flags: &flags,
            kymo: "/bin/kymo".as_ref(),
        };
        call.corrected(command[0].to_str()?)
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
                "docker --context far container run {} --rm -it -e A=1 --gpus all image {inside} PROGRAM",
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
            "podman cp /bin/kymo web:/tmp/kymo && podman exec -u me web /tmp/kymo run --locks --output=/runs/a.kymo -- app"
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
}
