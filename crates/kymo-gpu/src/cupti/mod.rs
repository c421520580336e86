//! Decodes what the agent forwards from CUPTI, for one process.

mod record;

use kymo_abi::cupti::kind;
use kymo_abi::record::Message;
use kymo_store::*;
use rustc_hash::FxHashMap;

use crate::Context;
use crate::launches::Launches;
use record::Record;

/// The state of one process's CUDA recording.
pub struct CuptiDecoder {
    stream: GpuStream,
    launches: Launches,
    /// By record kind and callback id.
    call_names: FxHashMap<(u32, u32), Text>,
    /// By address in the process.
    strings: FxHashMap<u64, Text>,
    /// By the process's ordinal.
    devices: FxHashMap<u32, DeviceId>,
    unfinished: u64,
    unreadable: u64,
}

/// Text that becomes a name when first used.
struct Text {
    text: String,
    name: Option<NameId>,
}

impl Text {
    fn new(text: &str) -> Self {
        Self { text: text.into(), name: None }
    }

    fn name(&mut self, category: Category, part: &mut PartWriter) -> NameId {
        *self.name.get_or_insert_with(|| part.name(category, &kymo_symbols::demangle(&self.text)))
    }
}

impl CuptiDecoder {
    /// A decoder whose events belong to `process`.
    pub fn new(process: ProcessId) -> Self {
        Self {
            stream: GpuStream::new(process),
            launches: Launches::default(),
            call_names: FxHashMap::default(),
            strings: FxHashMap::default(),
            devices: FxHashMap::default(),
            unfinished: 0,
            unreadable: 0,
        }
    }

    /// Takes one of the agent's `Cupti` messages.
    pub fn message(&mut self, message: Message, mut payload: &[u8], context: &mut impl Context) {
        let keyed = payload.split_first_chunk();
        let keyed =
            keyed.map(|(key, text)| (u64::from_le_bytes(*key), String::from_utf8_lossy(text)));
        match (message, keyed) {
            (Message::CuptiCallName, Some((key, text))) => {
                let name = Text::new(&without_version(&text));
                self.call_names.insert((key as u32, (key >> 32) as u32), name);
            }
            (Message::CuptiString, Some((address, text)))
                if self.strings.get(&address).is_none_or(|known| known.text != text) =>
            {
                self.strings.insert(address, Text::new(&text));
            }
            (Message::CuptiRecords, _) => {
                while let Some(record) = Record::take(&mut payload) {
                    self.record(record, context);
                }
                self.unreadable += u64::from(!payload.is_empty());
            }
            _ => {}
        }
    }

    /// Writes what is ready. Call it every 100 ms.
    pub fn flush(&mut self, part: &mut PartWriter) {
        self.launches.flush(false, &mut self.stream, part);
        self.stream.flush(part);
    }

    /// Writes the rest, and the gaps.
    pub fn finish(mut self, part: &mut PartWriter) {
        self.launches.flush(true, &mut self.stream, part);
        self.stream.flush(part);
        let Launches { unlinked, shifted, largest_shift, .. } = self.launches;
        let shift = format!(
            "GPU operations seemed to start before their launch, and were moved later by at most \
             {largest_shift} ns. Their durations are unchanged"
        );
        let gaps = [
            (
                self.unfinished,
                "GPU operations had not finished when their process ended, so they have no times. Synchronise before exiting",
            ),
            (
                self.unreadable,
                "batches of CUPTI records could not be decoded. Please report this with the CUDA version",
            ),
            (unlinked, "GPU operations have no recorded call that launched them"),
            (shifted, &shift),
        ];
        for (count, text) in gaps.into_iter().filter(|(count, _)| *count > 0) {
            part.gap(format!("{count} {text}"));
        }
    }

    fn record(&mut self, record: Record, context: &mut impl Context) {
        if record.kind() == kind::DEVICE {
            let name = self.strings.get(&record.name_address()).map(|it| it.text.clone());
            let device = nvidia(record.device_uuid(), name.unwrap_or_default());
            self.devices.insert(record.device_ordinal(), context.part().device(device));
            return;
        }
        let ticks = record.ticks();
        if ticks.contains(&0) {
            self.unfinished += u64::from(!record.is_call());
            return;
        }
        let [start, end] = ticks.map(|ticks| context.time(ticks));
        let (name, work) = if record.is_call() {
            let Some(name) = self.call_names.get_mut(&(record.kind(), record.callback_id())) else {
                return;
            };
            let thread = context.thread(record.calling_tid(), start);
            (name.name(Category::CudaApi, context.part()), Work::Call(ApiCall { thread }))
        } else if record.kind() == kind::CONCURRENT_KERNEL {
            self.dispatch(record, context.part())
        } else {
            self.transfer(record, context.part())
        };
        let correlation = record.correlation().into();
        let event = GpuEvent { name, start, end: end.max(start), correlation, work };
        self.launches.add(event, &mut self.stream, context.part());
    }

    fn dispatch(&mut self, record: Record, part: &mut PartWriter) -> (NameId, Work) {
        let text =
            self.strings.entry(record.name_address()).or_insert_with(|| Text::new("[kernel]"));
        let name = text.name(Category::CudaKernelDispatch, part);
        let (ordinal, stream) = record.place();
        let [static_shared_bytes, dynamic_shared_bytes, local_bytes_per_thread] =
            record.kernel_memory();
        let dispatch = Dispatch {
            launcher: None,
            device: self.device(ordinal, part),
            stream,
            grid: record.grid(),
            block: record.block(),
            registers: record.registers(),
            static_shared_bytes,
            dynamic_shared_bytes,
            local_bytes_per_thread,
        };
        (name, Work::Dispatch(dispatch))
    }

    fn transfer(&mut self, record: Record, part: &mut PartWriter) -> (NameId, Work) {
        let ((ordinal, stream), direction) = (record.place(), record.direction());
        let transfer = Transfer {
            launcher: None,
            device: self.device(ordinal, part),
            stream,
            source: direction.source.map(|ordinal| self.device(ordinal, part)),
            destination: direction.destination.map(|ordinal| self.device(ordinal, part)),
            bytes: record.copied_bytes(),
        };
        (part.name(Category::CudaMemoryCopy, direction.name), Work::Copy(transfer))
    }

    fn device(&mut self, ordinal: u32, part: &mut PartWriter) -> DeviceId {
        *self.devices.entry(ordinal).or_insert_with(|| {
            part.gap(format!(
                "CUPTI did not describe GPU {ordinal}, so it is known only by that number"
            ));
            part.device(nvidia(format!("ordinal-{ordinal}"), "GPU".into()))
        })
    }
}

fn nvidia(uuid: String, name: String) -> Device {
    Device { host: 0, uuid, vendor: "NVIDIA".into(), name }
}

/// `cudaLaunchKernel_v7000` is `cudaLaunchKernel` to its users.
fn without_version(name: &str) -> String {
    let is_version = |it: &&str| it.strip_prefix('v').is_some_and(|it| it.parse::<u32>().is_ok());
    name.split('_').filter(|word| !is_version(word)).collect::<Vec<_>>().join("_")
}
