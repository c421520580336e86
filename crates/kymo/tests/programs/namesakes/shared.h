// What both sources of the program share. Each gets a copy of `in_header`, which is one function.
extern volatile unsigned long sink;

// Each step waits for the last, so that a busy sibling core changes its time little.
#define WORK(steps)                                                                                \
    for (unsigned long step = 0, x = sink; step < (steps); step++)                                 \
    __asm__ volatile("imul %0, %0; imul %0, %0" : "+r"(x))

enum { STEPS = 500000 };

__attribute__((noinline)) static void in_header(void) { WORK(STEPS); }

__attribute__((always_inline)) static inline void inlined(void) { WORK(STEPS); }

void other(void);
