// scribbler SEED FIRST_RING: overwrites the memory that it shares with the recorder, while that reads it.
// Odd seeds write noise everywhere. Even ones write records that look right, with noise in their fields.
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <x86intrin.h>

#include "../../../../api/include/kymo.h"

// Places in the header, in words, and the size of the first ring.
enum { RINGS_USED = 2, FIRST_HEAD = 24, FIRST_TAIL = 32, RING_WORDS = (4 << 20) / 8 };

static uint64_t any(void) {
    uint64_t bits = (uint64_t)random() << 42 ^ (uint64_t)random() << 21 ^ random();
    return random() % 3 ? bits % 12 : random() % 2 ? bits : -(bits % 3);
}

int main(int argc, char **argv) {
    // Only a process that records has rings.
    kymo_mark("start");
    char line[512];
    void *header = NULL;
    for (FILE *maps = fopen("/proc/self/maps", "r"); !header && fgets(line, sizeof line, maps);)
        if (strstr(line, "/memfd:kymo ") && strstr(line, " rw-s 00000000 ")) sscanf(line, "%p", &header);
    // The agent maps only what it needs. This maps the header and the whole first ring.
    volatile uint64_t *ring, *start = mremap(header, 0, atol(argv[2]) + 8 * RING_WORDS, MREMAP_MAYMOVE);
    if (start == MAP_FAILED) return 2;
    ring = start + atol(argv[2]) / 8;
    srandom(atoi(argv[1]));
    for (int round = 0; round < 25; round++, usleep(8000)) {
        for (int i = 0; atoi(argv[1]) % 2 && i < 2000; i++)
            start[random() % (i % 2 ? 100 : ring - start + RING_WORDS)] = any();
        uint64_t at = start[FIRST_TAIL] / 16 * 2;
        for (int i = 0; i < 300; i++) {
            uint64_t kind = random() % 4, id = kind == 3 ? 1 + random() % 41 : any(), ticks = __rdtsc() << 16 >> 16;
            uint64_t value = kind == 3 ? 16 * (random() % 12) : any() << 16 >> 16;
            ring[at++ % RING_WORDS] = value | ticks << 48, ring[at++ % RING_WORDS] = ticks >> 16 | (id << 2 | kind) << 32;
            for (int word = 0; kind == 3 && word < value / 8; word++) ring[at++ % RING_WORDS] = any();
        }
        start[FIRST_HEAD] = at * 8;
    }
    // The recorder still reads, which also shows that these were the right places.
    start[RINGS_USED] = (uint64_t)1 << 32;
    uint64_t head = start[FIRST_HEAD] = (uint64_t)1 << 50;
    for (int i = 0; i < 30000 && start[FIRST_TAIL] != head; i++) usleep(1000);
    _exit(start[FIRST_TAIL] == head ? 7 : 1);
}
