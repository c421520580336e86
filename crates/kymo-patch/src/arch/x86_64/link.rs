//! Turns windows into trampolines and patches, for one process's addresses.

use std::ops::Range;

use kymo_abi::record::{Kind, LANDING_PAD};
use rustc_hash::FxHashMap;

use super::body::{Body, Probes};
use super::instruction::{Flow, decoder};
use super::survey::Jump;
use super::unwind::{HEADERS_BYTES, Tables};
use crate::units::Code;
use crate::{Linked, Placement};

const RED_ZONE: i32 = 128;
const PROBE_SLOT: usize = HEADERS_BYTES;
const TRAP: u8 = 0xcc;
const JUMP: u8 = 0xe9;

/// What overwrites the start of a window.
#[derive(Clone, Copy, PartialEq)]
pub enum Head {
    /// Nothing arrives there any more.
    None,
    Short {
        hop: u64,
    },
    Long,
    /// The window ends in a call, and becomes one long call to the trampoline. The CPU then holds
    /// the true return address, for its predictor and for a shadow stack.
    Call,
}

struct Moved {
    address: u64,
    bytes: Range<usize>,
    flow: Flow,
    probes: Probes,
    /// Where in its bytes an address relative to the instruction stands, and that address.
    relative: Option<(usize, u64)>,
    /// Whether it jumps back to its own function's entry, and so skips the probe there.
    loops: bool,
}

struct Window {
    code: Range<u64>,
    bytes: Range<usize>,
    moved: Range<usize>,
    head: Head,
    function: u32,
}

/// All windows of a binary, with the bytes that they replace.
#[derive(Default)]
pub struct Layout {
    windows: Vec<Window>,
    moved: Vec<Moved>,
    retargets: Vec<(Jump, [u8; 4])>,
    bytes: Vec<u8>,
}

impl Layout {
    pub(super) fn add_window(
        &mut self,
        body: &Body,
        lines: Range<usize>,
        head: Head,
        function: u32,
    ) {
        let lines = &body.lines[lines];
        let code = lines[0].address()..lines[lines.len() - 1].end();
        let (first_byte, first_moved) = (self.bytes.len(), self.moved.len());
        self.bytes.extend(body.code.bytes(code.clone()));
        for line in lines.iter().filter(|line| !line.is_dead) {
            let start = first_byte + (line.address() - code.start) as usize;
            let bytes = start..start + line.instruction.len();
            let relative = line.instruction.is_ip_rel_memory_operand().then(|| {
                let mut decoder = decoder(&self.bytes[bytes.clone()], line.address());
                let again = decoder.decode();
                (
                    decoder.get_constant_offsets(&again).displacement_offset(),
                    again.ip_rel_memory_address(),
                )
            });
            let loops = line.flow.jump_target() == Some(body.lines[body.entry].address());
            let (address, flow, probes) = (line.address(), line.flow, line.probes);
            self.moved.push(Moved { address, bytes, flow, probes, relative, loops });
        }
        let (bytes, moved) = (first_byte..self.bytes.len(), first_moved..self.moved.len());
        self.windows.push(Window { code, bytes, moved, head, function });
    }

    pub(super) fn add_retarget(&mut self, code: &Code, jump: Jump) {
        let end = jump.source + u64::from(jump.length);
        if let Some(old) = code.bytes(end - 4..end).first_chunk() {
            self.retargets.push((jump, *old));
        }
    }

    /// Drops the retargeting of jumps that have moved since.
    pub(super) fn finish(&mut self) {
        self.windows.sort_unstable_by_key(|window| window.code.start);
        let windows = &self.windows;
        self.retargets.retain(|(jump, ..)| window_at(windows, jump.source).is_none());
    }

    pub fn link(&self, placement: Placement) -> Linked {
        let mut area = Vec::with_capacity(self.windows.len() * 160);
        area.resize(PROBE_SLOT, 0);
        area.extend(placement.probe.to_le_bytes());
        let mut linker = Linker {
            layout: self,
            placement,
            area,
            tables: Tables::new(),
            labels: FxHashMap::with_capacity_and_hasher(self.moved.len(), Default::default()),
            jumps: Vec::new(),
        };
        let heads: Vec<_> = self.windows.iter().map(|window| linker.trampoline(window)).collect();
        for (field, target, loops) in std::mem::take(&mut linker.jumps) {
            linker.point(field, field + 4, linker.resolve(target, loops));
        }
        let patches = linker.patches(&heads);
        let hops = self.windows.iter().filter_map(|window| match window.head {
            Head::Short { hop } => Some((linker.loaded(hop), linker.loaded(window.code.start))),
            _ => None,
        });
        let hops = hops.collect();
        let Linker { mut area, tables, .. } = linker;
        let unwind_index = tables.append_to(&mut area);
        Linked { area, unwind_index, patches, hops }
    }
}

