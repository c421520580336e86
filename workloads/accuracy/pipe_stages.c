// A token goes round three threads through pipes. They work on it for 20, 50 and 130 µs.
#include "truth.h"

#include <pthread.h>

static int to_filter[2], to_encoder[2], to_reader[2];

FUNCTION void read_frame(void) { WORK(20); }

FUNCTION void filter_frame(void) { WORK(50); }

FUNCTION void encode_frame(void) { WORK(130); }

static void give(int *pipe) { check(write(pipe[1], "", 1) == 1, "write"); }

static void take(int *pipe) {
    char token;
    check(read(pipe[0], &token, 1) == 1, "read");
}

static void *filter(void *unused) {
    for (;;) {
        take(to_filter);
        MEASURE(filter_frame);
        give(to_encoder);
    }
    return unused;
}

static void *encoder(void *unused) {
    for (;;) {
        take(to_encoder);
        MEASURE(encode_frame);
        give(to_reader);
    }
    return unused;
}

int main(void) {
    check(!pipe(to_filter) && !pipe(to_encoder) && !pipe(to_reader), "pipe");
    pthread_t thread;
    check(pthread_create(&thread, NULL, filter, NULL) == 0, "pthread_create");
    check(pthread_create(&thread, NULL, encoder, NULL) == 0, "pthread_create");
    while (truth_running()) {
        MEASURE(read_frame);
        give(to_filter);
        take(to_reader);
    }
    truth_finish("[]");
}
