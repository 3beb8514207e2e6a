// Calls small functions from several callers without end, so that the stack changes every few instructions.
// It closes its standard output when it begins.
#include <stdlib.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa)) unsigned

FUNCTION mix(unsigned x) { return x * 2654435761u + 1; }
FUNCTION rotate(unsigned x) { return x << 7 | x >> 25; }
FUNCTION descend(unsigned x, int depth) { return depth == 0 ? mix(x) : rotate(descend(x, depth - 1)) + 1; }
FUNCTION twice(unsigned x) { return mix(mix(x) ^ 5) + 1; }

FUNCTION allocate(unsigned x) {
    void *volatile block = malloc(16 + x % 64);
    free(block);
    return x + 1;
}

FUNCTION long_loop(unsigned x) {
    for (int i = 0; i < 100; i++) x = x * 3 + (x >> 5);
    return x;
}

int main(void) {
    close(STDOUT_FILENO);
    for (unsigned x = 1;;) x = long_loop(allocate(twice(descend(rotate(x), x % 4))));
}
