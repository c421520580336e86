//! The recorder's side of patching one process. [`kymo_abi::handshake`] shows the steps.
//!
//! The *agent*, which is Kymo's library in that process, offers each binary (*module*) that it has loaded.
//! For one that is traced, it reserves memory nearby, and gets the *trampolines* for that memory and then
//! the patches that jump to them.

use std::io;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use kymo_abi::handshake::{self, Applied, CodePatch, ModuleOffer, Reserve, Reserved, Skip};
use kymo_linux::proc::{self, Mapped};
use kymo_linux::{clock, mapping, ptrace};
use kymo_patch::{Linked, Patches, Placement};
use kymo_sampler::{SamplerCommand, SamplerHandle, Trampolines};
use kymo_store::Gap;
use kymo_symbols::CodeFile;
use rustc_hash::FxHashSet;

use super::hit_counters::HitCounters;
use super::installed::{FOREIGN_CODE, InstalledModule, PatchState};
use super::module_plan::ModulePlan;
use super::planner::{Installation, ModuleRole, Planner};
use crate::ipc::frames::{receive, send};
use crate::process::launch::own_signals::wake_recorder;
use crate::process::target::is_gone;

/// How long the agent may take over one step.
const TIMEOUT: Duration = Duration::from_secs(60);

/// The connection to one process that is waiting for its patches.
pub struct Exchange {
    pub socket: UnixStream,
    pub pid: u32,
    pub planner: Arc<Planner>,
    /// What the agent is to measure in calls, beside their time.
    pub metrics: Arc<[u8]>,
    pub sampler: SamplerHandle,
}

/// Why a binary has stayed unchanged.
enum Failure {
    /// The process is no longer listening.
    Connection(io::Error),
    /// The agent could not do its part, for this reason.
    Refused(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Connection(error)
    }
}

impl Exchange {
    /// Answers the agent's offers until it hangs up. What fails becomes a gap.
    pub fn serve(self) {
        let served = catch_unwind(AssertUnwindSafe(|| self.answer_offers()));
        let result =
            served.unwrap_or_else(|_| Err(io::Error::other("Kymo has a fault. Please report it")));
        if let Err(error) = result {
            let text = format!("A process ran with some of its functions untraced: {error}");
            self.planner.add_gap(Gap::new("patching_failed", text));
        }
    }

    fn answer_offers(&self) -> io::Result<()> {
        self.socket.set_read_timeout(Some(TIMEOUT))?;
        self.socket.set_write_timeout(Some(TIMEOUT))?;
        let maps = proc::maps(self.pid);
        // The agent hangs up after its last module.
        while let Ok((offer, _)) = receive::<ModuleOffer>(&self.socket) {
            let mapped = proc::mappings(&maps)
                .find(|mapped| mapped.addresses.contains(&offer.first_address));
            if mapped.is_none() && !is_gone(self.pid) {
                self.planner.add_gap(Gap::new(
                    "maps_unreadable",
                    "A process ran untraced, as its /proc/PID/maps cannot be read. Run Kymo as \
                     root, or keep the process dumpable",
                ));
            }
            if let Some(mapped) = mapped
                && let Some(module) = self.plan(&offer, &mapped)
            {
                let result =
                    self.apply(&offer, &module, &mapped)
                        .map_err(|failure| match failure {
                            Failure::Connection(error) => {
                                format!("its process ended or gave up waiting ({error})")
                            }
                            Failure::Refused(reason) => reason,
                        });
                self.planner.report_result(&module, result);
            } else {
                send(&self.socket, &Skip {}, &self.metrics, None)?;
            }
        }
        Ok(())
    }

    /// The plan for an offered binary, if that has any patches.
    fn plan(&self, offer: &ModuleOffer, mapped: &Mapped) -> Option<Arc<ModulePlan>> {
        let role = ModuleRole {
            is_executable: offer.flags & ModuleOffer::EXECUTABLE != 0,
            is_instrumented: offer.flags & ModuleOffer::INSTRUMENTED != 0,
        };
        let open = || mapping::subject(mapped.path, mapped.open(self.pid)?);
        self.planner
            .plan(mapped.path, role, open)
            .filter(|module| !module.plan.is_empty())
    }

