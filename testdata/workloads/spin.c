// A library for Python to call. Each function has code of its own, so that a sample shows which one ran.
// `spin_for` runs for that many microseconds of CPU time.
#include <time.h>

static volatile unsigned long sink;

#define SPIN(name, factor)                                                \
    void name(int steps) {                                                \
        for (int step = 0; step < steps; step++) sink = sink * factor + 1; \
    }

SPIN(c_of_left, 3)
SPIN(c_of_right, 5)

static long cpu_microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

void spin_for(int microseconds) {
    long end = cpu_microseconds() + microseconds;
    while (cpu_microseconds() < end)
        for (int step = 0; step < 100000; step++) sink++;
}
