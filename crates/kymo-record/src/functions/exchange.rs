//! The recorder's side of patching one process. `kymo_abi::handshake` shows the steps.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kymo_abi::handshake::{Frame, Step};
use kymo_patch::Placement;

use super::modules::{Modules, Planned};

const PATIENCE: Duration = Duration::from_secs(60);

pub fn serve(mut socket: UnixStream, pid: u32, modules: &Modules) {
    let mut serve_all = || -> io::Result<()> {
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        let maps = fs::read(format!("/proc/{pid}/maps"))?;
        // The agent hangs up after its last module.
        while let Ok([bias, address, is_executable, probe]) = receive(&mut socket, Step::Module) {
            let planned = mapped_file(&maps, address).and_then(|path| {
                let is_executable = is_executable != 0;
                modules.plan(path, is_executable, || open(pid, path, is_executable))
            });
            match planned.filter(|it| !it.plan.is_empty()) {
                None => send(&mut socket, Step::Skip, 0, &[])?,
                Some(planned) => {
                    let placement = Placement { bias, area: 0, probe, first_id: planned.first_id };
                    let applied = apply(&mut socket, &planned, placement);
                    modules.note_result(
                        &planned,
                        applied.unwrap_or_else(|error| {
                            Err(format!("its process ended or gave up waiting ({error})"))
                        }),
                    );
                }
            }
        }
        Ok(())
    };
    if let Err(error) = serve_all() {
        modules.gap(format!("A process ran with some of its functions untraced: {error}"));
    }
}

/// The inner error says why the agent left the module unchanged.
fn apply(
    socket: &mut UnixStream,
    planned: &Planned,
    placement: Placement,
) -> io::Result<Result<(), String>> {
    send(socket, Step::Reserve, planned.plan.area_bytes() as u64, &[])?;
    let [area, ..] = receive(socket, Step::Reserved)?;
    if area == 0 {
        return Ok(Err("there is no free address space within 2 GiB of it".into()));
    }
    let linked = planned.plan.link(Placement { area, ..placement });
    send(socket, Step::Code, linked.unwind_index as u64, &linked.area)?;
    send(socket, Step::Patches, 0, &linked.patches)?;
    Ok(match receive(socket, Step::Applied)?[0] as i32 {
        0 => Ok(()),
        libc::ESTALE => {
            Err("its code in memory differs from the file. Remove other tools that patch it".into())
        }
        error => Err(format!(
            "the system forbids changing its code: {}. Check SELinux and similar policies",
            io::Error::from_raw_os_error(error)
        )),
    })
}

fn send(socket: &mut UnixStream, step: Step, word: u64, payload: &[u8]) -> io::Result<()> {
    let frame = Frame { payload_bytes: payload.len() as u32, ..Frame::new(step, word) };
    socket.write_all(&frame.encode())?;
    socket.write_all(payload)
}

fn receive(socket: &mut UnixStream, step: Step) -> io::Result<[u64; 4]> {
    let mut bytes = [0; Frame::BYTES];
    socket.read_exact(&mut bytes)?;
    let frame = Frame::decode(&bytes).filter(|frame| frame.step == step);
    Ok(frame.ok_or(io::ErrorKind::InvalidData)?.words)
}

/// The path in the line of `/proc/PID/maps` that holds `address`.
fn mapped_file(maps: &[u8], address: u64) -> Option<&Path> {
    maps.split(|byte| *byte == b'\n').find_map(|line| {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
        let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        let path = fields.nth(4)?.trim_ascii_start();
        range.contains(&address).then(|| Path::new(std::ffi::OsStr::from_bytes(path)))
    })
}

/// Opens a file as the process sees it, which may be from inside a container.
fn open(pid: u32, path: &Path, is_executable: bool) -> io::Result<File> {
    let process = PathBuf::from(format!("/proc/{pid}"));
    File::open(process.join("root").join(path.strip_prefix("/").unwrap_or(path))).or_else(|_| {
        // The executable may have been deleted, and some sandboxes hide `root`.
        File::open(if is_executable { process.join("exe") } else { path.into() })
    })
}
