/* A runtime in miniature. Each argument is a step:
 *   map:NAME   adds a line for its generated loop to its perf map
 *   half:NAME  adds such a line with no end
 *   run:MS     runs the loop
 *   sh:COMMAND runs a shell command, with the path of the map in $MAP
 *   ready:     prints a line */
#include "workload.h"
#include <sys/mman.h>

#if defined(__x86_64__)
/* push %rbp; mov %rsp,%rbp; 1: dec %rdi; jnz 1b; pop %rbp; ret */
static const unsigned char LOOP[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
#else
/* stp x29,x30,[sp,-16]!; mov x29,sp; 1: subs x0,x0,1; b.ne 1b; ldp x29,x30,[sp],16; ret */
static const unsigned LOOP[] = {0xa9bf7bfd, 0x910003fd, 0xf1000400, 0x54ffffe1, 0xa8c17bfd, 0xd65f03c0};
#endif

static FRAME void run_generated(void (*loop)(long), int ms) {
    FOR_CPU_MS(ms) loop(2000000);
}

int main(int argc, char **argv) {
    char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, LOOP, sizeof LOOP);
    __builtin___clear_cache(code, code + sizeof LOOP);
    char path[64], line[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    snprintf(line, sizeof line, "%lx %zx", (unsigned long)code, sizeof LOOP);
    setenv("MAP", path, 1);
    setenv("RANGE", line, 1);
    for (int i = 1; i < argc; i++) {
        char *step = argv[i], *value = strchr(step, ':') + 1;
        if (!strncmp(step, "run:", 4)) {
            run_generated((void (*)(long))code, atoi(value));
        } else if (!strncmp(step, "sh:", 3)) {
            if (system(value)) return 1;
        } else if (!strncmp(step, "ready:", 6)) {
            ready();
        } else {
            FILE *map = fopen(path, "a");
            fprintf(map, "%s %s%s", line, value, *step == 'm' ? "\n" : "");
            fclose(map);
        }
    }
    return 0;
}
