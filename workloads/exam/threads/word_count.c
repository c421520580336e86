// Counts the words of a text, and scores the style of each line.
//
// Fault: `find_word` searches the whole vocabulary for every word. With `repaired`, the search
// starts at the word's hash.
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LINES = 100000, WORDS_PER_LINE = 10, VOCABULARY = 1000, SLOTS = 8192 };

struct entry {
    char word[16];
    long count;
};

static struct entry table[SLOTS];

static unsigned hash(const char *word) {
    unsigned value = 2166136261u;
    for (; *word; word++) value = (value ^ *word) * 16777619u;
    return value;
}

// Returns the word's entry, or the free entry in which it belongs.
struct entry *find_word(const char *word, bool is_hashed) {
    unsigned slot = is_hashed ? hash(word) % SLOTS : 0;
    while (table[slot].count > 0 && strcmp(table[slot].word, word) != 0) slot = (slot + 1) % SLOTS;
    return &table[slot];
}

void read_line(char *line) {
    for (int word = 0; word < WORDS_PER_LINE; word++) line += sprintf(line, "w%d ", rand() % VOCABULARY);
}

double score_style(const char *line) {
    double score = 0;
    for (; *line; line++) score = log(2 + score + *line) * cos(score);
    return score;
}

int main(int argc, char **argv) {
    bool is_repaired = argc > 1 && strcmp(argv[1], "repaired") == 0;
    double style = 0;
    for (int number = 0; number < LINES; number++) {
        char line[WORDS_PER_LINE * 16];
        read_line(line);
        style += score_style(line);
        for (char *word = strtok(line, " "); word; word = strtok(NULL, " ")) {
            struct entry *entry = find_word(word, is_repaired);
            if (entry->count++ == 0) strcpy(entry->word, word);
        }
    }
    printf("style %.3f, w7 occurs %ld times\n", style / LINES, find_word("w7", is_repaired)->count);
}
