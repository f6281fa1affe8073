/* A template, an operator and an overload, one calling the next. */
#include "workload.h"

namespace geometry {
template <typename T, int N> struct Grid {
    FRAME void operator()(T, const char *) const { SPIN(2000000); }
};

template <typename T> FRAME T visit(T value) {
    Grid<T, 3>{}(value, "");
    AFTER_CALL();
    return value;
}

FRAME void run(int ms, double value) { FOR_CPU_MS(ms) visit(value); }
} // namespace geometry

int main() {
    geometry::run(400, 1.5);
    AFTER_CALL();
}
