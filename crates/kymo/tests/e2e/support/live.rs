//! `endings.c serve` under Kymo, in a process group of its own, for tests to drive and to signal.

use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Stdio};

use super::{Folder, Recorded};

pub struct Live<'a> {
    folder: &'a Folder,
    kymo: Child,
    lines: Lines<BufReader<ChildStdout>>,
    pub program: i32,
    pub recorder: i32,
}

impl<'a> Live<'a> {
    pub fn start(folder: &'a Folder) -> Self {
        let mut command = folder.recording(&["--functions"], &["./app", "serve"]);
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut kymo = command.spawn().unwrap();
        let lines = BufReader::new(kymo.stdout.take().unwrap()).lines();
        let mut live = Self {
            folder,
            recorder: kymo.id() as i32,
            kymo,
            lines,
            program: 0,
        };
        live.program = live.work(0).parse().unwrap();
        live
    }

    pub fn line(&mut self) -> String {
        self.lines.next().expect("the program is alive").unwrap()
    }

    /// Asks for this many calls, and returns the next line of output.
    pub fn work(&mut self, calls: u64) -> String {
        writeln!(self.kymo.stdin.as_ref().unwrap(), "{calls}").unwrap();
        self.line()
    }

    /// A negative `pid` is a group.
    pub fn signal(&self, pid: i32, signal: i32) {
        // SAFETY: it takes only numbers, and the processes are this test's own.
        assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
    }

    /// Ends the input, and returns the rest of the output with the run.
    pub fn finish(self) -> (Vec<String>, Recorded<'a>) {
        let output = self.kymo.wait_with_output().unwrap();
        (
            self.lines.map(Result::unwrap).collect(),
            Recorded::new(self.folder, output),
        )
    }
}
