// A server thread answers a client over TCP on loopback. Most requests are lookups of 40 µs, some
// are updates of 300 µs, and a few are scans of 8 ms.
#include "truth.h"

#include <netinet/in.h>
#include <pthread.h>

static int listener;

FUNCTION void make_request(void) { WORK(25); }

FUNCTION void look_up(void) { WORK(40); }

FUNCTION void update(void) { WORK(300); }

FUNCTION void scan(void) { WORK(8000); }

static void *server(void *unused) {
    int connection = accept(listener, NULL, NULL);
    check(connection >= 0, "accept");
    unsigned char request;
    while (read(connection, &request, 1) == 1) {
        if (request == 0)
            MEASURE(scan);
        else if (request < 32)
            MEASURE(update);
        else
            MEASURE(look_up);
        check(write(connection, &request, 1) == 1, "write");
    }
    return unused;
}

int main(void) {
    struct sockaddr_in loopback = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *address = (struct sockaddr *)&loopback;
    socklen_t size = sizeof loopback;
    listener = socket(AF_INET, SOCK_STREAM, 0);
    check(!bind(listener, address, size) && !listen(listener, 1), "listen");
    check(!getsockname(listener, address, &size), "getsockname");
    pthread_t thread;
    check(pthread_create(&thread, NULL, server, NULL) == 0, "pthread_create");

    int connection = socket(AF_INET, SOCK_STREAM, 0);
    check(!connect(connection, address, size), "connect");
    while (truth_running()) {
        MEASURE(make_request);
        unsigned char request = rand();
        check(write(connection, &request, 1) == 1, "write");
        check(read(connection, &request, 1) == 1, "read");
    }
    close(connection);
    pthread_join(thread, NULL);
    truth_finish("[]");
}
