//! A program that says "ready", answers each line of input, and says "done" when that ends.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Output, Stdio};

pub struct Server(Child, Lines<BufReader<ChildStdout>>);

impl Server {
    pub fn start(mut command: Command) -> Self {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut server = Self(child, lines);
        assert_eq!(server.line(), "ready");
        server
    }

    pub fn pid(&self) -> String {
        self.0.id().to_string()
    }

    fn line(&mut self) -> String {
        self.1.next().expect("the program is alive").unwrap()
    }

    pub fn ask(&mut self, line: &str) -> String {
        writeln!(self.0.stdin.as_ref().unwrap(), "{line}").unwrap();
        self.line()
    }

    /// Asks until it gets this answer.
    pub fn await_answer(&mut self, line: &str, answer: &str) {
        let has_come = (0..200).any(|_| {
            std::thread::sleep(std::time::Duration::from_millis(25));
            self.ask(line) == answer
        });
        assert!(has_come, "no {answer:?}");
    }

    pub fn finish(mut self) -> Output {
        self.0.stdin = None;
        assert_eq!(self.line(), "done");
        let output = self.0.wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
        output
    }
}
