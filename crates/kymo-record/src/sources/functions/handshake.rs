//! The recorder's side of patching one process. `kymo_abi::handshake` shows the steps.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use kymo_abi::handshake::{self, Applied, CodePatch, ModuleOffer, Reserve, Reserved, Skip};
use kymo_patch::{Linked, Patches, Placement};
use kymo_symbols::CodeFile;

use crate::ipc::listener::receive;
use crate::ipc::listener::send;
use crate::process::launch;
use crate::sources::functions::installed::FOREIGN_CODE;
use crate::sources::functions::installed::Installed;
use crate::sources::functions::module_plan::Planned;
use crate::sources::functions::planner::Modules;
use crate::sources::functions::planner::Wanted;
use kymo_linux::clock;
use kymo_linux::mapping;
use kymo_linux::proc::{self, Mapped};
use kymo_linux::ptrace;
use kymo_sampler::{Hint, Hints, Trampolines};

const PATIENCE: Duration = Duration::from_secs(60);

pub fn serve(socket: UnixStream, pid: u32, modules: &Modules, hints: &Hints) {
    let serve = AssertUnwindSafe(|| {
        Exchange {
            socket,
            pid,
            modules,
            hints,
        }
        .serve()
    });
    let fault = |_| Err(io::Error::other("Kymo has a fault. Please report it"));
    if let Err(error) = catch_unwind(serve).unwrap_or_else(fault) {
        modules.gap(format!(
            "A process ran with some of its functions untraced: {error}"
        ));
    }
}

struct Exchange<'a> {
    socket: UnixStream,
    pid: u32,
    modules: &'a Modules,
    hints: &'a Hints,
}

impl Exchange<'_> {
    fn serve(self) -> io::Result<()> {
        self.socket.set_read_timeout(Some(PATIENCE))?;
        self.socket.set_write_timeout(Some(PATIENCE))?;
        let maps = proc::maps(self.pid);
        // The agent hangs up after its last module.
        while let Ok((
            ModuleOffer {
                bias,
                first_address: address,
                flags: bits,
                probe,
            },
            _,
        )) = receive(&self.socket)
        {
            let kind =
                [ModuleOffer::EXECUTABLE, ModuleOffer::INSTRUMENTED].map(|bit| bits & bit != 0);
            let plan = |it: &Mapped| {
                self.modules.plan(it.path, kind, || {
                    mapping::subject(it.path, it.open(self.pid)?)
                })
            };
            let mapped = proc::mappings(&maps).find(|it| it.addresses.contains(&address));
            if mapped.is_none() && !crate::process::target::is_gone(self.pid) {
                self.modules.gap("A process ran untraced, as its /proc/PID/maps cannot be read. Run Kymo as root, or keep the process dumpable".into());
            }
            match mapped.and_then(|it| Some((plan(&it).filter(|it| !it.plan.is_empty())?, it))) {
                None => send(&self.socket, &Skip {}, &self.modules.metrics, None)?,
                Some((planned, mapped)) => {
                    let placement = Placement {
                        bias,
                        area: 0,
                        probe,
                        first_id: planned.first_id,
                    };
                    let applied = self.apply(
                        &planned,
                        &mapped,
                        placement,
                        bits & ModuleOffer::RUNNING != 0,
                    );
                    let ended =
                        |error| Err(format!("its process ended or gave up waiting ({error})"));
                    self.modules
                        .note_result(&planned, applied.unwrap_or_else(ended));
                }
            }
        }
        Ok(())
    }

    /// The inner error says why the module is unchanged.
    fn apply(
        &self,
        planned: &Arc<Planned>,
        mapped: &Mapped,
        placement: Placement,
        is_running: bool,
    ) -> io::Result<Result<(), String>> {
        let (socket, plan) = (&self.socket, &planned.plan);
        let reserve = Reserve {
            trampoline_bytes: plan.area_bytes() as u64,
            counter_bytes: plan.counter_bytes() as u64,
            key: planned.key,
        };
        let counters = planned.counters.as_ref().map(|it| it.file.as_fd());
        send(socket, &reserve, &self.modules.metrics, counters)?;
        let (
            Reserved {
                address: start,
                is_filled: is_known,
            },
            _,
        ) = receive(socket)?;
        if start == 0 {
            return Ok(Err(
                "there is no free address space within 2 GiB of it".into()
            ));
        }
        let Linked {
            area,
            unwind_index,
            patches,
        } = plan.link(Placement {
            area: start,
            ..placement
        });
        let code = if is_known == 0 { &area[..] } else { &[] };
        send(
            socket,
            &handshake::Trampolines {
                unwind_index_offset: unwind_index as u64,
            },
            code,
            None,
        )?;

        // Both must be known before the code can run, and so before the process can fork.
        let state = (!is_running).then(|| self.first_state(planned));
        let payload = state
            .as_ref()
            .map(|(_, is_on)| encode(&patches, is_on))
            .unwrap_or_default();
        let hops = patches.hops().into();
        let installed = Installed::new(planned.clone(), patches, mapped, (start, &area), state);
        let is_ready = installed.is_ready.clone();
        self.modules.install(self.pid, installed);
        self.hints.send(clock::now(), || {
            let addresses = start..start + area.len() as u64;
            let code = CodeFile::generated(area, unwind_index as u64);
            Hint::Trampolines(
                self.pid,
                Trampolines {
                    addresses,
                    code,
                    hops,
                }
                .into(),
            )
        });

        send(socket, &handshake::Patches {}, &payload, None)?;
        let (Applied { error, probe_cost }, _) = receive(socket)?;
        self.modules.note_probe_cost(probe_cost);
        Ok(match error as i32 {
            0 => {
                is_ready.get_or_init(|| ());
                launch::wake_recorder();
                Ok(())
            }
            libc::ESTALE => Err(FOREIGN_CODE.into()),
            error => Err(format!(
                "the system forbids changing its code: {}. Check SELinux and similar policies",
                io::Error::from_raw_os_error(error)
            )),
        })
    }

    /// The version of what is wanted, and the functions that the agent is to patch for it.
    fn first_state(&self, planned: &Planned) -> (u64, Vec<bool>) {
        let mut wanted = self.modules.wanted();
        if wanted.is_resting
            && let Err(error) = ptrace::can_stop(self.pid)
        {
            self.modules.gap(format!(
                "Traced functions cost as much between windows as in them: {}",
                ptrace::explain(&error)
            ));
            wanted = Wanted {
                is_resting: false,
                ..wanted
            };
        }
        (wanted.version, wanted.of(planned, &Default::default()))
    }
}

/// The payload of `Step::Patches`.
fn encode(patches: &Patches, is_on: &[bool]) -> Vec<u8> {
    let mut payload = Vec::new();
    for edit in patches.edits().filter(|edit| is_on[edit.function]) {
        CodePatch {
            address: edit.address,
            old: &edit.old,
            new: &edit.new,
        }
        .encode(&mut payload);
    }
    payload
}
