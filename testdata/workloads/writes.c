// Writes one word at the address 0x10000000 a known number of times, for breakpoints.
// usage: writes COUNT
#include <stdlib.h>
#include <sys/mman.h>

__attribute__((noinline)) void scribble(volatile long *word, long count) {
    for (long i = 0; i < count; i++) *word = i;
}

int main(int argc, char **argv) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_POPULATE;
    void *word = mmap((void *)0x10000000, 4096, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (argc != 2 || word == MAP_FAILED) return 2;
    scribble(word, atol(argv[1]));
}
