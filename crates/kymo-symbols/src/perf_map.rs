//! Reads perf maps, the files `/tmp/perf-PID.map` in which JIT compilers name the code they emit.
//!
//! Each line is `START SIZE NAME`, with both numbers in hexadecimal. The file grows while its
//! process runs, so it is read in pieces, which may end in the middle of a line.

use std::collections::BTreeMap;
use std::io::{self, BufRead};

/// The entries of one perf map, as far as it has been read.
#[derive(Default)]
pub struct PerfMap {
    /// The entries by their start address. No two overlap.
    entries: BTreeMap<u64, MapEntry>,
    /// The last line so far, until its end arrives.
    partial_line: Vec<u8>,
}

/// One line of a perf map: the name of the code at `start..end`.
struct MapEntry {
    start: u64,
    end: u64,
    name: String,
}

impl PerfMap {
    /// Reads the next piece of the file. Malformed lines are skipped.
    pub fn read(&mut self, mut more: impl BufRead) -> io::Result<()> {
        while more.read_until(b'\n', &mut self.partial_line)? > 0
            && self.partial_line.ends_with(b"\n")
        {
            self.end_line();
        }
        Ok(())
    }

    /// Takes what has been read of the last line as the whole line, as at the end of the file.
    pub fn end_line(&mut self) {
        let (line, _had_errors) = encoding_rs::UTF_8.decode_with_bom_removal(&self.partial_line);
        if let Some(entry) = MapEntry::parse(&line) {
            self.insert(entry);
        }
        self.partial_line.clear();
    }

    /// The name of the code at `address`.
    pub fn name_at(&self, address: u64) -> Option<&str> {
        let (_, entry) = self.entries.range(..=address).next_back()?;
        (address < entry.end).then_some(&entry.name)
    }

    /// Adds `entry`, and drops those that it overlaps, as JIT compilers reuse memory.
    fn insert(&mut self, entry: MapEntry) {
        while let Some((&old_start, old)) = self.entries.range(..entry.end).next_back()
            && old.end > entry.start
        {
            self.entries.remove(&old_start);
        }
        self.entries.insert(entry.start, entry);
    }
}

impl MapEntry {
    fn parse(line: &str) -> Option<Self> {
        let (start, rest) = split_number(line.trim())?;
        let (size, name) = split_number(rest)?;
        if size == 0 {
            return None;
        }
        Some(Self {
            start,
            end: start.checked_add(size)?,
            name: name.into(),
        })
    }
}

/// Splits `text` into the hexadecimal number at its start, and what follows the blanks after that.
fn split_number(text: &str) -> Option<(u64, &str)> {
    let (word, rest) = text.split_once([' ', '\t'])?;
    let digits = word.trim_start_matches("0x").trim_start_matches("0X");
    Some((u64::from_str_radix(digits, 16).ok()?, rest.trim_start()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::PerfMap;

    fn read(text: &str) -> PerfMap {
        let mut map = PerfMap::default();
        map.read(text.as_bytes()).unwrap();
        map
    }

    #[test]
    fn every_spelling_is_read_wherever_the_file_is_cut() {
        let file = b"\xef\xbb\xbf10 10 a b\r\n\nnonsense\n0x20\t0x10  old\n40 0 empty\n\
                     ffffffffffffffff 9 huge\n28 10 caf\xe9\n  50 A last";
        for cut in 0..file.len() {
            let mut map = PerfMap::default();
            map.read(&file[..cut]).unwrap();
            map.read(&file[cut..]).unwrap();
            map.end_line();
            assert_eq!(map.name_at(0xf), None);
            assert_eq!(map.name_at(0x1f), Some("a b"));
            assert_eq!(map.name_at(0x20), None);
            assert_eq!(map.name_at(0x37), Some("caf\u{fffd}"));
            assert_eq!(map.name_at(0x40), None);
            assert_eq!(map.name_at(0x59), Some("last"));
        }
    }

    #[test]
    fn a_line_counts_only_once_it_has_ended() {
        let mut map = read("10 8 compile");
        assert_eq!(map.name_at(0x10), None);
        map.read(&b"d_method\n"[..]).unwrap();
        assert_eq!(map.name_at(0x10), Some("compiled_method"));
    }

    proptest! {
        #[test]
        fn an_entry_lasts_until_a_later_one_overlaps_it(
            entries in prop::collection::vec((0..60u64, 1..12u64), 1..12),
        ) {
            let mut text = String::new();
            for (number, (start, size)) in entries.iter().enumerate() {
                text += &format!("{start:x} {size:x} {number}\n");
            }
            let map = read(&text);
            for (number, &(start, size)) in entries.iter().enumerate() {
                let overlaps = |&(other, length): &(u64, u64)| {
                    other < start + size && start < other + length
                };
                let survives = !entries[number + 1..].iter().any(overlaps);
                let name = number.to_string();
                for address in start..start + size {
                    prop_assert_eq!(map.name_at(address) == Some(&name), survives);
                }
            }
        }
    }
}
