// Many short threads, four at a time. Each is named "mayfly", touches 10 fresh pages and then spins.
// usage: swarm THREADS [MICROSECONDS_EACH]
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static long microseconds;

__attribute__((noinline)) void touch_ten(void) {
    long page = sysconf(_SC_PAGESIZE);
    volatile char *memory = mmap(NULL, 10 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) abort();
    for (int i = 0; i < 10; i++) memory[i * page] = 1;
    munmap((void *)memory, 10 * page);
}

static void *mayfly(void *unused) {
    struct timespec used;
    pthread_setname_np(pthread_self(), "mayfly");
    touch_ten();
    do {
        for (volatile int i = 0; i < 5000; i++) {}
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    } while (used.tv_sec * 1000000 + used.tv_nsec / 1000 < microseconds);
    return unused;
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    microseconds = argc > 2 ? atol(argv[2]) : 0;
    for (long left = atol(argv[1]); left > 0; left -= 4) {
        pthread_t threads[4];
        for (int i = 0; i < 4 && i < left; i++) pthread_create(&threads[i], NULL, mayfly, NULL);
        for (int i = 0; i < 4 && i < left; i++) pthread_join(threads[i], NULL);
    }
}
