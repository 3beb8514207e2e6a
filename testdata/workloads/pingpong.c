// Two threads on one CPU that do nothing but wake each other.
// usage: pingpong ROUNDS    stdout: "thread switches cpu_seconds wall_seconds", one line a thread
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static int pipes[2][2];
static long rounds;

static double now(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

static void *player(void *arg) {
    long side = (long)arg;
    const char *name = side ? "pong" : "ping";
    double start = now(CLOCK_MONOTONIC);
    char ball = 0;
    pthread_setname_np(pthread_self(), name);
    for (long i = 0; i < rounds; i++)
        if (read(pipes[side][0], &ball, 1) != 1 || write(pipes[!side][1], &ball, 1) != 1) abort();
    struct rusage used;
    getrusage(RUSAGE_THREAD, &used);
    printf("%s %ld %.4f %.4f\n", name, used.ru_nvcsw + used.ru_nivcsw, now(CLOCK_THREAD_CPUTIME_ID), now(CLOCK_MONOTONIC) - start);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 2 || pipe(pipes[0]) || pipe(pipes[1]) || write(pipes[0][1], "o", 1) != 1) return 2;
    rounds = atol(argv[1]);
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET(sched_getcpu(), &here);
    sched_setaffinity(0, sizeof here, &here);
    pthread_t threads[2];
    for (long side = 0; side < 2; side++) pthread_create(&threads[side], NULL, player, (void *)side);
    for (int side = 0; side < 2; side++) pthread_join(threads[side], NULL);
}
