// Through each of three interfaces, uses two long names twice. They differ in their last letter.
#include <kymo.h>
#include <nvtx3/nvToolsExt.h>
#include <string.h>
#include <wchar.h>

enum { LETTERS = 2000 };

int main(void) {
    static char name[2 * LETTERS + 2];
    static wchar_t wide[LETTERS + 2];
    for (int index = 0; index < LETTERS; index++) {
        memcpy(name + 2 * index, "é", 2);
        wide[index] = L'é';
    }
    for (int round = 0; round < 4; round++) {
        name[2 * LETTERS] = 'a' + round % 2;
        wide[LETTERS] = 'c' + round % 2;
        kymo_begin(name);
        kymo_end();
        nvtxRangePushA(name);
        nvtxRangePop();
        nvtxRangePushW(wide);
        nvtxRangePop();
    }
}
