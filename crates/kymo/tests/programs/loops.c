// Functions of known sizes, loops and callers. Some of them, and some lines, never run.
#include "counted.h"

volatile long sum, rounds = 10;

KEPT void tiny(void) { sum++; }
KEPT void unused(void) { sum -= 2; }
KEPT void calls_tiny(void) { tiny(); }
KEPT void prints(void) { puts("printed"); sum++; }

KEPT void two_loops(void) {
    for (long i = 0; i < rounds; i++)
        for (long j = 0; j < rounds; j++) tiny();
    sum ^= 5;
    for (long i = 0; i < rounds; i++) {
        if (i == 7) break;
        calls_tiny();
    }
}

KEPT long search(long wanted) {
    for (long i = 0; i < rounds; i++)
        if (sum + i == wanted) return i;
    return -1;
}

KEPT void branches(int choice) {
    if (choice == 1)
        sum += 3;
    else if (choice == 77)
        unused();
    else
        sum *= 3;
}

KEPT void large(void) {
#define TEN(it) it it it it it it it it it it
    TEN(TEN(sum += 7;))
}

int main(int argc, char **argv) {
    two_loops();
    two_loops();
    prints();
    search(sum + 3);
    search(0);
    branches(1);
    branches(1);
    branches(2);
    large();
    if (MODE("crash")) abort();
    printf("%ld\n", sum);
    return 0;
}
