// The shapes that compilers give to plain C.
#include "counted.h"
#include <emmintrin.h>
#include <errno.h>
#include <stdarg.h>

volatile int zero;

KEPT int odd(int n);
KEPT int even(int n) { COUNT(); return n == 0 ? 1 : odd(n - 1); }
KEPT int odd(int n) { COUNT(); return n == 0 ? 0 : even(n - 1); }

int (*volatile choices[])(int) = {even, odd};
KEPT int tail_through_pointer(int n) { COUNT(); return choices[n & 1](n % 5); }

KEPT int table(int n, int x) {
    COUNT();
    switch (n % 9) {
    case 0: x += 3;  // falls through
    case 1: return x * 7;
    case 2: x ^= 5;  // falls through
    case 3: x <<= 2;  // falls through
    case 4: return x;
    case 5: return even(x % 4);
    case 6: return choices[x & 1](3);
    case 7: return x / 3;
    default: return -1;
    }
}

KEPT int computed_goto(int n) {
    COUNT();
    static void *const labels[] = {&&done, &&twice, &&step};
    static const int offsets[] = {0, &&twice - &&done, &&step - &&done};
    int sum = odd(0);
    goto *labels[n % 3];
twice:
    sum += 2;
step:
    sum += even(0);
    goto *(&&done + offsets[n-- > 0 ? n % 3 : 0]);
done:
    return sum + odd(0);
}

KEPT __attribute__((cold)) int rare(int n) { COUNT(); return n * 3 + zero; }
KEPT int with_cold_part(int n) {
    COUNT();
    if (n % 7 == 0) return rare(n) + rare(n + 1);
    if (n % 11 == 0) return rare(n);
    return n + 1;
}

KEPT double varargs(int n, ...) {
    COUNT();
    va_list rest;
    va_start(rest, n);
    double sum = 0;
    while (n--) sum += va_arg(rest, double);
    va_end(rest);
    return sum;
}

KEPT __m128d vector(__m128d a, __m128d b) { COUNT(); return _mm_add_pd(a, _mm_mul_pd(b, b)); }
KEPT long double x87(long double a, long double b) { COUNT(); return a * b + 1 / b; }

// gcc's -fipa-ra lets the caller keep values in registers that the ABI would let this change.
static __attribute__((noinline)) long frugal(long n) { return n * 3 + zero; }
KEPT long crowded(long a, long b, long c, long d, long e, long f) {
    COUNT();
    long g = a ^ b, h = c - d, i = e * f;
    return frugal(a) + a * b + c * d + e * g + f * h + i;
}

KEPT int red_zone(int n) {
    COUNT();
    volatile int below[24];
    for (int i = 0; i < 24; i++) below[i] = n + i;
    return below[n % 24] + below[23];
}

KEPT int compare(const void *a, const void *b) { COUNT(); return *(int *)a - *(int *)b; }

int main(void) {
    long sum = 0;
    long double real = 0;
    errno = EDOM;
    // Enough calls to pass through the probe's slow path in the middle of each shape.
    for (int i = 0; i < 20000; i++) {
        sum += tail_through_pointer(i) + table(i, i) + computed_goto(i % 6) + with_cold_part(i);
        sum += crowded(i, i + 1, i + 2, i + 3, i + 4, i + 5) + red_zone(i);
        real += varargs(9, 1., 2., 3., 4., 5., 6., 7., 8., (double)i) + x87(i, 3);
        real += vector(_mm_set_pd(i, 2), _mm_set_pd(3, i))[i & 1];
    }
    int kept_errno = errno, numbers[] = {5, 2, 8, 1, 9, 3};
    qsort(numbers, 6, sizeof(int), compare);
    printf("%ld %Lf %d %d\n", sum, real, numbers[0], kept_errno);
    print_counts();
}
