// Serves each request in a new thread or process, which runs `parse` and then `respond`.
// usage: per_request threads|processes REQUESTS PARSE_MICROSECONDS RESPOND_MICROSECONDS [MAIN_MICROSECONDS]
// The main thread runs `accept_next` before each request. It prints the CPU seconds of each function.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { PARSE, RESPOND, ACCEPT, PARTS };
static long wanted_ns[PARTS], *spent_ns;

static long cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static inline __attribute__((always_inline)) void work(int part) {
    long start = cpu_ns(), spent = 0;
    while (spent < wanted_ns[part]) {
        for (int i = 0; i < 50000; i++) __asm__ volatile("");
        spent = cpu_ns() - start;
    }
    spent_ns[part] += spent;
}

__attribute__((noipa)) void parse(void) { work(PARSE); }
__attribute__((noipa)) void respond(void) { work(RESPOND); }
__attribute__((noipa)) void accept_next(void) { work(ACCEPT); }

static void *serve(void *unused) {
    parse();
    respond();
    return unused;
}

int main(int argc, char **argv) {
    if (argc < 5) return 2;
    for (int part = 0; part < PARTS && 3 + part < argc; part++) wanted_ns[part] = 1000 * atol(argv[3 + part]);
    spent_ns = mmap(NULL, PARTS * sizeof(long), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (long left = atol(argv[2]); left > 0; left--) {
        accept_next();
        if (strcmp(argv[1], "threads") == 0) {
            pthread_t thread;
            pthread_create(&thread, NULL, serve, NULL);
            pthread_join(thread, NULL);
        } else if (fork() == 0) {
            serve(NULL);
            _exit(0);
        } else {
            wait(NULL);
        }
    }
    const char *names[PARTS] = {"parse", "respond", "accept_next"};
    for (int part = 0; part < PARTS; part++) printf("%s %f\n", names[part], spent_ns[part] / 1e9);
}
