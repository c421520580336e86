// progress SECONDS [kill|signal]: one thread, with a point of each kind from each header.
#include "spin.h"
#include <coz.h>
#include <kymo.h>
#include <rocprofiler-systems/causal.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

__attribute__((noinline)) void serve(void) { SPIN(0.003); }
__attribute__((noinline)) void tidy(void) { SPIN(0.001); }

static void own_handler(int number) { abort(); }

int main(int count, char **words) {
    sigset_t all;
    sigfillset(&all), sigprocmask(SIG_BLOCK, &all, NULL);
    if (count > 2 && !strcmp(words[2], "signal")) signal(62, own_handler);
    for (double end = WALL_NOW + atof(words[1]); WALL_NOW < end;) {
        kymo_arrive("kymo request");
        COZ_BEGIN("coz request");
        ROCPROFSYS_CAUSAL_BEGIN("amd request")
        serve();
        ROCPROFSYS_CAUSAL_END("amd request")
        COZ_END("coz request");
        kymo_depart("kymo request");
        tidy();
        kymo_progress("kymo\tround");
        COZ_PROGRESS_NAMED("coz round");
        ROCPROFSYS_CAUSAL_PROGRESS_NAMED("amd round")
    }
    if (count > 2 && !strcmp(words[2], "kill")) kill(0, SIGKILL);
    puts("done");
    return 0;
}
