/* Prints the ten commonest words of its input. It is slower than it should be: see investigation.md. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void lower(char *text) {
    for (size_t i = 0; i < strlen(text); i++)
        text[i] = tolower((unsigned char)text[i]);
}

static size_t split(char *text, char **words) {
    size_t count = 0;
    for (char *word = strtok(text, " \t\n.,;:()\""); word; word = strtok(NULL, " \t\n.,;:()\""))
        words[count++] = word;
    return count;
}

static int by_spelling(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

struct tally {
    const char *word;
    int count;
};

static int by_count(const void *a, const void *b) {
    return ((const struct tally *)b)->count - ((const struct tally *)a)->count;
}

static void rank(char **words, size_t count, struct tally *tallies) {
    size_t kinds = 0;
    qsort(words, count, sizeof *words, by_spelling);
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || strcmp(words[i], words[i - 1]) != 0)
            tallies[kinds++].word = words[i];
        tallies[kinds - 1].count++;
    }
    qsort(tallies, kinds, sizeof *tallies, by_count);
    for (size_t i = 0; i < kinds && i < 10; i++)
        printf("%7d %s\n", tallies[i].count, tallies[i].word);
}

int main(void) {
    char *text = NULL;
    size_t room = 0;
    if (getdelim(&text, &room, '\0', stdin) < 0)
        return 1;
    char **words = calloc(room, sizeof *words);
    struct tally *tallies = calloc(room, sizeof *tallies);
    if (!words || !tallies)
        return 1;
    lower(text);
    rank(words, split(text, words), tallies);
}
