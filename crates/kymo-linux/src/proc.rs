//! Reads `/proc`. Whatever has ended, or is hidden from us, is absent.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// A thread, by its system ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

impl Task {
    pub fn main(pid: u32) -> Self {
        Self { pid, tid: pid }
    }

    pub fn path(self, file: &str) -> String {
        format!("/proc/{}/task/{}/{file}", self.pid, self.tid)
    }

    pub fn has_ended(self) -> bool {
        Stat::read(self.path("stat")).is_none_or(|it| it.has_ended())
    }

    pub fn name(self) -> String {
        text(self.path("comm"))
            .unwrap_or_default()
            .trim_end_matches('\n')
            .into()
    }
}

pub fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into())
}

/// A file that holds one number.
pub fn number<T: std::str::FromStr>(path: impl AsRef<Path>) -> Option<T> {
    text(path)?.trim().parse().ok()
}

/// The number after `key` in lines of `key: number unit`.
pub fn field(text: &str, key: &str) -> Option<u64> {
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

/// One that a process was started with.
pub fn variable(pid: u32, name: &str) -> Option<String> {
    let all = text(format!("/proc/{pid}/environ"))?;
    all.split('\0')
        .find_map(|it| it.strip_prefix(name)?.strip_prefix('='))
        .map(Into::into)
}

/// The names in a folder, in order.
pub fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries
        .map(|it| it.file_name().to_string_lossy().into())
        .collect();
    names.sort();
    names
}

/// The main thread first, and the others by id.
pub fn tasks(pid: u32) -> Vec<Task> {
    let names = names_in(format!("/proc/{pid}/task"));
    let mut tasks: Vec<_> = names
        .iter()
        .filter_map(|name| {
            Some(Task {
                pid,
                tid: name.parse().ok()?,
            })
        })
        .collect();
    tasks.sort_by_key(|task| task.tid.wrapping_sub(pid));
    tasks
}

/// The file name of a process's executable, and its arguments.
pub fn command(pid: u32) -> Option<(String, Vec<String>)> {
    let executable = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    let arguments = text(format!("/proc/{pid}/cmdline")).filter(|it| !it.is_empty())?;
    let arguments = arguments.split_terminator('\0').map(Into::into).collect();
    Some((executable.file_name()?.to_string_lossy().into(), arguments))
}

/// This process, its parent, and so on, without the first process of the namespace.
pub fn ancestry() -> impl Iterator<Item = u32> {
    const MAX_DEPTH: usize = 16;
    let parent = |pid: &u32| Some(Stat::of(*pid)?.number(4)? as u32).filter(|parent| *parent > 1);
    std::iter::successors(Some(std::process::id()), parent).take(MAX_DEPTH)
}

/// A `stat` file.
pub struct Stat(Vec<String>);

impl Stat {
    pub fn read(path: String) -> Option<Self> {
        Some(Self(
            text(path)?
                .rsplit_once(')')?
                .1
                .split_whitespace()
                .map(Into::into)
                .collect(),
        ))
    }

    pub fn of(pid: u32) -> Option<Self> {
        Self::read(format!("/proc/{pid}/stat"))
    }

    pub fn is_in(&self, state: &str) -> bool {
        self.0.first().is_some_and(|it| it == state)
    }

    pub fn has_ended(&self) -> bool {
        self.is_in("Z") || self.is_in("X")
    }

    /// A field, by its number in proc(5).
    pub fn number(&self, field: usize) -> Option<u64> {
        self.0.get(field - 3)?.parse().ok()
    }
}

/// A piece of a file, or of anonymous memory, in a process.
#[derive(Clone)]
pub struct Mapped<'a> {
    pub addresses: std::ops::Range<u64>,
    pub offset: u64,
    pub inode: u64,
    pub is_code: bool,
    pub path: &'a Path,
}

/// A process's `maps`. Those of a main thread that has ended are empty, though others run on.
pub fn maps(pid: u32) -> Vec<u8> {
    let read = |task: Task| fs::read(task.path("maps")).ok().filter(|it| !it.is_empty());
    read(Task::main(pid))
        .or_else(|| tasks(pid).into_iter().find_map(read))
        .unwrap_or_default()
}

/// The lines of a `maps` file.
pub fn mappings(maps: &[u8]) -> impl Iterator<Item = Mapped<'_>> {
    maps.split(|byte| *byte == b'\n').filter_map(|line| {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let [range, access, offset, _, inode] =
            [(); 5].map(|()| fields.next().and_then(|it| str::from_utf8(it).ok()));
        let (hex, (start, end)) = (
            |it| u64::from_str_radix(it, 16).ok(),
            range?.split_once('-')?,
        );
        Some(Mapped {
            addresses: hex(start)?..hex(end)?,
            offset: hex(offset?)?,
            inode: inode?.parse().ok()?,
            is_code: access?.contains('x'),
            path: Path::new(OsStr::from_bytes(
                fields.next().unwrap_or_default().trim_ascii_start(),
            )),
        })
    })
}

impl Mapped<'_> {
    /// Opens the file as the process sees it, which may be from a container or after its removal.
    pub fn open(&self, pid: u32) -> std::io::Result<fs::File> {
        use std::os::unix::fs::MetadataExt;
        let (process, path) = (format!("/proc/{pid}"), self.path);
        let inside = Path::new(&process)
            .join("root")
            .join(path.strip_prefix("/").unwrap_or(path));
        let others = [
            format!(
                "{process}/map_files/{:x}-{:x}",
                self.addresses.start, self.addresses.end
            ),
            format!("{process}/exe"),
        ];
        let all = [&inside, path]
            .into_iter()
            .chain(others.iter().map(Path::new));
        let is_it = |path: &&Path| {
            path.metadata()
                .is_ok_and(|it| it.is_file() && it.ino() == self.inode)
        };
        // Layered file systems may number a file differently in the two places.
        let by_name = [&inside, path].into_iter().filter(|it| it.is_file());
        // The ways through `/proc` close as the process ends, and then the next is tried.
        let mut opened = Err(std::io::ErrorKind::NotFound.into());
        for candidate in all.filter(is_it).chain(by_name) {
            opened = fs::File::open(candidate);
            if opened.is_ok() || candidate.exists() {
                break;
            }
        }
        opened
    }
}

/// What tells one file from another, and from its own earlier contents.
pub fn file_identity(file: &fs::File) -> std::io::Result<[u64; 4]> {
    use std::os::unix::fs::MetadataExt;
    let it = file.metadata()?;
    Ok([
        it.dev(),
        it.ino(),
        it.size(),
        (it.ctime() * 1_000_000_000 + it.ctime_nsec()) as u64,
    ])
}

/// The members of a list such as `0-3,8`.
pub fn ranges(list: &str) -> Option<Vec<std::ops::RangeInclusive<u32>>> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').map(range).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mapped_file_opens_at_any_moment_of_its_process_ending() {
        let maps = std::fs::read("/proc/self/maps").unwrap();
        let own = super::mappings(&maps).find(|it| it.is_code).unwrap();
        for _ in 0..200 {
            let mut child = std::process::Command::new("true").spawn().unwrap();
            while child.try_wait().unwrap().is_none() {
                own.open(child.id()).unwrap();
            }
        }
    }
}
