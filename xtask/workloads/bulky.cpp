// One unit of a program with a great deal of debug information. It has no global symbols, so it can
// be linked in any number of times, and every copy runs.
#include <bits/stdc++.h>

namespace {
__attribute__((constructor)) void run() {
    std::vector<unsigned> numbers(40000);
    std::generate(numbers.begin(), numbers.end(), [state = 1u]() mutable { return state *= 48271; });
    std::sort(numbers.begin(), numbers.end(), [](unsigned a, unsigned b) { return a > b; });
    asm volatile("" : : "r"(numbers.data()) : "memory");
}
}  // namespace

__attribute__((weak)) int main() {}
