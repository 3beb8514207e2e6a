// Waits in known ways. The first argument chooses which:
//
//   kinds     600 ms in a sleep, 300 ms for a mutex, and 200 ms for a pipe. Prints the three times in nanoseconds.
//   short     Many waits of 200 µs, of which `often` has 70% and `seldom` 30%. Prints the time of each.
//   deadlock  Two threads each hold the lock that the other wants. Creates the file `stuck` just before.
//   pool      Four threads take turns at one lock, while 50 threads of a pool have nothing to do.
#define _GNU_SOURCE
#include <alloca.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

// The empty statement after a call keeps it from becoming a jump.
#define KEEP __attribute__((noipa))
#define NO_TAIL_CALL __asm__ volatile("")

static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t both;
static int ends[2];

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static pthread_t start(void *(*function)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, function, NULL);
    return thread;
}

static long time_of(void (*function)(void)) {
    long start = now();
    function();
    return now() - start;
}

KEEP void in_sleep(void) { usleep(600000); NO_TAIL_CALL; }
KEEP void in_mutex(void) { pthread_mutex_lock(&first); NO_TAIL_CALL; }

// Its frame has no fixed size.
KEEP long read_into_stack(long bytes) { return read(ends[0], alloca(bytes), 1); }
KEEP void in_pipe(void) { read_into_stack(1000); NO_TAIL_CALL; }

static void *keep_waiting(void *unused) {
    pthread_setname_np(pthread_self(), "holder");
    pthread_mutex_lock(&first);
    pthread_barrier_wait(&both);
    usleep(900000);
    pthread_mutex_unlock(&first);
    usleep(200000);
    return (void *)write(ends[1], "", 1);
}

static void kinds(void) {
    if (pipe(ends) != 0) return;
    start(keep_waiting);
    pthread_barrier_wait(&both);
    long slept = time_of(in_sleep), locked = time_of(in_mutex), piped = time_of(in_pipe);
    printf("%ld %ld %ld\n", slept, locked, piped);
}

KEEP void nap(void) { usleep(140); NO_TAIL_CALL; }
KEEP void often(void) { nap(); NO_TAIL_CALL; }
KEEP void seldom(void) { nap(); NO_TAIL_CALL; }

static void short_waits(void) {
    long in_often = 0, in_seldom = 0;
    for (int turn = 0; turn < 12000; turn++) {
        if (turn % 10 < 7) in_often += time_of(often);
        else in_seldom += time_of(seldom);
    }
    printf("%ld %ld\n", in_often, in_seldom);
}

KEEP void take_both(pthread_mutex_t *held, pthread_mutex_t *wanted) {
    pthread_mutex_lock(held);
    pthread_barrier_wait(&both);
    close(creat("stuck", 0644));
    pthread_mutex_lock(wanted);
    NO_TAIL_CALL;
}

KEEP void *forward(void *unused) { take_both(&first, &second); return NULL; }
KEEP void *backward(void *unused) { take_both(&second, &first); return NULL; }

KEEP void *wait_for_work(void *unused) {
    pthread_mutex_lock(&second);
    for (;;) pthread_cond_wait(&work, &second);
}

KEEP void hold_the_lock(void) {
    pthread_mutex_lock(&first);
    usleep(5000);
    pthread_mutex_unlock(&first);
    NO_TAIL_CALL;
}

KEEP void *contend(void *unused) {
    pthread_setname_np(pthread_self(), "contender");
    for (int turn = 0; turn < 30; turn++) hold_the_lock();
    return NULL;
}

static void pool(void) {
    for (int i = 0; i < 50; i++) start(wait_for_work);
    pthread_t contenders[4];
    for (int i = 0; i < 4; i++) contenders[i] = start(contend);
    for (int i = 0; i < 4; i++) pthread_join(contenders[i], NULL);
}

int main(int argc, char **argv) {
    pthread_barrier_init(&both, NULL, 2);
    if (strcmp(argv[1], "kinds") == 0) kinds();
    if (strcmp(argv[1], "short") == 0) short_waits();
    if (strcmp(argv[1], "pool") == 0) pool();
    if (strcmp(argv[1], "deadlock") == 0) {
        start(forward);
        backward(NULL);
    }
}
