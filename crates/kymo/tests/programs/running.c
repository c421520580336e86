// Programs that use the CPU in known places, chosen by the first argument.
#include "spin.h"
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

KEPT void seventy(void) { WORK(0.0217); }
KEPT void thirty(void) { WORK(0.0093); }
// With TIMED, it prints its CPU time, which includes any time that its virtual CPU stood still.
KEPT void leaf(double duration) {
    double start = CPU_NOW;
    WORK(duration);
    if (getenv("TIMED")) dprintf(1, "%f\n", CPU_NOW - start);
}

KEPT void descend(int depth, double duration) {
    volatile char pad[1024];
    pad[0] = depth;
    depth ? descend(depth - 1, duration) : leaf(duration);
    pad[1] = 0;
}
// Their stacks are alike, down to each address, but for the outermost frames.
KEPT void first_way(void) { descend(100, 0.3); STAY; }
KEPT void second_way(void) { descend(100, 0.1); STAY; }

KEPT void handler(int signal) { leaf(0.1); STAY; }
KEPT void interrupted(int signal) { raise(signal); STAY; }
KEPT void read_clock(void) {
    FOR_WORKING_TIME(0.2)
        for (int i = 0; i < 2000; i++) WALL_NOW;
}

// A symbol without a size, as `_init` is, and in the next section a loop without a symbol.
extern void (*const nameless)(long);
__asm__(".pushsection .first, \"ax\"; sizeless: ret; .section .second, \"ax\"; 1: dec %rdi; jnz 1b; ret;"
        ".section .data; nameless: .quad 1b; .popsection");

KEPT void *named(void *name) {
    pthread_setname_np(pthread_self(), name);
    leaf(0.1);
    return NULL;
}
KEPT void in_child(void) { leaf(0.1); STAY; }
KEPT void *brief(void *unused) { return unused; }

KEPT void touch(long pages) {
    char *memory = mmap(NULL, pages * 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, pages * 4096, MADV_NOHUGEPAGE);
    for (long i = 0; i < pages; i++) memory[i * 4096] = 1;
}
KEPT void *toucher(void *pages) {
    pthread_setname_np(pthread_self(), "toucher");
    usleep(200000);
    touch((long)pages);
    return NULL;
}

// A stand-in for a JIT compiler: push rbp; mov rbp, rsp; dec rdi; jnz back; pop rbp; ret.
KEPT void run_generated(int lists_it) {
    static const char code[] = "\x55\x48\x89\xe5\x48\xff\xcf\x75\xfb\x5d\xc3";
    int access = PROT_READ | PROT_WRITE | PROT_EXEC;
    void (*loop)(long) = mmap(NULL, 4096, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(loop, code, sizeof code);
    FOR_WORKING_TIME(0.2) loop(200000);
    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = lists_it ? fopen(path, "wx") : NULL;
    if (map) fprintf(map, "%lx b JS:hot; loop\n", (long)loop), fclose(map), printf("%s", path);
}

static void *until_told(void *name) {
    pthread_setname_np(pthread_self(), name);
    while (access("stop", F_OK)) leaf(0.01);
    return NULL;
}

// The main thread reads commands, while others work.
KEPT void serve(void) {
    pthread_t early, late;
    pthread_create(&early, NULL, until_told, "early");
    dprintf(1, "ready\n");
    if (getchar() == 'n') pthread_create(&late, NULL, until_told, "late"), dprintf(1, "started\n");
    while (getchar() != EOF) {}
    dprintf(1, "done\n");
}

// A helper program would be sampled too, and its libraries' debug information would count.
static void print_parents_peak_memory(void) {
    char text[256];
    long peak;
    sprintf(text, "/proc/%d/status", getppid());
    FILE *status = fopen(text, "r");
    while (fgets(text, sizeof text, status))
        if (sscanf(text, "VmHWM: %ld", &peak) == 1) printf("%ld\n", peak);
    fclose(status);
}

int main(int argc, char **argv) {
    pthread_t thread;
    if (MODE("split"))
        for (int i = 0; i < 60; i++) seventy(), thirty();
    if (MODE("ways"))
        for (int i = 0; i < 3; i++) first_way(), second_way();
    if (MODE("signals")) {
        sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, NULL);
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler}, NULL);
        sigaction(SIGUSR2, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
        interrupted(SIGUSR1), interrupted(SIGUSR2), read_clock();
    }
    if (MODE("family")) {
        char *names[] = {"alpha", "beta", "gamma"};
        // In turn: threads that share a CPU share its timer too, and can take each other's samples.
        for (int i = 0; i < 3; i++) pthread_create(&thread, NULL, named, names[i]), pthread_join(thread, NULL);
        if (!fork()) in_child(), execl(argv[0], argv[0], "leaf", NULL);
        wait(NULL);
    }
    if (MODE("nameless")) nameless(200000000);
    if (MODE("leaf")) leaf(argc > 2 ? atof(argv[2]) : 0.1);
    if (MODE("relay")) {
        for (int round = 0; round < 2; round++, print_parents_peak_memory())
            for (int i = 0; i < 25000; i++) pthread_create(&thread, NULL, brief, NULL), pthread_join(thread, NULL);
        leaf(0.1);
    }
    if (MODE("touch")) pthread_create(&thread, NULL, toucher, (void *)atol(argv[2])), pthread_join(thread, NULL);
    if (MODE("generated")) run_generated(argc > 2);
    if (MODE("serve")) serve();
    STAY;
}
