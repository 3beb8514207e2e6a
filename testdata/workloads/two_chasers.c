// Two threads follow pointers at random through 16 MB each, which is twice the simulated last-level cache.
// Each calls `chase` from two functions, for a quarter and three quarters of its steps. The second thread takes twice
// as many steps as the first. The two callers are inlined, so only the call instructions tell them apart.
#include <pthread.h>
#include <stdlib.h>

enum { CELLS = 1 << 18, STEPS = 1 << 19 };
struct cell { struct cell *next; long padding[7]; };

__attribute__((noipa)) struct cell *chase(struct cell *cell, long steps) {
    for (long i = 0; i < steps; i++) cell = cell->next;
    return cell;
}

static inline struct cell *short_walk(struct cell *cell, long steps) { return chase(cell, steps)->next; }
static inline struct cell *long_walk(struct cell *cell, long steps) { return chase(cell, 3 * steps)->next; }

static void *work(void *steps) {
    struct cell *cells = malloc(CELLS * sizeof *cells);
    // This generator visits every cell once before it repeats.
    for (unsigned long i = 0; i < CELLS; i++) cells[i].next = &cells[(i * 1664525 + 1013904223) % CELLS];
    return long_walk(short_walk(cells, (long)steps), (long)steps);
}

int main(void) {
    for (long threads = 1; threads <= 2; threads++) {
        pthread_t thread;
        pthread_create(&thread, NULL, work, (void *)(threads * STEPS));
        pthread_join(thread, NULL);
    }
}
