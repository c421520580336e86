// Throwing and rethrowing through destructors, and threads that end by unwinding.
#include "counted.h"
#include <pthread.h>
#include <stdexcept>

static long destroyed;
extern "C" {
KEPT void clean_up() { COUNT(); destroyed++; }
}
struct Guard {
    ~Guard() { clean_up(); }
};

extern "C" {
KEPT int thrower(int n) {
    COUNT();
    Guard guard;
    if (n % 3 == 0) throw std::runtime_error("thrown");
    if (n % 3 == 1) throw n;
    return n;
}

KEPT int passer(int n) { COUNT(); return thrower(n) + 1; }

KEPT int rethrower(int n) {
    COUNT();
    Guard guard;
    try {
        return passer(n);
    } catch (int) {
        throw;
    }
}

KEPT int after_catch(int n) { COUNT(); return n + destroyed; }

KEPT int catcher(int n) {
    COUNT();
    try {
        return rethrower(n);
    } catch (const std::exception &error) {
        return after_catch(error.what()[0]);
    } catch (int thrown) {
        return after_catch(thrown);
    }
}

KEPT void leave(void *cancel) {
    COUNT();
    Guard guard;
    if (!cancel) pthread_exit(&destroyed);
    pthread_cancel(pthread_self());
    pthread_testcancel();
}

KEPT void *worker(void *cancel) {
    COUNT();
    Guard guard;
    leave(cancel);
    return nullptr;
}
}

int main() {
    long sum = 0;
    for (int i = 0; i < 3000; i++) sum += catcher(i);
    for (long i = 0; i < 10; i++) {
        pthread_t thread;
        void *result;
        pthread_create(&thread, nullptr, worker, (void *)(i % 2));
        pthread_join(thread, &result);
        sum += result == (i % 2 ? PTHREAD_CANCELED : &destroyed);
    }
    printf("%ld %ld\n", sum, destroyed);
    print_counts();
}
