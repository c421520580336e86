//! Where a thread is blocked, which the kernel shows without waking it.

use std::fs::File;
use std::io::{self, Read};

use kymo_symbols::Registers;

use crate::memory::is_refusal;
use kymo_linux::proc::{self, Task};

/// `None` if it is running, or waits only for a CPU.
pub fn position(task: Task) -> io::Result<Option<Registers>> {
    let mut line = [0; 256];
    let length = File::open(task.path("syscall"))?.read(&mut line)?;
    let words = str::from_utf8(&line[..length])
        .unwrap_or_default()
        .split_whitespace();
    let mut numbers = words
        .rev()
        .map(|it| u64::from_str_radix(it.strip_prefix("0x")?, 16).ok());
    let (pc, sp) = (numbers.next().flatten(), numbers.next().flatten());
    Ok(pc
        .zip(sp)
        .filter(|(pc, _)| *pc != 0)
        .map(|(pc, sp)| Registers::at(pc, sp)))
}

/// Whether `error` is a lack of permission. A thread that is ending gives the same error.
pub fn is_hidden(error: &io::Error, task: Task) -> bool {
    let has_memory = || proc::text(task.path("status")).is_some_and(|it| it.contains("VmRSS"));
    is_refusal(error) && has_memory()
}
