// Never the same stack twice, which is the worst case for a recorder's tables.
// usage: maze SECONDS
#include <stdlib.h>
#include <time.h>

static volatile unsigned long sink;

// Calls itself from one of two places, at random. The additions keep the compiler from merging those.
__attribute__((noinline)) static void turn(int depth) {
    if (depth == 0) {
        for (int i = 0; i < 20000; i++) sink += i;
    } else if (random() & 1) {
        turn(depth - 1);
        sink += 1;
    } else {
        sink += 2;
        turn(depth - 1);
        sink += 3;
    }
}

int main(int argc, char **argv) {
    while (argc > 1 && clock() < atof(argv[1]) * CLOCKS_PER_SEC) turn(100);
    return 0;
}