fn window_at(windows: &[Window], address: u64) -> Option<usize> {
    let index = windows.partition_point(|window| window.code.start <= address).checked_sub(1)?;
    windows[index].code.contains(&address).then_some(index)
}

struct Linker<'a> {
    layout: &'a Layout,
    placement: Placement,
    area: Vec<u8>,
    tables: Tables,
    /// Where each moved instruction now is, and whether an entry probe comes before that.
    labels: FxHashMap<u64, (u64, bool)>,
    /// Displacements to fill in: their offset, the original target, and `Moved::loops`.
    jumps: Vec<(usize, u64, bool)>,
}

impl Linker<'_> {
    fn here(&self) -> u64 {
        self.placement.area + self.area.len() as u64
    }

    fn loaded(&self, address: u64) -> u64 {
        self.placement.bias.wrapping_add(address)
    }

    fn resolve(&self, target: u64, loops: bool) -> u64 {
        match self.labels.get(&target) {
            Some((label, is_entry)) if loops || !is_entry => *label,
            _ => self.loaded(target),
        }
    }

    /// Sets the displacement at offset `field`, of an instruction that ends at offset `end`.
    fn point(&mut self, field: usize, end: usize, target: u64) {
        let distance = displacement(self.placement.area + end as u64, target);
        self.area[field..field + 4].copy_from_slice(&distance);
    }

    /// Returns its address.
    fn trampoline(&mut self, window: &Window) -> u64 {
        let moved = &self.layout.moved[window.moved.clone()];
        let Some(last) = moved.last() else { return 0 };
        self.area.resize(self.area.len().next_multiple_of(16), TRAP);
        let head = self.here();
        self.tables.begin(self.area.len());
        if window.head == Head::Call {
            self.tables.stands_for(self.area.len(), self.loaded(window.code.start));
            self.tables.depth(self.area.len(), 8);
            self.move_stack(8, 0);
        }
        for it in moved {
            self.tables.stands_for(self.area.len(), self.loaded(it.address));
            let id = self.placement.first_id + window.function;
            if it.probes.enter {
                self.probe(Kind::Enter.site(id));
            }
            if window.head != Head::Call {
                self.labels.insert(it.address, (self.here(), it.probes.enter));
            }
            if it.probes.resume {
                self.probe(Kind::Resume.site(LANDING_PAD));
            }
            self.instruction(it, it.probes.exit.then_some(Kind::Exit.site(id)));
        }
        if last.flow.falls_through() && !last.flow.is_call() {
            let next = last.address + last.bytes.len() as u64;
            self.tables.stands_for(self.area.len(), self.loaded(next));
            self.jump(&[JUMP], next, false);
        }
        self.tables.end(self.area.len());
        head
    }

    fn instruction(&mut self, moved: &Moved, exit: Option<u32>) {
        match (moved.flow, exit) {
            (Flow::Branch(target, condition), None) => {
                return self.jump(&[0x0f, 0x80 | condition], target, moved.loops);
            }
            (Flow::Branch(target, condition), Some(site)) => {
                self.area.extend([0x70 | (condition ^ 1), 0]);
                let skipped = self.area.len();
                self.probe(site);
                self.jump(&[JUMP], target, false);
                self.area[skipped - 1] = (self.area.len() - skipped) as u8;
                return;
            }
            (_, Some(site)) => self.probe(site),
            _ if moved.flow.is_call() => self.push_return_address(moved),
            _ => {}
        }
        if let Flow::Jump(target) | Flow::Call(target) = moved.flow {
            return self.jump(&[JUMP], target, moved.loops);
        }
        let start = self.area.len();
        self.area.extend(&self.layout.bytes[moved.bytes.clone()]);
        if let Some((field, address)) = moved.relative {
            self.point(start + field, self.area.len(), self.loaded(address));
        }
        // After its prefixes comes 0xff, and then a byte whose middle bits say call (2) or jump (4).
        if moved.flow == Flow::IndirectCall
            && let Some(opcode) = self.area[start..].iter().position(|byte| *byte == 0xff)
        {
            self.area[start + opcode + 1] ^= (2 ^ 4) << 3;
        }
    }

    fn jump(&mut self, opcode: &[u8], target: u64, loops: bool) {
        self.area.extend(opcode);
        self.jumps.push((self.area.len(), target, loops));
        self.area.extend([0; 4]);
    }

    /// Appends `code`, after which the stack is `depth` bytes below the program's own.
    fn emit(&mut self, code: &[u8], depth: i32) {
        self.area.extend(code);
        self.tables.depth(self.area.len(), depth);
    }

    /// `lea rsp, [rsp + bytes]`, which leaves the flags alone.
    fn move_stack(&mut self, bytes: i32, depth: i32) {
        match i8::try_from(bytes) {
            Ok(small) => self.emit(&[0x48, 0x8d, 0x64, 0x24, small as u8], depth),
            Err(_) => {
                self.emit([[0x48, 0x8d, 0xa4, 0x24], bytes.to_le_bytes()].as_flattened(), depth)
            }
        }
    }

    fn probe(&mut self, site: u32) {
        self.move_stack(-RED_ZONE, RED_ZONE);
        self.area.push(0x68); // push site
        self.emit(&site.to_le_bytes(), RED_ZONE + 8);
        self.area.extend([0xff, 0x15]); // call [rip + slot]
        self.area.extend(displacement(self.area.len() as u64 + 4, PROBE_SLOT as u64));
        self.move_stack(RED_ZONE + 8, 0);
    }

    fn push_return_address(&mut self, call: &Moved) {
        self.emit(&[0x50], 8); // push rax
        self.emit(&[0x50], 16); // push rax
        self.area.extend([0x48, 0xb8]); // mov rax, address
        self.area.extend(self.loaded(call.address + call.bytes.len() as u64).to_le_bytes());
        self.area.extend([0x48, 0x89, 0x44, 0x24, 8]); // mov [rsp + 8], rax
        self.emit(&[0x58], 8); // pop rax
    }

    fn patches(&self, heads: &[u64]) -> Vec<u8> {
        let Layout { windows, retargets, bytes: old, .. } = self.layout;
        let mut new = vec![TRAP; old.len()];
        let mut write = |index: usize, address: u64, parts: [&[u8]; 2]| {
            let window: &Window = &windows[index];
            let start = window.bytes.start + (address - window.code.start) as usize;
            new[start..].iter_mut().zip(parts.into_iter().flatten()).for_each(|(to, it)| *to = *it);
        };
        for (index, (window, &head)) in windows.iter().zip(heads).enumerate() {
            let start = window.code.start;
            let from = |end| displacement(self.loaded(end), head);
            match window.head {
                Head::None => {}
                Head::Long => write(index, start, [&[JUMP], &from(start + 5)]),
                Head::Short { hop } => {
                    write(index, start, [&[0xeb], &[hop.wrapping_sub(start + 2) as u8]]);
                    let host = window_at(windows, hop).expect("a hop lies in a window");
                    write(host, hop, [&[JUMP], &from(hop + 5)]);
                }
                Head::Call => {
                    // Segment prefixes mean nothing here, and make one instruction of the window.
                    write(index, start, [&[0x2e; 10][..window.bytes.len() - 5], &[]]);
                    write(index, window.code.end - 5, [&[0xe8], &from(window.code.end)]);
                }
            }
        }

        let mut patches = Vec::with_capacity(windows.len() * 24);
        let mut add = |address: u64, old: &[u8], new: &[u8]| {
            for (index, (old, new)) in old.chunks(255).zip(new.chunks(255)).enumerate() {
                patches.extend(self.loaded(address + 255 * index as u64).to_le_bytes());
                patches.push(old.len() as u8);
                patches.extend(old);
                patches.extend(new);
            }
        };
        for window in windows {
            add(window.code.start, &old[window.bytes.clone()], &new[window.bytes.clone()]);
        }
        for (jump, old) in retargets {
            let end = jump.source + u64::from(jump.length);
            add(end - 4, old, &displacement(self.loaded(end), self.resolve(jump.target, true)));
        }
        patches
    }
}

fn displacement(from: u64, to: u64) -> [u8; 4] {
    (to.wrapping_sub(from) as u32).to_le_bytes()
}
