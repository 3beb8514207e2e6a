// Works for 0.3 ms in every 10 and starts a short thread each time, until it has worked for the given time.
// usage: mostly_idle MILLISECONDS    It begins once a file called `go` exists, and prints the seconds that it worked.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static long cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

__attribute__((noipa)) long tick(void) {
    long start = cpu_ns();
    while (cpu_ns() - start < 300000)
        for (int i = 0; i < 50000; i++) __asm__ volatile("");
    return cpu_ns() - start;
}

static void *nothing(void *unused) { return unused; }

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    while (access("go", F_OK) != 0) usleep(10000);
    long spent = 0;
    while (spent < 1000000 * atol(argv[1])) {
        spent += tick();
        pthread_t thread;
        pthread_create(&thread, NULL, nothing, NULL);
        pthread_join(thread, NULL);
        usleep(9700);
    }
    printf("%f\n", spent / 1e9);
}
