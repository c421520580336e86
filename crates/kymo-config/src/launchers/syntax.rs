//! Enough of the command lines of Slurm, Docker and Apptainer to find where their options end.

use std::ffi::OsString;

/// The options of a launcher that take no value. Any option that is not listed takes one.
pub struct OptionSyntax {
    /// The letters of the short switches.
    short_switches: &'static str,
    /// The names of the long switches, with spaces between them.
    long_switches: &'static str,
}

pub const SRUN: OptionSyntax = OptionSyntax {
    short_switches: "EHIKOQXZklsuv",
    long_switches: "contiguous disable-status exact exclusive external-launcher hold immediate \
        kill-on-bad-exit label multi-prog nice no-allocate no-kill overcommit overlap oversubscribe \
        preserve-env propagate pty quiet quit-on-interrupt reboot spread-job test-only unbuffered \
        use-min-nodes verbose x11 bcast compress send-libs container-mount-home \
        no-container-mount-home container-remap-root no-container-remap-root container-writable",
};
pub const DOCKER: OptionSyntax = OptionSyntax {
    short_switches: "DPdiqt",
    long_switches: "debug detach disable-content-trust env-host init interactive no-healthcheck \
        no-hosts oom-kill-disable privileged publish-all quiet read-only replace rm rmi rootfs \
        sig-proxy tls tlsverify tty",
};
pub const APPTAINER: OptionSyntax = OptionSyntax {
    short_switches: "Ccdefinpqsuvw",
    long_switches: "allow-setuid cleanenv compat contain containall debug disable-cache fakeroot ipc \
        keep-privs net no-eval no-home no-https no-init no-privs no-umask nocolor nv nvccli oci pid \
        quiet rocm sharens silent unsquash userns uts verbose writable writable-tmpfs",
};

/// A series of options on a launcher's command line.
pub struct ScannedOptions {
    /// The index of the first word after the options, which may be the end of the command line.
    pub end: usize,
    /// The switches among the options, without their dashes.
    pub switches: Vec<String>,
}

impl OptionSyntax {
    /// Reads the options that begin at index `start` of `words`.
    pub fn scan(&self, words: &[OsString], start: usize) -> ScannedOptions {
        let mut next = start;
        let mut switches = Vec::new();
        while let Some(word) = words.get(next) {
            let word = word.to_string_lossy();
            let value_follows = if word == "--" {
                next += 1;
                break;
            } else if let Some(name) = word.strip_prefix("--") {
                self.read_long(name, &mut switches)
            } else if let Some(letters) = word.strip_prefix('-') {
                self.read_short(letters, &mut switches)
            } else {
                break;
            };
            next += if value_follows { 2 } else { 1 };
        }
        ScannedOptions {
            end: next.min(words.len()),
            switches,
        }
    }

    /// Reads `--name` or `--name=value`. Returns whether the next word is its value.
    fn read_long(&self, name: &str, switches: &mut Vec<String>) -> bool {
        if self.long_switches.split(' ').any(|switch| switch == name) {
            switches.push(name.into());
            return false;
        }
        !name.contains('=')
    }

    /// Reads a cluster such as `-lN`: switches, and then perhaps one option that takes a value.
    /// Returns whether the next word is that value.
    fn read_short(&self, letters: &str, switches: &mut Vec<String>) -> bool {
        let rest = letters.trim_start_matches(|letter| self.short_switches.contains(letter));
        let leading_switches = &letters[..letters.len() - rest.len()];
        switches.extend(leading_switches.chars().map(String::from));
        // Slurm's -K1 is a switch with its optional value.
        rest.len() == 1 && !rest.starts_with(|letter: char| letter.is_ascii_digit())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scan(syntax: &OptionSyntax, line: &str) -> ScannedOptions {
        syntax.scan(&Vec::from_iter(line.split(' ').map(OsString::from)), 0)
    }

    #[test]
    fn the_letters_of_an_attached_value_are_no_switches() {
        let options = scan(&APPTAINER, "-eB/etc --nv a.sif");
        assert_eq!(options.end, 2);
        assert_eq!(options.switches, ["e", "nv"]);
    }

    #[test]
    fn a_missing_value_ends_at_the_last_word() {
        assert_eq!(scan(&SRUN, "-l --time").end, 2);
    }
}
