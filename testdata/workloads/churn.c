// Maps executable memory at ever new addresses, and unmaps it at once. Then it spins in its own code.
// usage: churn COUNT    stdout: the anonymous memory of its parent, the recorder, in KiB, after each half
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static long memory_of_parent(void) {
    char text[256];
    long kib = -1;
    snprintf(text, sizeof text, "/proc/%d/status", getppid());
    FILE *status = fopen(text, "r");
    while (fgets(text, sizeof text, status)) sscanf(text, "RssAnon: %ld", &kib);
    fclose(status);
    return kib;
}

__attribute__((noinline)) void afterwards(void) {
    for (volatile long i = 0; i < 100000000; i++) {}
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    long count = atol(argv[1]), page = sysconf(_SC_PAGESIZE);
    char *area = mmap(NULL, 2 * page * count, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (area == MAP_FAILED) return 1;
    for (long i = 1; i <= count; i++) {
        char *at = area + 2 * page * (i - 1);
        if (mmap(at, page, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != at) return 1;
        munmap(at, 2 * page);
        // Slow enough for no record to be lost. After a loss, the recorder starts afresh from /proc.
        if (i % 200 == 0) usleep(500);
        if (i % (count / 2) == 0) printf("%ld\n", memory_of_parent());
    }
    afterwards();
    return 0;
}
