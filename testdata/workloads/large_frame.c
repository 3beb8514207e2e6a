// Works under a frame of 1 MiB, which is called from one place or from two in turn.
// usage: large_frame steady|alternating
#include <string.h>
#include <time.h>

#define NOINLINE __attribute__((noinline))

// Adding to this after a call keeps the call from becoming a jump, and the functions from being merged.
static volatile unsigned long sink;

static double cpu_seconds(void) { return (double)clock() / CLOCKS_PER_SEC; }

NOINLINE static void spin(double seconds) {
    for (double end = cpu_seconds() + seconds; cpu_seconds() < end;)
        for (int i = 0; i < 20000; i++) sink += i;
}

NOINLINE static void for_left(double seconds) {
    spin(seconds);
    sink += 1;
}

NOINLINE static void for_right(double seconds) {
    spin(seconds);
    sink += 2;
}

NOINLINE void large(void (*work)(double), double seconds) {
    volatile char buffer[1 << 20];
    buffer[0] = 1;
    work(seconds);
    sink += buffer[0];
}

NOINLINE static void left(double seconds) {
    large(for_left, seconds);
    sink += 1;
}

NOINLINE static void right(double seconds) {
    large(for_right, seconds);
    sink += 2;
}

int main(int argc, char **argv) {
    if (argc < 2 || strcmp(argv[1], "steady") == 0) {
        left(1.5);
        return 0;
    }
    for (int i = 0; i < 500; i++) {
        left(0.0013);
        right(0.0017);
    }
    return 0;
}
