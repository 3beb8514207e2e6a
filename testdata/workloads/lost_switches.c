// Stops its parent, the recorder, and overflows the ring of switch records: "ping" and "pong" wake each other.
// Then "ping" only runs, in the kernel, and lets the recorder go on. The main thread waits all the while.
// Run it on one CPU.
// stdout: the nanoseconds that "ping" lived before it began to run, and those since the recorder went on
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { ROUNDS = 20000 };
static int to_pong[2], to_ping[2];
static long long started;

static long long now(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return t.tv_sec * 1000000000LL + t.tv_nsec;
}

// An ordinary user gets no samples of this, so nothing but a switch record could show that it runs.
static void run_in_kernel(long long nanoseconds) {
    static char zeros[1 << 22];
    int source = open("/dev/zero", O_RDONLY);
    for (long long start = now(CLOCK_THREAD_CPUTIME_ID); now(CLOCK_THREAD_CPUTIME_ID) - start < nanoseconds;)
        if (read(source, zeros, sizeof zeros) < 0) abort();
}

static void *pong(void *unused) {
    pthread_setname_np(pthread_self(), "pong");
    char ball;
    for (int i = 0; i < ROUNDS; i++)
        if (read(to_pong[0], &ball, 1) != 1 || write(to_ping[1], &ball, 1) != 1) abort();
    return unused;
}

static void *ping(void *unused) {
    pthread_setname_np(pthread_self(), "ping");
    char ball = 0;
    usleep(50000);
    kill(getppid(), SIGSTOP);
    for (int i = 0; i < ROUNDS; i++)
        if (write(to_pong[1], &ball, 1) != 1 || read(to_ping[0], &ball, 1) != 1) abort();
    long long could_wait = now(CLOCK_MONOTONIC) - started;
    run_in_kernel(900000000);
    long long resumed = now(CLOCK_MONOTONIC);
    kill(getppid(), SIGCONT);
    run_in_kernel(900000000);
    printf("%lld %lld\n", could_wait, now(CLOCK_MONOTONIC) - resumed);
    return unused;
}

__attribute__((noinline)) void wait_for_both(pthread_t *threads) {
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    __asm__ volatile("");
}

int main(void) {
    if (pipe(to_pong) || pipe(to_ping)) return 1;
    pthread_t threads[2];
    started = now(CLOCK_MONOTONIC);
    pthread_create(&threads[0], NULL, ping, NULL);
    pthread_create(&threads[1], NULL, pong, NULL);
    wait_for_both(threads);
}
