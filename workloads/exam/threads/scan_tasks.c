// Cleans the pages of a scanned book with OpenMP tasks, one chapter after another.
//
// Fault: the thread that makes the tasks waits for them, and then runs `measure_skew` on every page
// by itself. With `repaired`, each page's task measures it too.
#include <math.h>
#include <stdio.h>

enum { CHAPTERS = 60, PAGES = 24, SIDE = 128, PASSES = 40, ANGLES = 40 };

static float pages[PAGES][SIDE][SIDE];
static int skews[PAGES];

__attribute__((noinline)) static void denoise(float page[SIDE][SIDE], int number) {
    for (int y = 0; y < SIDE; y++)
        for (int x = 0; x < SIDE; x++) page[y][x] = 1 + (x * number + y * y) % 255;
    for (int pass = 0; pass < PASSES; pass++)
        for (int y = 1; y < SIDE; y++)
            for (int x = 1; x < SIDE; x++)
                page[y][x] = (page[y][x] + page[y - 1][x] + page[y][x - 1]) * (1.0f / 3);
}

// Returns the angle at which the lines of text are sharpest.
__attribute__((noinline)) static int measure_skew(float page[SIDE][SIDE]) {
    int best_angle = 0;
    float best_sharpness = 0;
    for (int angle = 0; angle < ANGLES; angle++) {
        float lines[2 * SIDE] = {0}, sharpness = 0, slope = tanf(angle * 0.005f);
        for (int y = 0; y < SIDE; y++)
            for (int x = 0; x < SIDE; x++) lines[y + (int)(x * slope)] += page[y][x];
        for (int line = 0; line < 2 * SIDE; line++) sharpness += lines[line] * lines[line];
        if (sharpness > best_sharpness) {
            best_sharpness = sharpness;
            best_angle = angle;
        }
    }
    return best_angle;
}

int main(int argc, char **argv) {
    int repaired = argc > 1;
#pragma omp parallel
#pragma omp single
    for (int chapter = 0; chapter < CHAPTERS; chapter++) {
        for (int page = 0; page < PAGES; page++) {
#pragma omp task
            {
                denoise(pages[page], chapter * PAGES + page);
                if (repaired) skews[page] = measure_skew(pages[page]);
            }
        }
#pragma omp taskwait
        if (!repaired)
            for (int page = 0; page < PAGES; page++) skews[page] = measure_skew(pages[page]);
    }
    printf("skew of the last page: %d\n", skews[PAGES - 1]);
}
