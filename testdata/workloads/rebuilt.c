// Spins in one of two functions. -DVERSION=old and -DVERSION=new give two builds that differ only in their names.
// usage: rebuilt first|second MILLISECONDS
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define JOINED(version, name) version##_##name
#define VERSIONED(version, name) JOINED(version, name)

static long now_ms(void) {
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return t.tv_sec * 1000 + t.tv_nsec / 1000000;
}

__attribute__((noinline)) void VERSIONED(VERSION, first)(long milliseconds) {
    while (now_ms() < milliseconds)
        for (volatile int i = 0; i < 100000; i++) {}
}

// Its count differs by one, so that the compiler cannot merge the two functions.
__attribute__((noinline)) void VERSIONED(VERSION, second)(long milliseconds) {
    while (now_ms() < milliseconds)
        for (volatile int i = 0; i < 100001; i++) {}
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    if (strcmp(argv[1], "first") == 0)
        VERSIONED(VERSION, first)(atol(argv[2]));
    else
        VERSIONED(VERSION, second)(atol(argv[2]));
    return 0;
}
