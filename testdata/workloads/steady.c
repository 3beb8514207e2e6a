// Works for 2 ms and sleeps for 2 ms, over and over.
// usage: steady ROUNDS    stdout: the start and end of each sleep, in nanoseconds of CLOCK_MONOTONIC
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static long long now(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return t.tv_sec * 1000000000LL + t.tv_nsec;
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    for (int round = atoi(argv[1]); round > 0; round--) {
        long long start = now(CLOCK_THREAD_CPUTIME_ID);
        while (now(CLOCK_THREAD_CPUTIME_ID) - start < 2000000)
            for (volatile int i = 0; i < 20000; i++) {}
        long long asleep = now(CLOCK_MONOTONIC);
        usleep(2000);
        printf("%lld %lld\n", asleep, now(CLOCK_MONOTONIC));
    }
}
