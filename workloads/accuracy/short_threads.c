// A thread for each request of 0.5 ms, or with an argument a process.
#include "truth.h"

#include <pthread.h>
#include <sys/wait.h>

FUNCTION void accept_one(void) { WORK(125); }

FUNCTION void handle(void) { WORK(500); }

static void *serve(void *unused) {
    MEASURE(handle);
    return unused;
}

int main(int argc, char **argv) {
    while (truth_running()) {
        MEASURE(accept_one);
        if (argc > 1) {
            pid_t child = fork();
            check(child >= 0, "fork");
            if (child == 0) {
                serve(NULL);
                _exit(0);
            }
            waitpid(child, NULL, 0);
        } else {
            pthread_t thread;
            check(pthread_create(&thread, NULL, serve, NULL) == 0, "pthread_create");
            pthread_join(thread, NULL);
        }
    }
    truth_finish("[]");
}
