//! Names code that a JIT compiler has generated, from the file `/tmp/perf-PID.map` that such
//! compilers write for profilers.
//!
//! Compilers reuse addresses, and a map has no times. So the map is read as samples come in, and an
//! address gets a new location (a numbered place in the code) whenever the map gives it another
//! name.

use std::fs::File;
use std::io::BufReader;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use kymo_store::LocationId;
use kymo_symbols::{PerfMap, SourceFrame};
use rustc_hash::FxHashMap;

use crate::events::SamplerEvent;
use kymo_linux::proc;

/// The generated code of one process, from one `exec` to the next.
#[derive(Default)]
pub struct GeneratedCode {
    pub pid: u32,
    file: Option<File>,
    map: PerfMap,
    /// Whether the map has been read since the samples that are being unwound were taken.
    pub is_current: bool,
    /// The latest location of each sampled address.
    locations: FxHashMap<u64, JitLocation>,
    /// The addresses that the map does not list yet. A compiler may list code some time after it runs.
    unnamed: Vec<u64>,
}

struct JitLocation {
    id: LocationId,
    name: Option<Box<str>>,
}

impl JitLocation {
    /// Gives the location its name, if there is one, and announces that in `events`.
    fn set_name(&mut self, name: Option<&str>, events: &mut Vec<SamplerEvent>) {
        if let Some(name) = name {
            self.name = Some(name.into());
            let frame = SourceFrame {
                function: name.into(),
                ..SourceFrame::default()
            };
            events.push(SamplerEvent::Frames(self.id, vec![frame]));
        }
    }
}

impl GeneratedCode {
    pub fn new(pid: u32) -> Self {
        Self {
            pid,
            ..Self::default()
        }
    }

    /// Whether the process has written a map.
    pub fn has_map(&self) -> bool {
        self.file.is_some()
    }

    /// The location of `address`, if it has one for the code that lies there now.
    pub fn location(&mut self, address: u64, events: &mut Vec<SamplerEvent>) -> Option<LocationId> {
        if !self.is_current {
            self.is_current = true;
            self.read_map();
        }
        let name = self.map.name_at(address);
        let location = self.locations.get_mut(&address)?;
        if location.name.is_none() {
            location.set_name(name, events);
        }
        (location.name.as_deref() == name).then_some(location.id)
    }

    /// Makes `id` the location of `address` from now on.
    pub fn add_location(&mut self, address: u64, id: LocationId, events: &mut Vec<SamplerEvent>) {
        let mut location = JitLocation { id, name: None };
        location.set_name(self.map.name_at(address), events);
        if location.name.is_none() {
            self.unnamed.push(address);
        }
        self.locations.insert(address, location);
    }

    /// Names the locations that the map has come to list. `is_last` calls the rest `[jit]`.
    pub fn name_late(&mut self, is_last: bool, events: &mut Vec<SamplerEvent>) {
        if self.unnamed.is_empty() || !self.read_map() && !is_last {
            return;
        }
        if is_last {
            self.map.end_line();
        }
        let fallback = is_last.then_some("[jit]");
        self.unnamed
            .retain(|address| match self.locations.get_mut(address) {
                Some(location) if location.name.is_none() => {
                    location.set_name(self.map.name_at(*address).or(fallback), events);
                    location.name.is_none()
                }
                _ => false,
            });
    }

    /// Reads what has been added to the map. Returns whether there is a map.
    fn read_map(&mut self) -> bool {
        self.file = self.file.take().or_else(|| open_jit_map(self.pid));
        self.file
            .as_ref()
            .is_some_and(|file| self.map.read(BufReader::new(file)).is_ok())
    }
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

    /// Tells the user which flags give this runtime's code names and callers.
    pub fn advice(self) -> &'static str {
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

/// Opens the map of a process. In a container, the process has another id and another `/tmp`.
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The code of a process that does not exist, so that only the test adds to its map.
    fn generated_code() -> GeneratedCode {
        GeneratedCode::new(u32::MAX)
    }

    fn names(events: &[SamplerEvent]) -> Vec<(u32, &str)> {
        let mut names = Vec::new();
        for event in events {
            if let SamplerEvent::Frames(location, frames) = event {
                names.push((location.0, frames[0].function.as_str()));
            }
        }
        names
    }

    #[test]
    fn a_reused_address_needs_a_new_location() {
        let (mut code, mut events) = (generated_code(), Vec::new());
        code.map.read(&b"1000 20 first\n"[..]).unwrap();
        code.add_location(0x1008, LocationId(1), &mut events);
        assert_eq!(code.location(0x1008, &mut events), Some(LocationId(1)));
        code.map.read(&b"1000 40 second\n"[..]).unwrap();
        assert_eq!(code.location(0x1008, &mut events), None);
        assert_eq!(names(&events), [(1, "first")]);
    }

    #[test]
    fn code_that_is_listed_late_is_named_then_and_the_rest_at_the_end() {
        let (mut code, mut events) = (generated_code(), Vec::new());
        code.add_location(0x1008, LocationId(1), &mut events);
        code.add_location(0x2008, LocationId(2), &mut events);
        code.map.read(&b"1000 20 late\n"[..]).unwrap();
        assert_eq!(code.location(0x1008, &mut events), Some(LocationId(1)));
        code.name_late(true, &mut events);
        assert_eq!(names(&events), [(1, "late"), (2, "[jit]")]);
    }
}
