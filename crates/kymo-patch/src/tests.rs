//! Tests of planning as a whole: hand-assembled functions in, patched code out.
//!
//! Addresses are shown as offsets from the start of the code, as in the comments beside it.

use std::fmt::Write;
use std::sync::Arc;

use kymo_symbols::{CodeFile, Registers, StackMemory};

use crate::arch::listing;
use crate::test_elf::{DATA, READ_ONLY, TEXT, TestElf};
use crate::{Linked, PatchTarget, Placement, Plan, Refusal, Selection, TraceStatus};

const AREA: u64 = 0x10_0000;
const CALLS: &str = r#"{"traces_calls": true, "pattern": "^f$"}"#;

#[rustfmt::skip]
const PLAIN: &[u8] = &[
    0x53,                // 0: push rbx
    0x48, 0x89, 0xfb,    // 1: mov rbx, rdi
    0x48, 0x01, 0xf3,    // 4: add rbx, rsi
    0x48, 0x89, 0xd8,    // 7: mov rax, rbx
    0x5b,                // a: pop rbx
    0xc3,                // b: ret
];

#[rustfmt::skip]
const WITH_LOOP: &[u8] = &[
    0xb8, 0, 0, 0, 0,    // 0: mov eax, 0
    0x48, 0x01, 0xf8,    // 5: add rax, rdi
    0x48, 0xff, 0xcf,    // 8: dec rdi
    0x75, 0xf8,          // b: jne 5
    0x48, 0xc1, 0xe0, 1, // d: shl rax, 1
    0xc3,                // 11: ret
];

/// A library whose code is all one function, `f`.
fn one_function(code: &[u8]) -> TestElf {
    TestElf::new(code).function("f", TEXT, code.len() as u64)
}

fn target(file: Vec<u8>) -> PatchTarget {
    // SAFETY: the file names no debug information, so nothing is mapped.
    unsafe { PatchTarget::new(Arc::new(CodeFile::in_memory("libtest.so", file))) }
}

fn selection(json: &str) -> Selection {
    serde_json::from_str(json).unwrap()
}

fn plan(elf: TestElf, json: &str) -> Plan {
    target(elf.build()).plan(&selection(json)).unwrap()
}

fn link(plan: &Plan) -> Linked {
    plan.link(Placement {
        area: AREA,
        ..Placement::default()
    })
}

/// The status of each function, and each change: its addresses, and the jumps that it writes.
fn describe(plan: &Plan) -> String {
    let mut text = String::new();
    for function in &plan.functions {
        writeln!(text, "{}: {:?}", function.name(""), function.status).unwrap();
    }
    for edit in link(plan).patches.edits() {
        let start = edit.address - TEXT;
        write!(text, "{start:x}..{:x}", start + edit.new.len() as u64).unwrap();
        if edit.new.len() == 4 && plan.layout.site_at(edit.address).is_none() {
            text += " retargeted\n";
            continue;
        }
        for line in listing(edit.new, start) {
            if !line.ends_with("int3") {
                write!(text, " | {line}").unwrap();
            }
        }
        text.push('\n');
    }
    text
}

fn traced(code: &[u8]) -> String {
    describe(&plan(one_function(code), CALLS))
}