    fn apply(
        &self,
        offer: &ModuleOffer,
        module: &Arc<ModulePlan>,
        mapped: &Mapped,
    ) -> Result<(), Failure> {
        let Reserved {
            address: start,
            is_filled,
        } = self.reserve(module)?;
        let placement = Placement {
            bias: offer.bias,
            area: start,
            probe: offer.probe,
            first_id: module.first_id,
        };
        let Linked {
            area,
            unwind_index,
            patches,
        } = module.plan.link(placement);
        let unwind_index_offset = unwind_index as u64;
        // An earlier recording may have left the same trampolines there.
        let code = if is_filled == 0 { &area[..] } else { &[] };
        send(
            &self.socket,
            &handshake::Trampolines {
                unwind_index_offset,
            },
            code,
            None,
        )?;

        // Code that is running already is patched later, with its threads stopped.
        let is_running = offer.flags & ModuleOffer::RUNNING != 0;
        let state = (!is_running).then(|| self.first_state(module));
        let payload = state
            .as_ref()
            .map(|state| encode(&patches, &state.is_patched));

        // The recorder and the sampler must know of the code before it can run, and so before a fork.
        let hops = patches.hops().into();
        let installed = InstalledModule::new(module.clone(), patches, mapped, start, &area, state);
        let is_ready = installed.is_ready.clone();
        self.planner.add_installation(Installation {
            pid: self.pid,
            module: installed,
        });
        self.sampler.send(clock::now(), || {
            let addresses = start..start + area.len() as u64;
            let code = CodeFile::generated(area, unwind_index_offset);
            SamplerCommand::Trampolines(
                self.pid,
                Box::new(Trampolines {
                    addresses,
                    code,
                    hops,
                }),
            )
        });

        send(
            &self.socket,
            &handshake::Patches {},
            &payload.unwrap_or_default(),
            None,
        )?;
        let (Applied { error, probe_cost }, _) = receive(&self.socket)?;
        self.planner.report_probe_cost(probe_cost);
        match error as i32 {
            0 => {
                is_ready.get_or_init(|| ());
                wake_recorder();
                Ok(())
            }
            libc::ESTALE => Err(Failure::Refused(FOREIGN_CODE.into())),
            error => Err(Failure::Refused(format!(
                "the system forbids changing its code: {}. Check SELinux and similar policies",
                io::Error::from_raw_os_error(error)
            ))),
        }
    }

    /// Has the agent reserve memory for the trampolines, near enough to the binary for a jump.
    fn reserve(&self, module: &ModulePlan) -> Result<Reserved, Failure> {
        let request = Reserve {
            trampoline_bytes: module.plan.area_bytes() as u64,
            counter_bytes: module.plan.counter_bytes() as u64,
            key: module.key,
        };
        send(
            &self.socket,
            &request,
            &self.metrics,
            module.counters.as_ref().map(HitCounters::descriptor),
        )?;
        let (reserved, _) = receive::<Reserved>(&self.socket)?;
        if reserved.address == 0 {
            return Err(Failure::Refused(
                "there is no free address space within 2 GiB of it".into(),
            ));
        }
        Ok(reserved)
    }

    /// The functions that the agent is to patch now.
    fn first_state(&self, module: &ModulePlan) -> PatchState {
        let mut wanted = self.planner.wanted();
        // Patches can be left out only if they can be put in later.
        if wanted.is_paused
            && let Err(error) = ptrace::can_stop(self.pid)
        {
            let text = format!(
                "Traced functions cost as much between windows as in them: {}",
                ptrace::explain(&error)
            );
            self.planner
                .add_gap(Gap::new("patched_between_windows", text));
            wanted.is_paused = false;
        }
        PatchState {
            version: wanted.version,
            is_patched: wanted.patches_of(module, &FxHashSet::default()).into(),
        }
    }
}

/// Encodes the edits of the functions that are to be patched, for the agent.
fn encode(patches: &Patches, is_patched: &[bool]) -> Vec<u8> {
    let mut payload = Vec::new();
    for edit in patches.edits().filter(|edit| is_patched[edit.function]) {
        CodePatch {
            address: edit.address,
            old: edit.old,
            new: edit.new,
        }
        .encode(&mut payload);
    }
    payload
}
