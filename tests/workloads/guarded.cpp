// A thread waits for each of C++'s locks, which main sleeps with, beside an idle one.
#include "workload.h"

#include <atomic>
#include <condition_variable>
#include <fstream>
#include <mutex>
#include <shared_mutex>
#include <sys/syscall.h>
#include <thread>

namespace store {
std::mutex table;
std::shared_mutex index;
} // namespace store

static std::atomic<int> newest;

FRAME void writes() {
    newest = gettid();
    std::lock_guard guard(store::table);
}

FRAME void reads() {
    newest = gettid();
    std::shared_lock guard(store::index);
}

FRAME void idles() {
    std::mutex own;
    std::condition_variable never;
    std::unique_lock guard(own);
    newest = gettid();
    for (;;) never.wait(guard);
}

FRAME std::thread asleep(void (*work)()) {
    newest = 0;
    std::thread thread(work);
    for (long call = 0; call != SYS_futex; usleep(500))
        std::ifstream("/proc/self/task/" + std::to_string(newest) + "/syscall") >> call;
    return thread;
}

FRAME void sleeper(std::thread (&threads)[2]) {
    {
        std::scoped_lock guard(store::table, store::index);
        threads[0] = asleep(writes);
        threads[1] = asleep(reads);
        usleep(200000);
    }
    AFTER_CALL();
}

int main() {
    std::thread threads[2];
    asleep(idles).detach();
    sleeper(threads);
    for (auto &thread : threads) thread.join();
}
