// The thread "sleeper" sleeps 600 ms, waits 300 ms for a mutex, and runs for 300 ms.
// stdout: "function seconds" as the thread itself saw them, off the CPU for the first two and on it for the last
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static sem_t about_to_wait;

static double now(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

__attribute__((noinline)) double take_a_nap(void) {
    double start = now(CLOCK_MONOTONIC);
    usleep(600000);
    return now(CLOCK_MONOTONIC) - start;
}

__attribute__((noinline)) double wait_for_mutex(void) {
    double start = now(CLOCK_MONOTONIC);
    sem_post(&about_to_wait);
    pthread_mutex_lock(&mutex);
    return now(CLOCK_MONOTONIC) - start;
}

__attribute__((noinline)) double compute(void) {
    double start = now(CLOCK_THREAD_CPUTIME_ID);
    while (now(CLOCK_THREAD_CPUTIME_ID) - start < 0.3)
        for (volatile int i = 0; i < 100000; i++) {}
    return now(CLOCK_THREAD_CPUTIME_ID) - start;
}

static void *blocker(void *unused) {
    pthread_setname_np(pthread_self(), "sleeper");
    double nap = take_a_nap(), wait = wait_for_mutex(), work = compute();
    printf("take_a_nap %.4f\nwait_for_mutex %.4f\ncompute %.4f\n", nap, wait, work);
    return unused;
}

int main(void) {
    pthread_t thread;
    sem_init(&about_to_wait, 0, 0);
    pthread_mutex_lock(&mutex);
    pthread_create(&thread, NULL, blocker, NULL);
    sem_wait(&about_to_wait);
    usleep(300000);
    pthread_mutex_unlock(&mutex);
    pthread_join(thread, NULL);
}
