// Filters with a fixed number of taps, for each type of sample. The Makefile sets TAPS.
#include <stddef.h>

#define JOIN(prefix, taps) prefix##taps
#define NAME(prefix, taps) JOIN(prefix, taps)

#define DEFINE_FILTER(type)                                                                        \
    void NAME(filter_##type##_, TAPS)(type *restrict out, const type *in, const type *taps, size_t count) { \
        for (size_t index = 0; index < count; index++) {                                           \
            type sum = 0;                                                                          \
            for (int tap = 0; tap < TAPS; tap++) sum += in[index + tap] * taps[tap];               \
            out[index] = sum;                                                                      \
        }                                                                                          \
    }

DEFINE_FILTER(short)
DEFINE_FILTER(int)
DEFINE_FILTER(float)
DEFINE_FILTER(double)
