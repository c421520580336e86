// Programs count the calls that they make, and add the sums to the file `tallies` for Kymo's to be checked.
#include <stdio.h>
#include <string.h>

static struct {
    const char *name;
    long calls, bytes;
} tallies[200];

static void tally(const char *name, long bytes) {
    int index = 0;
    while (tallies[index].name && strcmp(tallies[index].name, name)) index++;
    tallies[index].name = name, tallies[index].calls++, tallies[index].bytes += bytes;
}

#define CALL(function, bytes, ...) (tally(#function, bytes), function(__VA_ARGS__))

// In one write, as ranks share the file.
static void store_tallies(void) {
    static char text[16000];
    int length = 0;
    for (int i = 0; tallies[i].name; i++)
        length += sprintf(text + length, "calls %s %ld\nbytes %s %ld\n", tallies[i].name, tallies[i].calls,
                          tallies[i].name, tallies[i].bytes);
    FILE *file = fopen("tallies", "a");
    setvbuf(file, NULL, _IOFBF, sizeof text);
    fputs(text, file);
    fclose(file);
}
