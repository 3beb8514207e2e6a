// Spends its time at the ends of call chains that are hard to unwind. All start main, outer, middle.
#define _GNU_SOURCE
#include <alloca.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

#define NOINLINE __attribute__((noinline))
// Keeps the call before it from being a jump, and the memory from being optimized away.
#define KEEP(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

NOINLINE void spin(long rounds) {
    for (long i = 0; i < rounds; i++) KEEP(i);
}

static inline __attribute__((always_inline)) void inlined(void) {
    spin(200000000);
    KEEP(0);
}

NOINLINE void plain(void) { inlined(); }

static volatile sig_atomic_t is_handled;

NOINLINE void handler(int signal) {
    spin(150000000);
    is_handled = signal;
}

NOINLINE void interrupted(void) {
    timer_t timer;
    struct itimerspec soon = {.it_value.tv_nsec = 20000000};
    signal(SIGALRM, handler);
    timer_create(CLOCK_THREAD_CPUTIME_ID, NULL, &timer);
    timer_settime(timer, 0, &soon, NULL);
    while (!is_handled) {}
}

NOINLINE void realigned(int size) {
    _Alignas(128) char aligned[128];
    char *more = alloca(size);
    KEEP(aligned);
    KEEP(more);
    spin(150000000);
    KEEP(more);
}

NOINLINE int compare(const void *a, const void *b) {
    spin(3000000);
    return *(const int *)a - *(const int *)b;
}

NOINLINE void sorter(void) {
    int numbers[16];
    for (int i = 0; i < 16; i++) numbers[i] = i * 7 % 16;
    qsort(numbers, 16, sizeof *numbers, compare);
    KEEP(numbers);
}

NOINLINE void clocked(void) {
    struct timespec now;
    for (int i = 0; i < 2000000; i++) clock_gettime(CLOCK_MONOTONIC, &now);
}

NOINLINE __attribute__((cold)) void rarely(void) { KEEP(0); }

// gcc moves this loop out to unlikely.cold.
NOINLINE void unlikely(int count) {
    if (count > 0) {
        rarely();
        for (long i = 0; i < 100000000; i++) KEEP(i);
    }
    KEEP(0);
}

NOINLINE void middle(int count) {
    plain();
    interrupted();
    realigned(100 * count);
    sorter();
    clocked();
    unlikely(count);
    KEEP(0);
}

NOINLINE void outer(int count) {
    middle(count);
    KEEP(0);
}

int main(int argc, char **argv) {
    outer(argc);
    KEEP(argv);
}
