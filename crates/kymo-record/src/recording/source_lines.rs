//! Finds the function and the source line behind a region's name that mentions an address, so that
//! `parallel app+0x12a0` becomes `parallel solve (grid.c:41)`.
//!
//! Reading debug information can take seconds, so [`serve`] runs on a worker thread.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender};

use kymo_linux::mapping;
use kymo_store::{Category, NameId, PartWriter, file_name};
use kymo_symbols::{SourceFrame, SourceIndex};
use rustc_hash::FxHashMap;

/// A stored name whose address is to be looked up.
pub struct LineRequest {
    pub name: NameId,
    pub category: Category,
    /// The name without its address.
    pub text: String,
    /// The path of the binary that holds the address.
    pub path: PathBuf,
    /// That binary, which was opened while its process lived.
    pub file: File,
    pub address: u64,
}

/// The text that is to be shown in place of a stored name.
pub struct NameWithLine {
    name: NameId,
    category: Category,
    text: String,
}

impl NameWithLine {
    /// Stores the text as an alias of the name.
    pub fn store(self, part: &mut PartWriter) {
        let better = part.name(self.category, &self.text);
        part.alias(self.name, better);
    }
}

/// Opens the file that the process `pid` sees at `path`, or if that has ended, the one that we see.
pub fn open_as_process(pid: u32, path: &Path) -> Option<File> {
    let base = if path.is_absolute() { "root" } else { "cwd" };
    let relative = path.strip_prefix("/").unwrap_or(path);
    let through_process = Path::new(&format!("/proc/{pid}/{base}")).join(relative);
    [&through_process, path]
        .into_iter()
        // Opening a pipe or a device could wait for ever.
        .filter(|candidate| candidate.is_file())
        .find_map(|candidate| File::open(candidate).ok())
}

/// Answers the requests whose addresses can be found, until there are no more.
pub fn serve(requests: &Receiver<LineRequest>, answers: &Sender<NameWithLine>) {
    let mut indexes = FxHashMap::default();
    for LineRequest {
        name,
        category,
        text,
        path,
        file,
        address,
    } in requests
    {
        let find = || {
            let index = indexes
                .entry(path.clone())
                .or_insert_with(|| load_index(&path, file));
            index.as_mut()?.frames(address).into_iter().next()
        };
        // Damaged debug information must not cost the other names their lines.
        if let Ok(Some(frame)) = catch_unwind(AssertUnwindSafe(find)) {
            let text = format!("{text} {}", describe(&frame, address));
            let _ = answers.send(NameWithLine {
                name,
                category,
                text,
            });
        }
    }
}

fn load_index(path: &Path, file: File) -> Option<SourceIndex> {
    let code = mapping::code_file(path, file).ok()?;
    // SAFETY: `code_file` has made this process survive a mapped file that shrinks.
    let mut index = unsafe { SourceIndex::open(code.into()) };
    index.load_dwarf();
    Some(index)
}

fn describe(frame: &SourceFrame, address: u64) -> String {
    // GCC moves a construct's code into a function that is named after the one it was written in.
    let function = frame.function.split("._omp_fn.").next().unwrap_or_default();
    match &frame.file {
        Some(file) if frame.line > 0 => format!("{function} ({}:{})", file_name(file), frame.line),
        // Without a line, the address tells a function's regions apart.
        _ => format!("{function} ({address:#x})"),
    }
}
