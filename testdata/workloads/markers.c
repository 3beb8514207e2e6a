// Names its phases with markers, in samply's format: 300 ms in `load`, then 3 times 100 ms in `render`.
// A second thread writes one marker to a file of its own.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static long long now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static inline __attribute__((always_inline)) void spin(int milliseconds) {
    long long end = now(CLOCK_THREAD_CPUTIME_ID) + milliseconds * 1000000LL;
    while (now(CLOCK_THREAD_CPUTIME_ID) < end)
        for (volatile int i = 0; i < 100000; i++) {}
}

__attribute__((noinline)) void load(void) { spin(300); }
__attribute__((noinline)) void render(void) { spin(100); }
__attribute__((noinline)) void upload(void) { spin(50); }

static FILE *announce(const char *path) {
    FILE *file = fopen(path, "w+");
    mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(file), 0);
    return file;
}

static void mark(FILE *file, const char *name, void (*work)(void)) {
    long long start = now(CLOCK_MONOTONIC);
    work();
    fprintf(file, "%lld %lld %s\n", start, now(CLOCK_MONOTONIC), name);
}

static void *second_thread(void *unused) {
    char path[64];
    sprintf(path, "marker-%d-%d.txt", getpid(), gettid());
    FILE *file = announce(path);
    mark(file, "upload", upload);
    fclose(file);
    return unused;
}

int main(void) {
    char path[64];
    sprintf(path, "marker-%d.txt", getpid());
    FILE *file = announce(path);
    mark(file, "load the <b>file</b>", load);
    fputs("this line is no marker\n", file);
    for (int i = 0; i < 3; i++) mark(file, "render", render);
    fclose(file);

    pthread_t thread;
    pthread_create(&thread, NULL, second_thread, NULL);
    pthread_join(thread, NULL);
}
