// Valid as C and as C++. The hot line is in a function that is inlined.
#include <string.h>

static char text[1 << 16];
size_t (*volatile measure)(const char *) = strlen;

static inline __attribute__((always_inline)) void inner(long turns) {
    for (long i = 0; i < turns; i++) __asm__ volatile("");  // hot
}

__attribute__((noinline)) void outer(long turns) {
    inner(turns);
    __asm__ volatile("");
}

__attribute__((noinline)) void in_libc(void) {
    memset(text, 'x', sizeof text - 1);
    for (int i = 0; i < 8000; i++) measure(text);
}

int main(int argc, char **argv) {
    outer(argc * 200000000L);
    in_libc();
    __asm__ volatile("");
}
