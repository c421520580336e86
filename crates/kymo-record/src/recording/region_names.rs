//! Stores the names that programs and their runtimes give to *regions*, which are timed intervals.
//!
//! Such names are arbitrary bytes, and there may be any number of them, so they are repaired and
//! bounded here. A name may mention a place in the code, as an OpenMP loop's does. It is first stored
//! with that address, and gets an alias with the source line once a worker thread has found that.

use std::path::Path;
use std::time::Duration;

use kymo_store::{Category, Declaration, Gap, NameId, PartWriter, file_name};
use rustc_hash::FxHashSet;

use super::counted_gap::add_counted_gap;
use super::source_lines::{self, LineRequest, NameWithLine};
use crate::worker::Worker;

/// The most distinct names. A program may put a step's number into each name.
const MAX_NAMES: usize = 200_000;
/// The name that stands for all those beyond the limit.
const OTHER: &str = "[other]";
/// How long the end of a recording waits for the last source lines.
const SOURCE_LINE_TIMEOUT: Duration = Duration::from_secs(20);

/// A place in a process's code.
#[derive(Clone, Copy)]
pub struct CodeAddress<'a> {
    /// The process.
    pub pid: u32,
    /// The path by which the process has loaded the binary.
    pub path: &'a Path,
    /// The address within that binary.
    pub address: u64,
}

/// The names of regions, and the texts of their arguments, that have been stored.
pub struct RegionNames {
    known: FxHashSet<(Category, String)>,
    max_names: usize,
    line_finder: Worker<LineRequest, NameWithLine>,
    /// How many distinct names were not UTF-8.
    repaired: u64,
    /// How often [`OTHER`] stood in for a name.
    folded: u64,
}

impl Default for RegionNames {
    fn default() -> Self {
        Self {
            known: FxHashSet::default(),
            max_names: MAX_NAMES,
            line_finder: Worker::new("kymo-sources", source_lines::serve),
            repaired: 0,
            folded: 0,
        }
    }
}

impl RegionNames {
    /// Returns the id of a name, which mentions `code` if that is given. The text of an argument has
    /// the category `Symbol`.
    pub fn id(
        &mut self,
        category: Category,
        bytes: &[u8],
        code: Option<CodeAddress>,
        part: &mut PartWriter,
    ) -> NameId {
        let text = String::from_utf8_lossy(bytes);
        let full_text = match code {
            Some(CodeAddress { path, address, .. }) => {
                format!("{text} {}+{address:#x}", file_name(&path.to_string_lossy()))
            }
            None => text.to_string(),
        };
        let is_argument = category == Category::Symbol;
        // The texts of arguments must leave room for the names of regions.
        let limit = if is_argument {
            self.max_names / 2
        } else {
            self.max_names
        };
        let key = (category, full_text);
        if self.known.len() >= limit && !self.known.contains(&key) {
            self.folded += 1;
            return part.name(category, OTHER);
        }
        let name = if is_argument {
            part.program_text(&key.1)
        } else {
            part.name(category, &key.1)
        };
        if !self.known.insert(key) {
            return name;
        }
        self.repaired += u64::from(text.as_bytes() != bytes);
        if let Some(CodeAddress { pid, path, address }) = code
            && let Some(file) = source_lines::open_as_process(pid, path)
        {
            let (text, path) = (text.into(), path.into());
            self.line_finder.request(LineRequest {
                name,
                category,
                text,
                path,
                file,
                address,
            });
        }
        name
    }

    /// Returns the id of a Python function that starts at `line` of the file at `path`.
    pub fn python_function(
        &mut self,
        name: &[u8],
        path: &str,
        line: u32,
        part: &mut PartWriter,
    ) -> NameId {
        let text = String::from_utf8_lossy(name);
        let key = (Category::Python, format!("{text} {path}:{line}"));
        if self.known.len() >= self.max_names && !self.known.contains(&key) {
            self.folded += 1;
            return part.name(Category::Python, OTHER);
        }
        let is_new = self.known.insert(key);
        self.repaired += u64::from(is_new && text.as_bytes() != name);
        let file = part.name(Category::Symbol, path);
        let declaration = Declaration {
            module: file,
            file: Some(file),
            line,
            address: 0,
        };
        part.function(Category::Python, &text, declaration)
    }

    /// Stores the source lines that have been found so far.
    pub fn store_source_lines(&mut self, part: &mut PartWriter) {
        for found in self.line_finder.answers() {
            found.store(part);
        }
    }

    /// Waits for the last source lines, and stores the gaps for names that were changed.
    pub fn finish(&mut self, part: &mut PartWriter) {
        let waited = self
            .line_finder
            .finish(SOURCE_LINE_TIMEOUT, |found| found.store(part));
        if waited.is_err() {
            part.add_gap(Gap::new(
                "region_lines_timed_out",
                "Some regions have addresses in place of their source lines, as reading debug \
                 information took too long. Keep it on faster storage, or build with -g1",
            ));
        }
        add_counted_gap(
            part,
            "region_names_not_utf8",
            self.repaired,
            "name(s) of regions are not UTF-8, and have their other bytes replaced",
        );
        add_counted_gap(
            part,
            "too_many_region_names",
            self.folded,
            "regions or arguments stand as [other], as there are too many names. Keep numbers out of them",
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestRun;

    #[test]
    fn names_beyond_the_limit_are_folded_and_known_ones_are_not() {
        let (run, mut part) = TestRun::create();
        let mut names = RegionNames {
            max_names: 2,
            ..RegionNames::default()
        };
        let ids = [b"a", b"b", b"c", b"d", b"a"]
            .map(|text| names.id(Category::User, text, None, &mut part));
        let other = part.name(Category::User, OTHER);
        assert_eq!(ids[2..], [other, other, ids[0]]);
        names.finish(&mut part);
        assert_eq!(run.gaps_after(part), ["too_many_region_names 2"]);
    }

    #[test]
    fn arguments_leave_room_for_the_names_of_regions() {
        let (_run, mut part) = TestRun::create();
        let mut names = RegionNames {
            max_names: 2,
            ..RegionNames::default()
        };
        for argument in [b"1", b"2", b"3"] {
            names.id(Category::Symbol, argument, None, &mut part);
        }
        let region = names.id(Category::User, b"step", None, &mut part);
        assert_eq!(region, part.name(Category::User, "step"));
    }

    #[test]
    fn a_name_that_is_not_utf8_is_counted_once() {
        let (run, mut part) = TestRun::create();
        let mut names = RegionNames::default();
        names.id(Category::User, b"a\xff", None, &mut part);
        names.id(Category::User, b"a\xff", None, &mut part);
        names.finish(&mut part);
        assert_eq!(run.gaps_after(part), ["region_names_not_utf8 1"]);
    }

    #[test]
    fn a_name_keeps_its_address_if_its_binary_is_gone() {
        let (_run, mut part) = TestRun::create();
        let code = CodeAddress {
            pid: 0,
            path: Path::new("/no/such/app"),
            address: 0x12,
        };
        let id = RegionNames::default().id(Category::OpenMp, b"loop", Some(code), &mut part);
        assert_eq!(id, part.name(Category::OpenMp, "loop app+0x12"));
    }
}
