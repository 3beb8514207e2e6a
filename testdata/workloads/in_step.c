// A loop whose every turn takes the same CPU time, half of it in each of two functions.
// usage: in_step MICROSECONDS_A_TURN TURNS
#include <stdlib.h>
#include <time.h>

static double cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static inline __attribute__((always_inline)) void work_until(double deadline) {
    while (cpu_ns() < deadline)
        for (int i = 0; i < 20000; i++) __asm__ volatile("");
}

__attribute__((noipa)) void first_half(double deadline) { work_until(deadline); }
__attribute__((noipa)) void second_half(double deadline) { work_until(deadline); }

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    double half = 500 * atof(argv[1]), deadline = cpu_ns();
    for (long turns = atol(argv[2]); turns > 0; turns--) {
        first_half(deadline += half);
        second_half(deadline += half);
    }
}
