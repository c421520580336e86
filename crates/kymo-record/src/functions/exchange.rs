//! The recorder's side of patching one process. `kymo_abi::handshake` shows the steps.

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use kymo_abi::handshake::{Frame, Step};
use kymo_patch::{Linked, Placement};
use kymo_symbols::CodeFile;

use super::modules::{Modules, Planned};
use crate::sampling::{Hint, Hints, Trampolines};
use crate::{clock, proc};

const PATIENCE: Duration = Duration::from_secs(60);

pub fn serve(mut socket: UnixStream, pid: u32, modules: &Modules, hints: &Hints) {
    let mut serve_all = || -> io::Result<()> {
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        let maps = fs::read(format!("/proc/{pid}/maps"))?;
        // The agent hangs up after its last module.
        while let Ok([bias, address, is_executable, probe]) = receive(&mut socket, Step::Module) {
            let mapped = proc::mappings(&maps).find(|it| it.addresses.contains(&address));
            let planned =
                mapped.and_then(|it| modules.plan(it.path, is_executable != 0, || it.open(pid)));
            match planned.filter(|it| !it.plan.is_empty()) {
                None => send(&mut socket, Step::Skip, 0, &[])?,
                Some(planned) => {
                    let placement = Placement { bias, area: 0, probe, first_id: planned.first_id };
                    let applied = apply(&mut socket, &planned, placement, |area, linked| {
                        hints.send(clock::now(), || {
                            Hint::Trampolines(pid, trampolines(area, linked).into())
                        });
                    });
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

fn trampolines(area: u64, linked: &Linked) -> Trampolines {
    let code = CodeFile::generated(linked.area.clone(), linked.unwind_index as u64);
    Trampolines {
        addresses: area..area + linked.area.len() as u64,
        code,
        hops: linked.hops.clone(),
    }
}

/// `on_linked` comes before the code can run. The inner error says why the module is unchanged.
fn apply(
    socket: &mut UnixStream,
    planned: &Planned,
    placement: Placement,
    on_linked: impl FnOnce(u64, &Linked),
) -> io::Result<Result<(), String>> {
    send(socket, Step::Reserve, planned.plan.area_bytes() as u64, &[])?;
    let [area, ..] = receive(socket, Step::Reserved)?;
    if area == 0 {
        return Ok(Err("there is no free address space within 2 GiB of it".into()));
    }
    let linked = planned.plan.link(Placement { area, ..placement });
    on_linked(area, &linked);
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
