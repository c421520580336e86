// `many_small` makes millions of calls that take a nanosecond or so, and `one_big` makes none.
// Untraced, `one_big` has most of the time. Traced, the probes in `tiny` have.
volatile long value;

__attribute__((noinline)) void tiny(long number) { value = number; }

__attribute__((noinline)) void many_small(void) {
    for (long number = 0; number < 100000; number++)
        tiny(number);
}

__attribute__((noinline)) void one_big(void) {
    for (long step = 0, x = value; step < 500000; step++)
        __asm__ volatile("imul %0, %0; imul %0, %0" : "+r"(x));
}

int main(void) {
    for (int round = 0; round < 60; round++) {
        many_small();
        one_big();
    }
}
