// Works where the kernel's copy of the stack cannot reach `left` and `right`, which take turns as the outer caller.
// Both leave the same frames below them. Only the innermost functions, `for_left` and `for_right`, tell them apart.
// usage: far_callers SHAPE LEFT_US RIGHT_US SECONDS [sleep]
//   deep       600 frames of 512 bytes
//   endless    30,000 small frames
//   large      one frame of 1 MiB
//   untouched  a buffer of 8 KiB or a little more that is never written
//   signal     a handler on an alternate signal stack
// With `sleep`, the turns are spent in nanosleep.
// stdout: the percentage of the CPU time that `left` took
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define NOINLINE __attribute__((noinline))

// Adding to this after a call keeps the call from becoming a jump, and the functions from being merged.
static volatile unsigned long sink;
static void (*volatile work)(void);
static void (*volatile shape)(void);
static double turn_seconds;
static int sleeps;

static double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

NOINLINE static void spend_turn(void) {
    if (sleeps) {
        nanosleep(&(struct timespec){.tv_nsec = turn_seconds * 1e9}, NULL);
    } else {
        for (double end = seconds_on(CLOCK_MONOTONIC) + turn_seconds; seconds_on(CLOCK_MONOTONIC) < end;)
            for (int i = 0; i < 2000; i++) sink += i;
    }
    sink++;
}

NOINLINE static void for_left(void) {
    spend_turn();
    sink += 1;
}

NOINLINE static void for_right(void) {
    spend_turn();
    sink += 2;
}

NOINLINE static void descend(int depth) {
    volatile char frame[480];
    frame[depth % sizeof frame] = 1;
    depth > 1 ? descend(depth - 1) : work();
    sink += frame[depth % sizeof frame];
}

NOINLINE static void plunge(int depth) {
    depth > 1 ? plunge(depth - 1) : work();
    sink++;
}

NOINLINE static void deep(void) {
    descend(600);
    sink++;
}

NOINLINE static void endless(void) {
    plunge(30000);
    sink++;
}

NOINLINE static void large(void) {
    char buffer[1 << 20];
    __asm__ volatile("" : : "r"(buffer));
    work();
    sink++;
}

NOINLINE static void under_buffer(void) {
    char buffer[8192 + sink % 512];
    __asm__ volatile("" : : "r"(buffer));
    work();
    sink++;
}

// The process's start has touched the stack near `main`. So the buffer is put further down.
NOINLINE static void untouched(void) {
    char distance[40000];
    __asm__ volatile("" : : "r"(distance));
    under_buffer();
    sink++;
}

NOINLINE static void handler(int number) {
    work();
    sink += number;
}

NOINLINE static void signalled(void) {
    raise(SIGUSR1);
    sink++;
}

NOINLINE static void left(void) {
    work = for_left;
    shape();
    sink += 1;
}

NOINLINE static void right(void) {
    work = for_right;
    shape();
    sink += 2;
}

int main(int argc, char **argv) {
    if (argc < 5) return 2;
    if (strcmp(argv[1], "deep") == 0) shape = deep;
    if (strcmp(argv[1], "endless") == 0) shape = endless;
    if (strcmp(argv[1], "large") == 0) shape = large;
    if (strcmp(argv[1], "untouched") == 0) shape = untouched;
    if (strcmp(argv[1], "signal") == 0) shape = signalled;
    if (!shape) return 2;
    double left_turn = atof(argv[2]) / 1e6, right_turn = atof(argv[3]) / 1e6, seconds = atof(argv[4]);
    sleeps = argc > 5;
    sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);

    clockid_t clock = sleeps ? CLOCK_MONOTONIC : CLOCK_THREAD_CPUTIME_ID;
    double start = seconds_on(clock), now = start, in_left = 0;
    while (now - start < seconds) {
        turn_seconds = left_turn;
        left();
        in_left += seconds_on(clock) - now;
        turn_seconds = right_turn;
        if (right_turn > 0) right();
        now = seconds_on(clock);
    }
    printf("%.2f\n", 100 * in_left / (now - start));
    return 0;
}
