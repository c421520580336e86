//! The *code objects* (binaries) that a process has loaded onto AMD's GPUs, the kernels in them, and
//! those of their instructions that have PC samples.

use std::collections::BTreeMap;

use kymo_store::{
    Category, CodeObject, DeviceId, Instruction, InstructionId, NameId, Packet, PartWriter,
    ProcessId,
};
use rustc_hash::FxHashMap;

use super::machine::Machine;
use super::records::{CodeObjectRecord, KernelRecord};
use crate::context::Context;
use crate::events::ProcessEvents;
use crate::payload::{self, Malformed};
use crate::sampled_code::{MAX_INSTRUCTIONS, SampledCode};

struct LoadedObject {
    /// The handle of the GPU that it is loaded on.
    agent: u64,
    object: CodeObject,
    is_stored: bool,
    /// The id of the kernel that starts at each offset.
    kernels_by_offset: BTreeMap<u64, u64>,
}

/// What all dispatches of a kernel have in common.
#[derive(Clone, Copy, Default)]
pub struct KernelResources {
    pub registers: u32,
    pub static_shared_bytes: u32,
    /// The kernel's code object, and its other kinds of register.
    pub packet: Packet,
}

#[derive(Default)]
struct Kernel {
    /// The symbol of the kernel's descriptor, which is the function's with `.kd` after it.
    symbol: String,
    /// The run's name for the kernel, once it has run.
    name: Option<NameId>,
    resources: KernelResources,
}

impl Kernel {
    fn demangled(&self) -> String {
        kymo_symbols::demangle(self.symbol.strip_suffix(".kd").unwrap_or(&self.symbol))
    }
}

/// Where an instruction lies.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    pub code_object: u64,
    /// Counted from the code object's load address.
    pub offset: u64,
}

/// The GPU code of one process. Code objects and kernels are known by the ids that AMD's SDK gives them.
#[derive(Default)]
pub struct LoadedCode {
    objects: FxHashMap<u64, LoadedObject>,
    kernels: FxHashMap<u64, Kernel>,
    instructions: BTreeMap<Location, InstructionId>,
}

impl LoadedCode {
    /// Takes the record of a code object that has been loaded from `uri`.
    pub fn add_object(&mut self, record: &[u8], uri: &str) -> Result<(), Malformed> {
        let CodeObjectRecord {
            id,
            agent,
            load_base,
            load_size,
            load_delta,
            ..
        } = payload::read(record)?;
        // The device gets its id only when the code is used.
        let object = CodeObject {
            device: DeviceId(0),
            uri: uri.into(),
            load_base,
            load_size,
            load_delta,
        };
        self.objects.insert(
            id,
            LoadedObject {
                agent,
                object,
                is_stored: false,
                kernels_by_offset: BTreeMap::new(),
            },
        );
        Ok(())
    }

    /// Takes the record of a kernel in a loaded code object.
    pub fn add_kernel(&mut self, bytes: &[u8], symbol: &str) -> Result<(), Malformed> {
        let record: KernelRecord = payload::read(bytes)?;
        let KernelRecord {
            id, code_object, ..
        } = record;
        if let Some(loaded) = self.objects.get_mut(&code_object)
            && let Ok(entry) = payload::read_at::<u64>(bytes, KernelRecord::ENTRY_OFFSET)
        {
            loaded
                .kernels_by_offset
                .insert(entry.wrapping_sub(loaded.object.load_base), id);
        }
        let resources = KernelResources {
            registers: record.registers,
            static_shared_bytes: record.static_shared_bytes,
            packet: Packet {
                code_object: code_object as u32,
                scalar_registers: record.scalar_registers,
                accumulation_registers: record.accumulation_registers,
                ..Packet::default()
            },
        };
        self.kernels.insert(
            id,
            Kernel {
                symbol: symbol.into(),
                name: None,
                resources,
            },
        );
        Ok(())
    }

    /// Stores a code object at its first use. Most of those that libraries load are never used.
    pub fn store_once(
        &mut self,
        id: u64,
        process: ProcessId,
        machine: &mut Machine,
        context: &mut impl Context,
    ) {
        let Some(loaded) = self.objects.get_mut(&id).filter(|loaded| !loaded.is_stored) else {
            return;
        };
        loaded.is_stored = true;
        if let Some(device) = machine.device(loaded.agent, context) {
            context.part().code_object(
                process,
                id,
                CodeObject {
                    device,
                    ..loaded.object.clone()
                },
            );
        }
    }

    /// The name and the resources of a kernel that has run.
    pub fn kernel(
        &mut self,
        id: u64,
        events: &mut ProcessEvents,
        part: &mut PartWriter,
    ) -> (NameId, KernelResources) {
        let kernel = self.kernels.entry(id).or_insert_with(|| Kernel {
            symbol: "[kernel]".into(),
            ..Kernel::default()
        });
        let name = kernel.name.unwrap_or_else(|| {
            events.name_kernel(
                Category::RocmKernelDispatch,
                &kernel.symbol,
                &kernel.demangled(),
                part,
            )
        });
        kernel.name = Some(name);
        (name, kernel.resources)
    }

    /// The run's id for a sampled instruction.
    pub fn instruction(&mut self, mut location: Location, part: &mut PartWriter) -> InstructionId {
        if self.instructions.len() >= MAX_INSTRUCTIONS && !self.instructions.contains_key(&location)
        {
            location = Location::default();
        }
        if let Some(id) = self.instructions.get(&location) {
            return *id;
        }
        let id = part.add_instruction(self.describe(location));
        self.instructions.insert(location, id);
        id
    }

    /// An instruction is taken to belong to the last kernel that starts before it.
    fn describe(
        &self,
        Location {
            code_object,
            offset,
        }: Location,
    ) -> Instruction {
        let mut function = String::new();
        if let Some(loaded) = self.objects.get(&code_object)
            && let Some((_, id)) = loaded.kernels_by_offset.range(..=offset).next_back()
            && let Some(kernel) = self.kernels.get(id)
        {
            function = kernel.demangled();
        }
        Instruction {
            code_object,
            offset,
            function,
            ..Instruction::default()
        }
    }

    /// Returns the code objects that have samples, for the disassembler.
    pub fn finish(self) -> Vec<SampledCode> {
        let mut sampled = Vec::new();
        for (&id, loaded) in &self.objects {
            let at = |offset| Location {
                code_object: id,
                offset,
            };
            let own = self.instructions.range(at(0)..=at(u64::MAX));
            let instructions =
                Vec::from_iter(own.map(|(location, id)| (*id, self.describe(*location))));
            if !instructions.is_empty() {
                sampled.push(SampledCode {
                    id,
                    object: loaded.object.clone(),
                    instructions,
                    symbols: Vec::new(),
                });
            }
        }
        sampled
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::record_with;

    #[test]
    fn an_instruction_belongs_to_the_kernel_that_starts_last_before_it() {
        let mut code = LoadedCode::default();
        code.add_object(&record_with(64, &[(8, 1), (40, 0x1000)]), "memory://")
            .unwrap();
        for (id, entry, symbol) in [(1, 0x1100, "first.kd"), (2, 0x1200, "second.kd")] {
            code.add_kernel(&record_with(88, &[(8, id), (16, 1), (80, entry)]), symbol)
                .unwrap();
        }
        let function = |offset| {
            code.describe(Location {
                code_object: 1,
                offset,
            })
            .function
        };
        assert_eq!(
            [0xff, 0x100, 0x1ff, 0x200].map(function),
            ["", "first", "first", "second"]
        );
    }
}
