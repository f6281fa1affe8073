/* Loads a library as Python loads an extension, out of sight of other lookups, and calls its `run`. */
#include <dlfcn.h>

int main(int count, char **words) {
    void *library = dlopen(words[count - 1], RTLD_NOW | RTLD_LOCAL);
    return !library || ((int (*)(void))dlsym(library, "run"))();
}
