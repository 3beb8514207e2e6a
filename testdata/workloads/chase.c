// Follows pointers at random through far more memory than any cache holds, then computes for as long.
#include <stdlib.h>

enum { CELLS = 1 << 23, STEPS = 20000000 };
struct cell { struct cell *next; long padding[7]; };

__attribute__((noinline)) struct cell *chase(struct cell *cell) {
    for (long i = 0; i < STEPS; i++) cell = cell->next;
    return cell;
}

__attribute__((noinline)) void compute(void) {
    for (volatile long i = 0; i < 20L * STEPS; i++) {}
}

int main(void) {
    struct cell *cells = malloc(CELLS * sizeof *cells);
    // This generator visits every cell once before it repeats.
    for (unsigned long i = 0; i < CELLS; i++) cells[i].next = &cells[(i * 1664525 + 1013904223) % CELLS];
    compute();
    return chase(cells) == NULL;
}
