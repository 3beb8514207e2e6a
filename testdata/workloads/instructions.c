// Thread k runs a loop of exactly 10,000,000 * (k + 1) instructions, half of which are branches.
// usage: instructions THREADS [TIMES]    with 0 threads, the main thread runs one of TIMES * 100,000,000
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

__attribute__((noinline)) void count_down(long instructions) {
    long rounds = instructions / 2;
#ifdef __aarch64__
    __asm__ volatile("1: subs %0, %0, 1\n b.ne 1b" : "+r"(rounds) : : "cc");
#else
    __asm__ volatile("1: dec %0\n jnz 1b" : "+r"(rounds) : : "cc");
#endif
}

static void *looper(void *k) {
    char name[16];
    snprintf(name, sizeof name, "looper%ld", (long)k);
    pthread_setname_np(pthread_self(), name);
    count_down(10000000 * ((long)k + 1));
    return NULL;
}

int main(int argc, char **argv) {
    long count = argc > 1 ? atol(argv[1]) : 0;
    pthread_t threads[count + 1];
    if (count == 0) count_down(100000000 * (argc > 2 ? atol(argv[2]) : 1));
    for (long k = 0; k < count; k++) pthread_create(&threads[k], NULL, looper, (void *)k);
    for (long k = 0; k < count; k++) pthread_join(threads[k], NULL);
}
