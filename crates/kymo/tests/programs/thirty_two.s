# A dynamic 32-bit program that needs no library.
    .globl _start
_start:
    mov $1, %eax
    xor %ebx, %ebx
    int $0x80
