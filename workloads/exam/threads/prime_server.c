// Healthy: a server on loopback has a thread for each connection. Its one client sends a request
// at a time, mostly on the first of five connections, so sharing them out would gain nothing.
#include <arpa/inet.h>
#include <err.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum { CONNECTIONS = 5, REQUESTS = 1200, RANGE = 4000 };

int count_primes(int first) {
    int count = 0;
    for (int number = first; number < first + RANGE; number++) {
        int divisor = 2;
        while (divisor * divisor <= number && number % divisor != 0) divisor++;
        count += divisor * divisor > number;
    }
    return count;
}

void *serve_connection(void *argument) {
    int connection = (intptr_t)argument, first;
    while (recv(connection, &first, sizeof first, MSG_WAITALL) == sizeof first) {
        int count = count_primes(first);
        if (send(connection, &count, sizeof count, 0) < 0) err(1, "send");
    }
    close(connection);
    return NULL;
}

void *accept_connections(void *argument) {
    pthread_t threads[CONNECTIONS];
    for (int index = 0; index < CONNECTIONS; index++) {
        intptr_t connection = accept((intptr_t)argument, NULL, NULL);
        if (connection < 0) err(1, "accept");
        pthread_create(&threads[index], NULL, serve_connection, (void *)connection);
    }
    for (int index = 0; index < CONNECTIONS; index++) pthread_join(threads[index], NULL);
    return NULL;
}

long run_client(const struct sockaddr_in *server) {
    int connections[CONNECTIONS];
    for (int index = 0; index < CONNECTIONS; index++) {
        connections[index] = socket(AF_INET, SOCK_STREAM, 0);
        if (connect(connections[index], (const struct sockaddr *)server, sizeof *server) < 0) err(1, "connect");
    }
    long total = 0;
    for (int request = 0; request < REQUESTS; request++) {
        int connection = connections[rand() % 2 ? 0 : rand() % CONNECTIONS];
        int first = 5000000 + rand() % 1000000, count;
        if (send(connection, &first, sizeof first, 0) < 0) err(1, "send");
        if (recv(connection, &count, sizeof count, MSG_WAITALL) != sizeof count) errx(1, "no answer");
        total += count;
    }
    for (int index = 0; index < CONNECTIONS; index++) close(connections[index]);
    return total;
}

int main(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    intptr_t listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, length) < 0 || listen(listener, CONNECTIONS) < 0) err(1, "listen");
    getsockname(listener, (struct sockaddr *)&address, &length);

    pthread_t acceptor;
    pthread_create(&acceptor, NULL, accept_connections, (void *)listener);
    printf("%ld primes\n", run_client(&address));
    pthread_join(acceptor, NULL);
}
