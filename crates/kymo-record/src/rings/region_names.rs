//! The names that programs and their runtimes give to regions. Where one mentions a place in the
//! code, its source is found on another thread, as that can take seconds.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use kymo_store::{Category, Declaration, NameId, PartWriter, file_name};
use kymo_symbols::SourceIndex;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::news::Mailbox;
use crate::news::News;

/// A program may put a step's number into each name.
const MAX_NAMES: usize = 200_000;
const PATIENCE: Duration = Duration::from_secs(20);

struct Request {
    name: NameId,
    category: Category,
    text: String,
    path: PathBuf,
    file: File,
    address: u64,
}

pub struct Names {
    mailbox: Mailbox,
    known: FxHashSet<(Category, String)>,
    /// The way to the thread, and a channel that closes when that is done.
    finder: Option<(Sender<Request>, Receiver<()>)>,
    /// How many distinct ones were not UTF-8, and how many came after there were too many.
    pub mangled: u64,
    pub folded: u64,
}

impl Names {
    pub fn new(mailbox: Mailbox) -> Self {
        Self {
            mailbox,
            known: FxHashSet::default(),
            finder: None,
            mangled: 0,
            folded: 0,
        }
    }

    /// `source` has a process, the path of one of its files, and an address there.
    pub fn id(
        &mut self,
        category: Category,
        bytes: &[u8],
        source: Option<(u32, &[u8], u64)>,
        part: &mut PartWriter,
    ) -> NameId {
        let text = String::from_utf8_lossy(bytes);
        let source = source
            .map(|(pid, path, address)| (open(pid, Path::new(OsStr::from_bytes(path))), address));
        let key = match &source {
            Some(((path, _), address)) => (
                category,
                format!("{text} {}+{address:#x}", file_name(&path.to_string_lossy())),
            ),
            None => (category, text.to_string()),
        };
        // The texts of arguments must leave room for the names of regions.
        let limit = if category == Category::Symbol {
            MAX_NAMES / 2
        } else {
            MAX_NAMES
        };
        if self.known.len() >= limit && !self.known.contains(&key) {
            self.folded += 1;
            return part.name(category, "[other]");
        }
        let name = match category {
            Category::Symbol => part.program_text(&key.1),
            _ => part.name(category, &key.1),
        };
        if self.known.insert(key) {
            self.mangled += u64::from(text.as_bytes() != bytes);
            if let Some(((path, Some(file)), address)) = source {
                self.ask(Request {
                    name,
                    category,
                    text: text.into(),
                    path,
                    file,
                    address,
                });
            }
        }
        name
    }

    /// The name of a Python function that starts at `line` of the file at `path`.
    pub fn python_function(
        &mut self,
        name: &[u8],
        path: &str,
        line: u32,
        part: &mut PartWriter,
    ) -> NameId {
        let text = String::from_utf8_lossy(name);
        let key = (Category::Python, format!("{text} {path}:{line}"));
        if self.known.len() >= MAX_NAMES && !self.known.contains(&key) {
            self.folded += 1;
            return part.name(Category::Python, "[other]");
        }
        self.mangled += u64::from(self.known.insert(key) && text.as_bytes() != name);
        let file = part.name(Category::Symbol, path);
        let declaration = Declaration {
            module: file,
            file: Some(file),
            line,
            address: 0,
        };
        part.function(Category::Python, &text, declaration)
    }

    fn ask(&mut self, request: Request) {
        let (requests, _) = self.finder.get_or_insert_with(|| {
            let ((requests, inbox), (alive, done), mailbox) =
                (mpsc::channel(), mpsc::channel(), self.mailbox.clone());
            // Without the thread, names keep their addresses.
            let _ = std::thread::Builder::new()
                .name("kymo-sources".into())
                .spawn(move || find_sources(&inbox, &mailbox, alive));
            (requests, done)
        });
        let _ = requests.send(request);
    }

    /// Returns once all sources have been posted, or that has taken too long.
    pub fn finish(&mut self) {
        let end = self
            .finder
            .take()
            .map(|(_, done)| done)
            .map(|done| done.recv_timeout(PATIENCE));
        if end == Some(Err(mpsc::RecvTimeoutError::Timeout)) {
            self.mailbox.gap("Some regions have addresses in place of their source lines, as reading debug information took too long. Keep it on faster storage, or build with -g1".into());
        }
    }
}

/// As the process sees it, while that lives.
fn open(pid: u32, path: &Path) -> (PathBuf, Option<File>) {
    let through = |link: &str| {
        Path::new(&format!("/proc/{pid}/{link}")).join(path.strip_prefix("/").unwrap_or(path))
    };
    let own = through(if path.is_absolute() { "root" } else { "cwd" });
    // Opening a pipe or a device could wait for ever.
    let file = [&own, path]
        .into_iter()
        .filter(|it| it.is_file())
        .find_map(|it| File::open(it).ok());
    (path.into(), file)
}

fn find_sources(inbox: &Receiver<Request>, mailbox: &Mailbox, _alive: Sender<()>) {
    let mut indexes = FxHashMap::default();
    for Request {
        name,
        category,
        text,
        path,
        file,
        address,
    } in inbox
    {
        let find = || {
            let index = indexes.entry(path.clone()).or_insert_with(|| {
                // SAFETY: the file comes through `mapping`, which sees to that.
                let mut index = unsafe {
                    SourceIndex::open(kymo_linux::mapping::code_file(&path, file).ok()?.into())
                };
                index.load_dwarf();
                Some(index)
            });
            index.as_mut()?.frames(address).into_iter().next()
        };
        if let Ok(Some(frame)) = catch_unwind(AssertUnwindSafe(find)) {
            // Without a line, the address tells a function's regions apart.
            let place = frame
                .file
                .filter(|_| frame.line > 0)
                .map_or(format!("{address:#x}"), |file| {
                    format!("{}:{}", file_name(&file), frame.line)
                });
            // GCC moves a construct's code into a function that is named after its own.
            let function = frame.function.split("._omp_fn.").next().unwrap_or_default();
            let text = format!("{text} {function} ({place})");
            mailbox.post(&mut vec![News::BetterName {
                name,
                category,
                text,
            }]);
        }
    }
}
