//! Names generated code from the map that its compiler writes for perf.
//!
//! Compilers reuse addresses, and a map has no times. So it is read as samples come in, and an
//! address gets a new location whenever the map gives it another name.

use std::fs::File;
use std::io::BufReader;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use kymo_store::LocationId;
use kymo_symbols::{PerfMap, SourceFrame};
use rustc_hash::FxHashMap;

use crate::events::SamplerEvent;
use kymo_linux::proc;

/// The generated code of one process image.
pub struct Jit {
    pub pid: u32,
    file: Option<File>,
    map: PerfMap,
    /// Whether the map has been read since the samples that are being unwound were taken.
    pub is_current: bool,
    /// By address, with its name. A compiler may list its code some time after it runs.
    locations: FxHashMap<u64, (LocationId, Option<Box<str>>)>,
    unnamed: Vec<u64>,
}

impl Jit {
    pub fn new(pid: u32) -> Self {
        let (map, locations, unnamed) = Default::default();
        Self {
            pid,
            file: None,
            map,
            is_current: false,
            locations,
            unnamed,
        }
    }

    pub fn has_map(&self) -> bool {
        self.file.is_some()
    }

    /// The location of `address`, if it has one for the code that lies there now.
    pub fn location(&mut self, address: u64, news: &mut Vec<SamplerEvent>) -> Option<LocationId> {
        if !std::mem::replace(&mut self.is_current, true) {
            self.read_map();
        }
        let name = self.map.name_at(address);
        match self.locations.get_mut(&address)? {
            (location, known @ None) => {
                news.extend(name.map(|name| frames(*location, name)));
                *known = name.map(Into::into);
                Some(*location)
            }
            (location, known) => (known.as_deref() == name).then_some(*location),
        }
    }

    pub fn add_location(
        &mut self,
        address: u64,
        location: LocationId,
        news: &mut Vec<SamplerEvent>,
    ) {
        let name = self.map.name_at(address);
        match name {
            Some(name) => news.push(frames(location, name)),
            None => self.unnamed.push(address),
        }
        self.locations
            .insert(address, (location, name.map(Into::into)));
    }

    /// Names the locations that the map has come to list. `is_last` calls the rest `[jit]`.
    pub fn name_late(&mut self, is_last: bool, news: &mut Vec<SamplerEvent>) {
        if self.unnamed.is_empty() || !self.read_map() && !is_last {
            return;
        }
        if is_last {
            self.map.end_line();
        }
        self.unnamed.retain(|address| {
            let Some((location, known @ None)) = self.locations.get_mut(address) else {
                return false;
            };
            *known = self
                .map
                .name_at(*address)
                .or(is_last.then_some("[jit]"))
                .map(Into::into);
            news.extend(known.as_ref().map(|name| frames(*location, name)));
            known.is_none()
        });
    }

    /// Says whether there is a map.
    fn read_map(&mut self) -> bool {
        self.file = self.file.take().or_else(|| open_jit_map(self.pid));
        self.file
            .as_ref()
            .is_some_and(|file| self.map.read(BufReader::new(file)).is_ok())
    }
}

fn frames(location: LocationId, name: &str) -> SamplerEvent {
    SamplerEvent::Frames(
        location,
        vec![SourceFrame {
            function: name.into(),
            ..SourceFrame::default()
        }],
    )
}

/// A runtime that names its code only if it is asked to.
#[derive(Clone, Copy, PartialEq)]
pub enum JitRuntime {
    Java,
    Node,
}

impl JitRuntime {
    /// The runtime that a binary with this file name holds.
    pub fn of(file_name: &str) -> Option<Self> {
        match file_name {
            "libjvm.so" => Some(Self::Java),
            "node" | "nodejs" => Some(Self::Node),
            name => name.starts_with("libnode.so").then_some(Self::Node),
        }
    }

    pub fn gap(self) -> &'static str {
        match self {
            Self::Java => {
                "Java's compiled methods lack names or callers. For both, start it with \
                 -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit"
            }
            Self::Node => {
                "Node's JavaScript functions lack names. For names and whole stacks, start it with \
                 --perf-basic-prof --interpreted-frames-native-stack"
            }
        }
    }
}

/// In a container, the process has another id and another `/tmp`.
fn open_jit_map(pid: u32) -> Option<File> {
    let status = proc::text(format!("/proc/{pid}/status")).unwrap_or_default();
    let inside = kymo_linux::namespaces::ids_in(&status).last();
    let inside = inside.map(|id| format!("/proc/{pid}/root/tmp/perf-{id}.map"));
    let user = rustix::process::geteuid().as_raw();
    inside
        .into_iter()
        .chain([format!("/tmp/perf-{pid}.map")])
        .find_map(|path| {
            // Anyone can put a link, a pipe or their own text under that name.
            let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
            let file = File::options()
                .read(true)
                .custom_flags(flags)
                .open(path)
                .ok()?;
            let found = file.metadata().ok()?;
            let owners = [Some(user.into()), proc::field(&status, "Uid")];
            (found.is_file() && owners.contains(&Some(found.uid().into()))).then_some(file)
        })
}
