//! Names generated code from the map that its compiler writes for perf.

use std::fs::File;
use std::io::BufReader;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use kymo_store::LocationId;
use kymo_symbols::{JitMap, SourceFrame};

use crate::news::News;
use crate::proc;

#[derive(Default)]
pub struct Jit {
    file: Option<File>,
    map: JitMap,
    has_ended: bool,
    /// A compiler may list its code some time after it runs.
    pub unnamed: Vec<(LocationId, u64)>,
}

impl Jit {
    /// It is not once its process has been gone for two such looks.
    pub fn is_still_needed(&mut self, pid: u32, news: &mut Vec<News>) -> bool {
        let had_ended = std::mem::replace(&mut self.has_ended, crate::target::is_gone(pid));
        if had_ended {
            self.name(pid, true, news);
        }
        !had_ended
    }

    pub fn name(&mut self, pid: u32, is_last: bool, news: &mut Vec<News>) {
        self.file = self.file.take().or_else(|| open_jit_map(pid));
        self.file.take_if(|file| self.map.read(BufReader::new(file)).is_err());
        if is_last {
            self.map.end_line();
        }
        self.unnamed.retain(|(location, address)| {
            let name = self.map.name_at(*address).or(is_last.then_some("[jit]"));
            let frame =
                name.map(|it| SourceFrame { function: it.into(), ..SourceFrame::default() });
            news.extend(frame.map(|frame| News::Frames(*location, vec![frame])));
            name.is_none()
        });
    }
}

/// In a container, the process has another id and another `/tmp`.
fn open_jit_map(pid: u32) -> Option<File> {
    let status = proc::text(format!("/proc/{pid}/status")).unwrap_or_default();
    let inside = crate::namespaces::ids_in(&status).last();
    let inside = inside.map(|id| format!("/proc/{pid}/root/tmp/perf-{id}.map"));
    let user = rustix::process::geteuid().as_raw();
    inside.into_iter().chain([format!("/tmp/perf-{pid}.map")]).find_map(|path| {
        // Anyone can put a link, a pipe or their own text under that name.
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file = File::options().read(true).custom_flags(flags).open(path).ok()?;
        let found = file.metadata().ok()?;
        let owners = [Some(user.into()), proc::field(&status, "Uid")];
        (found.is_file() && owners.contains(&Some(found.uid().into()))).then_some(file)
    })
}
