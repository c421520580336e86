//! An empty function, with and without probes, for measuring what those cost.

use core::arch::naked_asm;

use super::probe::probe;

/// An empty function as it is compiled.
#[unsafe(naked)]
pub extern "C" fn empty_function() {
    naked_asm!(".cfi_startproc", "ret", ".cfi_endproc")
}

/// An empty function as it runs once it is patched: its entry and its exit each jump to a
/// trampoline, which steps over the red zone and calls the probe. It writes two records.
#[unsafe(naked)]
pub extern "C" fn traced_empty_function() {
    naked_asm!(
        ".cfi_startproc",
        ".irp site, 0, 1",
        "jmp 2f",
        ".balign 64",
        "2: lea rsp, [rsp - 128]",
        ".cfi_adjust_cfa_offset 128",
        "push \\site",
        ".cfi_adjust_cfa_offset 8",
        "call [rip + {probe}@GOTPCREL]",
        "lea rsp, [rsp + 136]",
        ".cfi_adjust_cfa_offset -136",
        // Only the entry's trampoline jumps back. The exit's holds the `ret`.
        ".if \\site == 0",
        "jmp 3f",
        ".balign 64",
        "3:",
        ".endif",
        ".endr",
        "ret",
        ".cfi_endproc",
        probe = sym probe,
    )
}