#[test]
fn the_entry_s_site_grows_over_a_nearby_exit() {
    insta::assert_snapshot!(traced(PLAIN), @"
    f: Exact
    0..c | 0x0: jmp 0xff080
    ");
}

#[test]
fn endbr64_stays_where_indirect_calls_land() {
    let code = [&[0xf3, 0x0f, 0x1e, 0xfa], PLAIN].concat();
    insta::assert_snapshot!(traced(&code), @"
    f: Exact
    4..10 | 0x4: jmp 0xff080
    ");
}

#[test]
fn a_short_function_grows_into_its_padding() {
    let elf = TestElf::new(&[0xc3, 0x90, 0x90, 0x90, 0x90]).function("f", TEXT, 1);
    insta::assert_snapshot!(describe(&plan(elf, CALLS)), @"
    f: Exact
    0..5 | 0x0: jmp 0xff080
    ");
}

#[test]
fn a_function_of_one_byte_is_skipped() {
    let plan = plan(one_function(&[0xc3]), CALLS);
    assert!(plan.is_empty());
    insta::assert_snapshot!(describe(&plan), @r#"f: Skipped("its entry has no room for a jump")"#);
}

#[test]
fn an_exit_right_after_a_call_jumps_to_a_hop_in_spare_bytes() {
    #[rustfmt::skip]
    let code = [
        0x48, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, // 0: mov rax, 0
        0xff, 0xd0,                         // a: call rax
        0x5b,                               // c: pop rbx
        0xc3,                               // d: ret
    ];
    insta::assert_snapshot!(traced(&code), @"
    f: Exact
    0..a | 0x0: jmp 0xff080 | 0x5: jmp 0xff0b0
    c..e | 0xc: jmp 0x5
    ");
}

#[test]
fn a_function_without_spare_bytes_borrows_a_hop_from_its_neighbour() {
    #[rustfmt::skip]
    let code = [
        0x99,                               // 0: cdq
        0xc3,                               // 1: ret
        0x31, 0xd2,                         // 2: xor edx, edx
        0x48, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, // 4: mov rax, 0
        0xc3,                               // e: ret
    ];
    let elf = TestElf::new(&code)
        .function("f", TEXT, 2)
        .function("neighbour", TEXT + 2, 13);
    insta::assert_snapshot!(describe(&plan(elf, CALLS)), @"
    f: Exact
    0..2 | 0x0: jmp 0x9
    4..e | 0x4: jmp 0xff0c0 | 0x9: jmp 0xff080
    ");
}

#[test]
fn a_site_that_ends_in_a_call_keeps_the_return_address() {
    #[rustfmt::skip]
    let code = [
        0x50,                // 0: push rax
        0xe8, 0, 1, 0, 0,    // 1: call elsewhere
        0x48, 0x83, 0xc4, 8, // 6: add rsp, 8
        0xc3,                // a: ret
    ];
    insta::assert_snapshot!(traced(&code), @"
    f: Exact
    0..6 | 0x0: cs call 0xff080
    6..b | 0x6: jmp 0xff0c0
    ");
}

#[test]
fn a_lone_return_is_reached_by_retargeting_the_jump_to_it() {
    #[rustfmt::skip]
    let code = [
        0xb8, 0, 0, 0, 0,       // 0: mov eax, 0
        0x0f, 0x84, 2, 0, 0, 0, // 5: je d
        0x0f, 0x0b,             // b: ud2
        0xc3,                   // d: ret
    ];
    insta::assert_snapshot!(traced(&code), @"
    f: Exact
    0..5 | 0x0: jmp 0xff080
    d..e
    7..b retargeted
    ");
}

#[test]
fn an_exit_without_any_room_makes_the_function_estimated() {
    #[rustfmt::skip]
    let code = [
        0xb8, 0, 0, 0, 0, // 0: mov eax, 0
        0xff, 0xd0,       // 5: call rax
        0xc3,             // 7: ret
    ];
    insta::assert_snapshot!(traced(&code), @r#"
    f: Estimated("an exit has no room for a jump")
    0..5 | 0x0: jmp 0xff080
    "#);
}

#[test]
fn no_site_hides_the_case_of_a_switch() {
    #[rustfmt::skip]
    let code = [
        0x48, 0x8d, 0x15, 0xf9, 0x1f, 0, 0, // 0: lea rdx, [table]
        0x48, 0x63, 0x04, 0xba,             // 7: movsxd rax, [rdx + 4 * rdi]
        0x48, 0x01, 0xd0,                   // b: add rax, rdx
        0xff, 0xe0,                         // e: jmp rax
        0x48, 0xff, 0xc6,                   // 10: inc rsi
        0x89, 0xf0,                         // 13: mov eax, esi
        0xc3,                               // 15: ret
    ];
    let table =
        [0x10, 0x13].map(|case: u64| ((TEXT + case).wrapping_sub(DATA) as u32).to_le_bytes());
    let elf = one_function(&code).section(".rodata", DATA, READ_ONLY, table.as_flattened());
    insta::assert_snapshot!(describe(&plan(elf, CALLS)), @"
    f: Exact
    0..b | 0x0: jmp 0xff080 | 0x5: jmp 0xff0b0
    13..16 | 0x13: jmp 0x5
    ");
}

#[test]
fn a_function_that_holds_data_is_skipped() {
    let invalid_in_64_bits = 0x06;
    let code = [PLAIN, &[invalid_in_64_bits, 0]].concat();
    insta::assert_snapshot!(traced(&code), @r#"f: Skipped("it holds bytes that are not instructions")"#);
}

#[test]
fn a_loop_gets_probes_around_it_and_keeps_its_own_instructions() {
    let json = r#"{"traces_calls": true, "traces_loops": true}"#;
    let plan = plan(one_function(WITH_LOOP), json);
    insta::assert_snapshot!(describe(&plan), @"
    f: Exact
    f [loop#1]: Exact
    0..5 | 0x0: jmp 0xff080
    d..12 | 0xd: jmp 0xff0c0
    ");
    assert_eq!(plan.with_dependencies(vec![false, true]), [true, true]);
    assert_eq!(plan.with_dependencies(vec![true, false]), [true, false]);
}

#[test]
fn coverage_counts_the_entry_and_each_basic_block() {
    let plan = plan(one_function(WITH_LOOP), r#"{"coverage": "block"}"#);
    let points = plan.points.iter();
    let offsets: Vec<_> = points
        .map(|point| point.code.start - TEXT..point.code.end - TEXT)
        .collect();
    assert_eq!(offsets, [0..0, 0..5, 5..0xd, 0xd..0x12]);
    assert_eq!((plan.uncounted_blocks, plan.counter_bytes()), (0, 4096));
}

#[test]
fn a_trampoline_runs_the_moved_code_between_its_probes() {
    let plan = plan(one_function(PLAIN), CALLS);
    let area = link(&plan).area;
    assert!(area.len() <= plan.area_bytes());
    let trampoline = &listing(&area[0x80..], AREA + 0x80)[..14];
    insta::assert_snapshot!(trampoline.join("\n"), @"
    0x100080: lea rsp,[rsp-0x80]
    0x100085: push 0x0
    0x10008a: call qword ptr [0x100070]
    0x100090: lea rsp,[rsp+0x88]
    0x100098: push rbx
    0x100099: mov rbx,rdi
    0x10009c: add rbx,rsi
    0x10009f: mov rax,rbx
    0x1000a2: pop rbx
    0x1000a3: lea rsp,[rsp-0x80]
    0x1000a8: push 0x1
    0x1000ad: call qword ptr [0x100070]
    0x1000b3: lea rsp,[rsp+0x88]
    0x1000bb: ret
    ");
}

#[test]
fn an_unwinder_steps_from_inside_a_probe_call_to_the_moved_instruction() {
    struct NoMemory;
    impl StackMemory for NoMemory {
        fn word(&mut self, _address: u64) -> Option<u64> {
            None
        }
    }
    let linked = link(&plan(one_function(PLAIN), CALLS));
    let trampolines = CodeFile::generated(linked.area, linked.unwind_index as u64);
    // At the call, the stack pointer is below the red zone and the pushed event.
    let call_of_probe = 0x8a;
    let (_, rule) = trampolines.look_up(call_of_probe).unwrap();
    let registers = Registers::at(call_of_probe, 0x7000 - 128 - 8);
    let program = rule.caller(&registers, &mut NoMemory).unwrap();
    assert_eq!((program.pc(), program.sp()), (TEXT, 0x7000));
    assert!(rule.is_interruption());
}

#[test]
fn a_thread_inside_a_site_resumes_at_the_copy_of_its_instruction() {
    let linked = link(&plan(one_function(PLAIN), CALLS));
    let when_patched = |pc| linked.patches.resume_address(pc, |_| Some(true));
    let copy = (when_patched(TEXT + 1).unwrap() - AREA) as usize;
    assert_eq!(linked.area[copy..copy + 3], PLAIN[1..4]);
    assert_eq!(when_patched(TEXT), None);
    assert_eq!(linked.patches.resume_address(TEXT + 1, |_| None), None);
}

#[test]
fn a_listing_has_a_verdict_on_rejected_functions_too() {
    let elf = TestElf::new(&[PLAIN, PLAIN].concat())
        .function("f", TEXT, 12)
        .function("g", TEXT + 12, 12);
    let verdicts = target(elf.build()).simulate(&selection(CALLS)).unwrap();
    assert_eq!(verdicts[0].status, Some(TraceStatus::Exact));
    assert_eq!(verdicts[1].choice, Err("it does not match --functions"));
    assert_eq!(verdicts[1].size.unwrap().instructions, 6);
}

#[test]
fn an_instrumented_copy_carries_its_plan_and_survives_damage_to_it() {
    let original = target(one_function(PLAIN).build());
    let plan = original.plan(&selection(CALLS)).unwrap();
    let mut copy = Vec::new();
    original
        .write_with(&selection(CALLS), &plan, &mut copy)
        .unwrap();
    assert!(!original.is_instrumented() && target(copy.clone()).is_instrumented());
    let carried = |file| describe(&target(file).carried_plan().unwrap());
    assert_eq!(carried(copy.clone()), describe(&plan));

    let last_copy_of_code = copy.windows(7).rposition(|bytes| bytes == &PLAIN[..7]);
    copy[last_copy_of_code.unwrap()] ^= 1;
    let replanned = target(copy).carried_plan().unwrap();
    assert_eq!(replanned.layout.bytes, plan.layout.bytes);
}

#[test]
fn go_code_is_refused() {
    let elf = one_function(PLAIN).section(".gopclntab", DATA, READ_ONLY, &[0]);
    assert!(matches!(target(elf.build()).binary(), Err(Refusal::Go)));
}
