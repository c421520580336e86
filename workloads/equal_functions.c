// Eight functions with equal work, each about 0.1 ms a call.
// Usage: eight_functions ROUNDS PERCENT, where f3 does PERCENT of the others' work.
#include <stdlib.h>

#define FUNCTION(name, seed)                                                                       \
    __attribute__((noinline)) void name(long steps) {                                              \
        for (long step = 0, x = seed; step < steps; step++)                                        \
            __asm__ volatile("imul %0, %0; imul %0, %0" : "+r"(x));                                \
    }

FUNCTION(f0, 3) FUNCTION(f1, 5) FUNCTION(f2, 7) FUNCTION(f3, 9)
FUNCTION(f4, 11) FUNCTION(f5, 13) FUNCTION(f6, 15) FUNCTION(f7, 17)

enum { STEPS = 50000 };

int main(int count, char **arguments) {
    if (count != 3) return 2;
    void (*functions[])(long) = {f0, f1, f2, f3, f4, f5, f6, f7};
    long rounds = atol(arguments[1]), percent = atol(arguments[2]);
    for (long round = 0; round < rounds; round++)
        for (int index = 0; index < 8; index++)
            functions[index](index == 3 ? STEPS * percent / 100 : STEPS);
}
