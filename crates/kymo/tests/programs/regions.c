// Kymo's header, as C and as C++. Usage: app good|bad|many
#include <kymo.h>
#include <stdio.h>
#include <unistd.h>

__attribute__((noinline)) void open_step(void) { kymo_begin("step"); __asm__ volatile(""); }

int main(int argc, char **argv) {
    char name[2000];
    for (int i = 0; i < 3 && argc > 1 && !strcmp(argv[1], "good"); i++) {
        // It outlives the function that begins it.
        open_step();
#ifdef __cplusplus
        kymo::region scope("scope");
        kymo_begin("inner"), kymo_end(), kymo_end(), kymo_begin("rest");
#else
        kymo_begin("inner"), usleep(20000), kymo_end();
        kymo_mark("=mark\033[2J");
#endif
        kymo_end();
    }
    if (!strcmp(argv[1], "bad")) {
        kymo_end(), kymo_end();
        kymo_begin("outer"), kymo_begin(NULL), kymo_end(), kymo_mark(""), kymo_mark("caf\xe9"), kymo_end();
        memset(name, 'x', sizeof name), name[sizeof name - 1] = 0, kymo_mark(name);
        for (int i = 0; i < 5000; i++) kymo_begin("never ended");
    }
    // More than a thread has slots for, from one buffer.
    for (int i = 0; i < 9000 && !strcmp(argv[1], "many"); i++) sprintf(name, "name %d", i % 3000), kymo_begin(name), kymo_end();
    puts("done");
    return 0;
}
