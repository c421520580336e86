// Hand-written code with little room for patches, and the state that a probe must keep.
#include "counted.h"

#define FUNCTION(name, body)                                                                       \
    __asm__(".intel_syntax noprefix\n.text\n.globl " #name "\n.type " #name ", @function\n" #name  \
            ":\n.cfi_startproc\n" body "\n.cfi_endproc\n.size " #name ", . - " #name               \
            "\n.att_syntax");                                                                      \
    long name(long)
#define PADDING __asm__(".text\n.p2align 4\n.fill 16, 1, 0x90")
#define PUSHED ".cfi_adjust_cfa_offset 8;"
#define POPPED ".cfi_adjust_cfa_offset -8;"

FUNCTION(only_returns, "ret");
PADDING;
FUNCTION(loops_to_entry, "dec rdi; jg loops_to_entry; lea rax, [rdi + 1000]; ret");
FUNCTION(loops_into_first_bytes, "xor eax, eax; 1: add eax, edi; dec edi; jg 1b; add eax, 1000; ret");
FUNCTION(lone_returns, "mov rax, 0x1234; test edi, 1; jz 1f; test edi, 2; jz 2f; inc eax; 1: ret; 2: ret");
FUNCTION(conditional_tail, "test edi, 1; jnz .Lshared_start; mov eax, 77; ret");
PADDING;
FUNCTION(shared, ".Lshared_start: inc edi; .Lsecond_instruction: lea rax, [rdi + 1000]; add eax, 1000; ret");
FUNCTION(jumps_into_first_bytes, "add edi, 1000; {disp32} jmp .Lsecond_instruction");
FUNCTION(starts_with_call, "push rbx;" PUSHED "call shared; pop rbx;" POPPED "ret");
PADDING;
FUNCTION(return_address, "mov rax, [rsp]; ret");
PADDING;
FUNCTION(sees_its_address,
         "push rbx;" PUSHED "call [rip + pointer]; 1: lea rdx, [rip + 1b]; sub rax, rdx; pop rbx;" POPPED "ret");
FUNCTION(rigid_branch, "mov rcx, rdi; xor eax, eax; jrcxz 2f; 1: inc eax; loop 1b; 2: add eax, 1000; ret");
FUNCTION(skips_a_prefix, "test edi, 1; jz 1f + 1; 1: lock inc qword ptr [rip + total]; mov eax, 1000; ret");
FUNCTION(holds_data, "mov eax, [rip + 1f]; ret; 1: .long 0xc3c3c3c3");
PADDING;
FUNCTION(changes_nothing, ".byte 0x0f, 0x1f, 0x44, 0, 0; ret");
PADDING;
// Returns zero if every scratch register, the flags and a vector register survive a traced call.
FUNCTION(checks_state,
         ".irp it, rax, rcx, rdx, rsi, r8, r9, r10, r11; mov \\it, rdi; .endr;"
         "movq xmm15, rdi; cmp edi, 5000; pushfq;" PUSHED "call changes_nothing; pushfq;" PUSHED
         ".irp it, rcx, rdx, rsi, r8, r9, r10, r11, rax; xor \\it, rdi; .endr;"
         ".irp it, rcx, rdx, rsi, r8, r9, r10, r11; or rax, \\it; .endr;"
         "pop rcx;" POPPED "pop rdx;" POPPED "xor rcx, rdx; or rax, rcx;"
         "movq rcx, xmm15; xor rcx, rdi; or rax, rcx; ret");

long (*pointer)(long) = return_address;
long total;

int main(void) {
    COUNT();
    enum { ROUNDS = 20000 };
    long sum = 0, changed = 0;
    for (long i = 0; i < ROUNDS; i++) {
        only_returns(i);
        sum = sum % 1000003 * 3 + loops_to_entry(i % 9) + loops_into_first_bytes(i % 9) + lone_returns(i);
        sum += conditional_tail(i) + jumps_into_first_bytes(i) + starts_with_call(i);
        sum += rigid_branch(i % 4) + skips_a_prefix(i) + holds_data(i);
        changed |= sees_its_address(i) | checks_state(i);
    }
    printf("%ld %ld %ld\n", sum, total, changed);
    const char *once[] = {"only_returns", "loops_to_entry", "loops_into_first_bytes", "lone_returns",
                          "conditional_tail", "jumps_into_first_bytes", "starts_with_call", "return_address",
                          "sees_its_address", "rigid_branch", "skips_a_prefix", "changes_nothing", "checks_state"};
    for (size_t i = 0; i < sizeof once / sizeof *once; i++) dprintf(2, "calls %s %d\n", once[i], ROUNDS);
    dprintf(2, "calls shared %d\n", ROUNDS + ROUNDS / 2);
    print_counts();
    return changed != 0;
}
