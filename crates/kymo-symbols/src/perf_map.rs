//! The names that a JIT compiler gives its code, in lines of `START SIZE NAME`.

use std::collections::BTreeMap;
use std::io::{self, BufRead};

/// What has been read of a `perf-PID.map`, which grows while its process runs.
#[derive(Default)]
pub struct JitMap {
    /// The end and the name of the code at each address.
    entries: BTreeMap<u64, (u64, String)>,
    /// The last line so far, until its end arrives.
    line: Vec<u8>,
}

impl JitMap {
    /// Takes the next part of the file. Lines that make no sense are skipped.
    pub fn read(&mut self, mut more: impl BufRead) -> io::Result<()> {
        while more.read_until(b'\n', &mut self.line)? > 0 && self.line.ends_with(b"\n") {
            self.end_line();
        }
        Ok(())
    }

    /// Takes what is left as a whole line.
    pub fn end_line(&mut self) {
        if let Some((start, end, name)) = parse(&String::from_utf8_lossy(&self.line)) {
            // Memory is reused, and the later code is the one that counts.
            while let Some((&old, _)) = self
                .entries
                .range(..end)
                .next_back()
                .filter(|(_, (old_end, _))| *old_end > start)
            {
                self.entries.remove(&old);
            }
            self.entries.insert(start, (end, name));
        }
        self.line.clear();
    }

    /// The name of the code at `address`.
    pub fn name_at(&self, address: u64) -> Option<&str> {
        let (_, (end, name)) = self.entries.range(..=address).next_back()?;
        (address < *end).then_some(name)
    }
}

fn parse(line: &str) -> Option<(u64, u64, String)> {
    let mut rest = line.trim();
    let mut number = || {
        let word;
        (word, rest) = rest.trim_start().split_once([' ', '\t'])?;
        u64::from_str_radix(word.trim_start_matches("0x").trim_start_matches("0X"), 16).ok()
    };
    let (start, size) = (number()?, number().filter(|size| *size > 0)?);
    Some((start, start.checked_add(size)?, rest.trim_start().into()))
}

#[cfg(test)]
mod tests {
    use super::JitMap;

    #[test]
    fn every_spelling_is_read_wherever_the_file_is_cut() {
        let file = b"\xef\xbb\xbf10 10 a b\r\n\nnonsense\n0x20\t0x10  old\n40 0 empty\n\
                     ffffffffffffffff 9 huge\n28 10 caf\xe9\n  50 A last";
        for cut in 0..file.len() {
            let mut map = JitMap::default();
            map.read(&file[..cut]).unwrap();
            map.read(&file[cut..]).unwrap();
            map.end_line();
            assert_eq!(
                [0xf, 0x1f, 0x20, 0x37, 0x40, 0x59].map(|it| map.name_at(it)),
                [
                    None,
                    Some("a b"),
                    None,
                    Some("caf\u{fffd}"),
                    None,
                    Some("last")
                ]
            );
        }
    }
}
