/* Splits its CPU time 50/30/20, and prints how much it used. Usage: shares MILLISECONDS */
#include "workload.h"

FRAME void half(void) { BURN(25); }
FRAME void three_tenths(void) { BURN(15); }
FRAME void fifth(void) { BURN(10); }

int main(int argc, char **argv) {
    FOR_CPU_MS(atof(argv[1])) {
        half();
        three_tenths();
        fifth();
    }
    printf("%.0f\n", cpu_ms());
}
