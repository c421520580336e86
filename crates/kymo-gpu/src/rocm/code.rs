//! The code objects and the kernels that a process has loaded, and the places in them that were sampled.

use std::collections::BTreeMap;

use kymo_store::*;
use rustc_hash::FxHashMap;

use super::Record;
use crate::collectives::Collectives;
use crate::{MAX_INSTRUCTIONS, SampledCode};

struct Loaded {
    agent: u64,
    object: CodeObject,
    is_used: bool,
    /// By offset: the kernel that starts there.
    entries: BTreeMap<u64, u64>,
}

#[derive(Default)]
struct Kernel {
    symbol: String,
    name: Option<NameId>,
    /// What all its dispatches have in common.
    dispatch: Dispatch,
    packet: Packet,
}

impl Kernel {
    fn text(&self) -> String {
        // The symbol is that of its descriptor.
        kymo_symbols::demangle(self.symbol.strip_suffix(".kd").unwrap_or(&self.symbol))
    }
}

#[derive(Default)]
pub struct Code {
    pub keeps_symbols: bool,
    objects: FxHashMap<u64, Loaded>,
    kernels: FxHashMap<u64, Kernel>,
    /// By code object and offset.
    instructions: BTreeMap<[u64; 2], InstructionId>,
}

impl Code {
    pub fn load(&mut self, record: Record, uri: &str) -> Option<()> {
        let [id, agent, _, _, load_base, load_size, delta] = record.longs(8)?;
        let object = CodeObject {
            device: DeviceId(0),
            uri: uri.into(),
            load_base,
            load_size,
            load_delta: delta as i64,
        };
        self.objects.insert(
            id,
            Loaded {
                agent,
                object,
                is_used: false,
                entries: BTreeMap::new(),
            },
        );
        Some(())
    }

    pub fn define_kernel(&mut self, record: Record, symbol: &str) -> Option<()> {
        let [id, code_object] = record.longs(8)?;
        let [
            static_shared_bytes,
            _,
            scalar_registers,
            registers,
            accumulation_registers,
        ] = record.words(48)?;
        if let Some((loaded, address)) = self.objects.get_mut(&code_object).zip(record.long(80)) {
            loaded
                .entries
                .insert(address.wrapping_sub(loaded.object.load_base), id);
        }
        let dispatch = Dispatch {
            registers,
            static_shared_bytes,
            ..Dispatch::default()
        };
        let packet = Packet {
            code_object: code_object as u32,
            scalar_registers,
            accumulation_registers,
            ..Packet::default()
        };
        self.kernels.insert(
            id,
            Kernel {
                symbol: symbol.into(),
                name: None,
                dispatch,
                packet,
            },
        );
        Some(())
    }

    /// With its agent.
    pub fn first_use(&mut self, id: u64) -> Option<(u64, CodeObject)> {
        let loaded = self.objects.get_mut(&id).filter(|it| !it.is_used)?;
        loaded.is_used = true;
        Some((loaded.agent, loaded.object.clone()))
    }

    pub fn kernel(
        &mut self,
        id: u64,
        collectives: &mut Collectives,
        part: &mut PartWriter,
    ) -> (NameId, Dispatch, Packet) {
        let kernel = self.kernels.entry(id).or_insert_with(|| Kernel {
            symbol: "[kernel]".into(),
            ..Kernel::default()
        });
        let name = kernel.name.unwrap_or_else(|| {
            let demangled = kernel.text();
            let text = if self.keeps_symbols {
                &kernel.symbol
            } else {
                &demangled
            };
            let name = part.name(Category::RocmKernelDispatch, text);
            collectives.name_kernel(name, &demangled);
            name
        });
        kernel.name = Some(name);
        (name, kernel.dispatch, kernel.packet)
    }

    pub fn instruction(&mut self, place: [u64; 2], part: &mut PartWriter) -> InstructionId {
        let has_room =
            self.instructions.len() < MAX_INSTRUCTIONS || self.instructions.contains_key(&place);
        let place = if has_room { place } else { [0; 2] };
        self.instructions.get(&place).copied().unwrap_or_else(|| {
            let id = part.add_instruction(self.describe(place));
            self.instructions.insert(place, id);
            id
        })
    }

    fn describe(&self, [code_object, offset]: [u64; 2]) -> Instruction {
        let entry = self
            .objects
            .get(&code_object)
            .and_then(|it| it.entries.range(..=offset).next_back());
        let function = entry
            .and_then(|(_, id)| self.kernels.get(id))
            .map(Kernel::text)
            .unwrap_or_default();
        Instruction {
            code_object,
            offset,
            function,
            ..Instruction::default()
        }
    }

    pub fn finish(self) -> Vec<SampledCode> {
        let sampled = |(&id, loaded): (&u64, &Loaded)| {
            let own = self.instructions.range([id, 0]..=[id, u64::MAX]);
            let instructions = Vec::from_iter(own.map(|(place, id)| (*id, self.describe(*place))));
            (!instructions.is_empty()).then(|| SampledCode {
                id,
                object: loaded.object.clone(),
                instructions,
                symbols: Vec::new(),
            })
        };
        self.objects.iter().filter_map(sampled).collect()
    }
}
