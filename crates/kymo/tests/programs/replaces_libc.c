// Replaces functions of libc with ones that must not be called, as a sanitizer's before its start.
#include <unistd.h>

#define REPLACE(name) \
    void name(void) { __builtin_trap(); }

REPLACE(on_exit)
REPLACE(memcpy)
REPLACE(memset)
REPLACE(bcmp)
REPLACE(strlen)
REPLACE(dladdr)
REPLACE(getauxval)
REPLACE(pthread_key_create)
REPLACE(pthread_setspecific)

int main(void) { return write(1, "done\n", 5) != 5; }
