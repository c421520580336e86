//! Walks through JSON of any size, and hands one small value at a time to serde.
//!
//! serde_json's own reader cannot bound a value's size, nor pause between two values.

use std::io::BufRead;
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::error::{ImportError, Result};
use crate::input::{self, Text};

const MAX_VALUE_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 100;

/// A position in a JSON file.
pub struct Cursor {
    text: Text,
    /// The number of the line that it is on, for errors.
    pub line: u64,
    /// Whether the list or object that was entered last has shown nothing yet.
    is_at_first: bool,
    /// The bytes of the value that was scanned last.
    value: Vec<u8>,
}

/// How far a value has been scanned.
#[derive(Default)]
struct Scan {
    depth: usize,
    in_string: bool,
    is_escaped: bool,
    /// About how many bytes have passed since the last comma.
    stretch: usize,
}

impl Scan {
    /// Scans on through `bytes`, and counts their lines. If the value ends in them, returns how
    /// many belong to it.
    fn over(&mut self, bytes: &[u8], line: &mut u64) -> Result<Option<usize>> {
        for (index, byte) in bytes.iter().enumerate() {
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'"' if self.in_string && self.depth == 0 => return Ok(Some(index + 1)),
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => self.is_escaped = *byte == b'\\',
                b',' | b']' | b'}' | b' ' | b'\t' | b'\r' | b'\n' if self.depth == 0 => {
                    return Ok(Some(index));
                }
                b'\n' => *line += 1,
                b',' => self.stretch = 0,
                b'[' | b'{' if self.depth == MAX_DEPTH => {
                    return Err(ImportError::past_limit(format_args!(
                        "it nests over {MAX_DEPTH} deep"
                    )));
                }
                b'[' | b'{' => self.depth += 1,
                b']' | b'}' if self.depth == 1 => return Ok(Some(index + 1)),
                b']' | b'}' => self.depth -= 1,
                _ => {}
            }
        }
        self.stretch += bytes.len();
        Ok(None)
    }
}

fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_VALUE_BYTES {
        return Err(ImportError::past_limit(format_args!(
            "one value has over {} MiB",
            MAX_VALUE_BYTES >> 20
        )));
    }
    Ok(())
}

fn cut() -> ImportError {
    ImportError::damaged("it is cut: the JSON does not end")
}

/// A string as it is, and any other value as JSON.
pub fn text_of(value: &serde_json::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

impl Cursor {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self {
            text: input::open(path)?,
            line: 1,
            is_at_first: false,
            value: Vec::new(),
        })
    }

    /// Runs `work`, and adds the line that it has reached to any error.
    pub fn read<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        work(self).map_err(|error| error.at(self.line))
    }

    /// The next byte that is not blank. `None` at the end.
    pub fn peek(&mut self) -> Result<Option<u8>> {
        let mut skipped = 0;
        loop {
            let bytes = self.text.fill_buf()?;
            let rest = bytes.trim_ascii_start();
            let (blanks, next) = (bytes.len() - rest.len(), rest.first().copied());
            self.line += bytes[..blanks]
                .iter()
                .filter(|byte| **byte == b'\n')
                .count() as u64;
            self.text.consume(blanks);
            if next.is_some() || blanks == 0 {
                return Ok(next);
            }
            skipped += blanks;
            check_size(skipped)?;
        }
    }

    /// Moves past the next byte if it is `byte`, and returns whether it was.
    fn take(&mut self, byte: u8) -> Result<bool> {
        let is_next = self.peek()?.ok_or_else(cut)? == byte;
        self.text.consume(is_next.into());
        Ok(is_next)
    }

    fn expect(&mut self, byte: u8) -> Result<()> {
        if self.take(byte)? {
            return Ok(());
        }
        Err(ImportError::damaged(format_args!(
            "the JSON lacks a {:?} here",
            char::from(byte)
        )))
    }

    /// Enters a list or an object, by its opening bracket.
    pub fn enter(&mut self, bracket: u8) -> Result<()> {
        self.is_at_first = true;
        self.expect(bracket)
    }

    fn has_more(&mut self, closing: u8) -> Result<bool> {
        let is_first = std::mem::take(&mut self.is_at_first);
        if self.take(closing)? {
            return Ok(false);
        }
        if !is_first {
            self.expect(b',')?;
        }
        // Writers that append events leave a comma after the last.
        Ok(self.peek()? != Some(closing) || !self.take(closing)?)
    }

    /// Moves to the list's next item. If there is none, leaves the list and returns false.
    pub fn has_item(&mut self) -> Result<bool> {
        self.has_more(b']')
    }

    /// Moves to the value of the object's next key, and returns that key. If there is none, leaves
    /// the object.
    pub fn key(&mut self) -> Result<Option<String>> {
        if !self.has_more(b'}')? {
            return Ok(None);
        }
        let key = self.value()?;
        self.expect(b':')?;
        Ok(Some(key))
    }

    /// Moves past one value. If `keeps` is true, its bytes are left in `self.value`.
    fn scan(&mut self, keeps: bool) -> Result<()> {
        self.peek()?;
        self.value.clear();
        let mut scan = Scan::default();
        loop {
            let bytes = self.text.fill_buf()?;
            if bytes.is_empty() {
                return Err(cut());
            }
            let end = scan.over(bytes, &mut self.line)?;
            let length = end.unwrap_or(bytes.len());
            self.value.extend(&bytes[..if keeps { length } else { 0 }]);
            self.text.consume(length);
            check_size(self.value.len().max(scan.stretch))?;
            if end.is_some() {
                return Ok(());
            }
        }
    }

    pub fn skip(&mut self) -> Result<()> {
        self.scan(false)
    }

    /// Reads the next value.
    pub fn value<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.peek()?;
        let first_line = self.line;
        self.scan(true)?;
        // Tools copy names into their JSON byte for byte.
        let text = String::from_utf8_lossy(&self.value);
        serde_json::from_str(&text).map_err(|error| {
            let cause = error.to_string();
            let cause = cause
                .rsplit_once(" at line ")
                .map_or(&*cause, |(words, _)| words);
            let cause = String::from_iter(cause.chars().take(200));
            ImportError::damaged(format_args!("the JSON is not as expected: {cause}"))
                .at(first_line + (error.line() as u64).saturating_sub(1))
        })
    }

    /// Shows `take` each item of a list.
    pub fn each<T: DeserializeOwned>(
        &mut self,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        self.enter(b'[')?;
        while self.has_item()? {
            take(self.value()?)?;
        }
        Ok(())
    }

    /// Reads a whole list.
    pub fn list<T: DeserializeOwned>(&mut self) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.each(|item| {
            all.push(item);
            Ok(())
        })?;
        Ok(all)
    }

    /// Checks that nothing follows the JSON. Reading to the end also verifies a gzip file's
    /// checksum.
    pub fn finish(&mut self) -> Result<()> {
        match self.peek()? {
            None => Ok(()),
            Some(_) => Err(ImportError::new(
                "more follows the JSON's end. Give each trace a file of its own",
            )),
        }
    }
}
