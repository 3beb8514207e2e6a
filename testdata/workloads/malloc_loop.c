// Does nothing but replace blocks of 16 to 512 bytes, of which 1,024 are live. It prints the time of one turn.
// usage: malloc_loop MILLIONS
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e9 * now.tv_sec + now.tv_nsec;
}

int main(int argc, char **argv) {
  static char *volatile live[1024];
  long count = 1000000 * (argc > 1 ? atol(argv[1]) : 1);
  unsigned random = 1;
  double start = nanoseconds();
  for (long done = 0; done < count; done++) {
    random = random * 1664525 + 1013904223;
    char *volatile *slot = &live[random >> 22];
    free(*slot);
    *slot = malloc(16 + (random >> 8) % 497);
    **slot = 1;
  }
  printf("%.2f ns a turn\n", (nanoseconds() - start) / count);
}
