// Uses cupti_counting_stand_in.c. Usage: app WHAT
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

void start_driver(const char *), start_second_device(void), set_capture(int), synchronise(void);
int has_decoded_twice(void);
void launch_on(int device, const char *name, void (*body)(void));

static _Atomic int flag, has_seen_it;
static void work(void) { usleep(3000); }
static void set(void) { flag = 1; }
static void await(void) {
    for (int i = 0; i < 20000 && !flag; i++) usleep(1000);
    has_seen_it = flag;
}

static void *launch_some(void *name) {
    for (int i = 0; i < 10; i++) launch_on(0, name, work);
    return NULL;
}

int main(int argc, char **argv) {
#define IS(what) !strcmp(argv[1], what)
    start_driver("ab"), start_second_device();
    if (IS("streams")) {
        pthread_t other;
        pthread_create(&other, NULL, launch_some, "_Z5otherIiEvv");
        launch_some("_Z5scalePf"), pthread_join(other, NULL);
    }
    if (IS("peers")) launch_on(0, "await", await), launch_on(1, "set", set);
    if (IS("uncounted")) {
        launch_on(0, "before", work);
        set_capture(1), launch_on(0, "captured", work), usleep(120000), set_capture(0);
        launch_on(0, "ncclDevKernel_AllReduce", work), launch_on(0, "after", work);
    }
    if (IS("decoded")) {
        launch_on(0, "before", work);
        while (!has_decoded_twice()) usleep(1000);
    }
    synchronise();
    printf("%d\n", has_seen_it);
}
