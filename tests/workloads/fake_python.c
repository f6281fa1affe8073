// Passes for CPython 3.12, with one frame that is damaged as the argument says. It naps for a minute.
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#ifndef MINOR
#define MINOR 12
#endif

typedef unsigned long word;
const word Py_Version = 0x030000f0 | MINOR << 16;
__attribute__((section(".PyRuntime"))) word _PyRuntime[256] = {1};
word PyCode_Type[1], PyUnicode_Type[1], PyBytes_Type[1];
static word state[32], frame[16], code[32], name[16], file[16], root[2];

static void set_string(word *string, const char *text) {
    const word compact_ascii = 1 << 2 | 1 << 5 | 1 << 6;
    string[1] = (word)PyUnicode_Type;
    string[2] = strlen(text);
    string[4] = compact_ascii;
    strcpy((char *)&string[5], text);
}

__attribute__((noinline)) void _PyEval_EvalFrameDefault(const char *damage) {
    struct {
        word cframe[2], entry[9];
    } locals = {{(word)frame, (word)root}, {[8] = 3UL << 48}};
    state[7] = (word)locals.cframe;
    frame[1] = (word)(strcmp(damage, "cycle") ? locals.entry : frame);
    if (!strcmp(damage, "length")) name[2] = 1UL << 60;
    if (!strcmp(damage, "type")) set_string(name, "secret"), name[1] = 0;
    if (!strcmp(damage, "pointer")) frame[0] = 0x1000;
    puts("ready");
    fflush(stdout);
    for (int nap = 0; nap < 60000; nap++) usleep(1000);
    state[7] = 0;
}

int main(int count, char **arguments) {
    pthread_key_t key;
    pthread_key_create(&key, NULL);
    pthread_setspecific(key, state);
    _PyRuntime[193] = (word)key << 32 | 1;
    state[17] = (word)pthread_self();
    set_string(name, "sound");
    set_string(file, "fake.py");
    code[1] = (word)PyCode_Type;
    code[14] = (word)file;
    code[16] = (word)name;
    frame[0] = (word)code;
    frame[7] = (word)&code[24];
    _PyEval_EvalFrameDefault(arguments[count - 1]);
}
