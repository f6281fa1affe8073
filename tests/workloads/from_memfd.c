/* Runs the program argv[1] from a copy in memory, with the arguments that follow. */
#include "workload.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    int copy = memfd_create("copy", MFD_CLOEXEC);
    if (sendfile(copy, open(argv[1], O_RDONLY), 0, 1 << 30) <= 0) return 1;
    fexecve(copy, argv + 1, environ);
    return 1;
}
