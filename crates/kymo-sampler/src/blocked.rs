//! Finds where a blocked thread waits. `/proc/PID/syscall` shows that without waking the thread.

use std::fs::File;
use std::io::{self, Read};

use kymo_linux::proc::{self, Task};
use kymo_symbols::Registers;

use crate::memory::is_refusal;

/// Where a blocked thread waits.
#[derive(Clone, Copy)]
pub struct Blocked {
    /// The program counter and the stack pointer.
    pub registers: Registers,
    /// The address of the futex, if the thread waits on one.
    pub futex: Option<u64>,
}

/// Reads where a thread waits. Returns `None` if the thread is running, or waits only for a CPU.
pub fn read(task: Task) -> io::Result<Option<Blocked>> {
    let mut line = [0; 256];
    let length = File::open(task.path("syscall"))?.read(&mut line)?;
    Ok(parse(str::from_utf8(&line[..length]).unwrap_or_default()))
}

/// The registers alone of what [`read`] finds.
pub fn blocked_registers(task: Task) -> io::Result<Option<Registers>> {
    Ok(read(task)?.map(|blocked| blocked.registers))
}

/// Parses `NUMBER ARGUMENTS... SP PC`. A running thread shows only the word `running`.
fn parse(line: &str) -> Option<Blocked> {
    let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
    let mut words = line.split_whitespace();
    let pc = hex(words.next_back()?)?;
    let sp = hex(words.next_back()?)?;
    let is_futex = words.next()?.parse() == Ok(libc::SYS_futex);
    (pc != 0).then(|| Blocked {
        registers: Registers::at(pc, sp),
        futex: words.next().filter(|_| is_futex).and_then(hex),
    })
}

/// Whether `error` is a lack of permission. A thread that is ending gives the same error, and is known
/// by having no memory left.
pub fn is_hidden(error: &io::Error, task: Task) -> bool {
    is_refusal(error) && proc::text(task.path("status")).is_some_and(|text| text.contains("VmRSS"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(line: &str) -> Option<(u64, u64)> {
        parse(line).map(|Blocked { registers, .. }| (registers.sp(), registers.pc()))
    }

    #[test]
    fn a_thread_in_a_system_call_or_a_page_fault_has_a_place() {
        assert_eq!(
            place("0 0x3 0x5000 0x100 0x0 0x0 0x0 0x7ffe10 0x40a0\n"),
            Some((0x7ffe10, 0x40a0))
        );
        assert_eq!(place("-1 0x7ffe10 0x40a0\n"), Some((0x7ffe10, 0x40a0)));
    }

    #[test]
    fn only_the_first_argument_of_futex_is_a_futex() {
        let futex = |number| {
            parse(&format!(
                "{number} 0x5000 0x0 0x0 0x0 0x0 0x0 0x7ffe10 0x40a0"
            ))?
            .futex
        };
        assert_eq!(
            [libc::SYS_futex, libc::SYS_stat].map(futex),
            [Some(0x5000), None]
        );
    }

    #[test]
    fn a_running_or_exiting_thread_has_none() {
        assert_eq!(place("running\n"), None);
        assert_eq!(place("-1 0x0 0x0\n"), None);
    }
}
