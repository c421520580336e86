# A stand-in for an interpreter whose evaluator BOLT has split in three, and which is then stripped.
# The warm part is reached only through the cold one. The evaluator also ends in a tail call.
    .text
    .globl evaluator, unrelated
    .type evaluator, @function
evaluator:
    .cfi_startproc
    push %rbx
    .cfi_def_cfa_offset 16
    test %edi, %edi
    jz .Lcold
    pop %rbx
    .cfi_def_cfa_offset 8
    jmp .Lunrelated
    .cfi_endproc
    .size evaluator, . - evaluator

unrelated:
.Lunrelated:
    .cfi_startproc
    ret
    .cfi_endproc

.Lwarm:
    .cfi_startproc
    .cfi_def_cfa_offset 16
    pop %rbx
    .cfi_def_cfa_offset 8
    ret
    .cfi_endproc

.Lcold:
    .cfi_startproc
    .cfi_def_cfa_offset 16
    jmp .Lwarm
    .cfi_endproc

    .section .note.GNU-stack, "", @progbits
