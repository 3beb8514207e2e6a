// In turn, `quarter` allocates and frees 25% of the bytes, and `three_quarters` 75%. Each has its own size of block.
// usage: heap_split QUARTER_SIZE THREE_QUARTERS_SIZE MEBIBYTES    (the sizes are powers of two)
#include <stdlib.h>

static void *volatile last_block;

__attribute__((noipa)) void quarter(size_t size, size_t bytes) {
  for (size_t done = 0; done < bytes; done += size) free(last_block = malloc(size));
}

__attribute__((noipa)) void three_quarters(size_t size, size_t bytes) {
  for (size_t done = 0; done < bytes; done += size) free(last_block = malloc(size));
}

int main(int argc, char **argv) {
  if (argc != 4) return 2;
  size_t first = atol(argv[1]), second = atol(argv[2]), total = (size_t)atol(argv[3]) << 20;
  size_t turn = first > second ? first : second;
  for (size_t done = 0; done < total; done += 4 * turn) {
    quarter(first, turn);
    three_quarters(second, 3 * turn);
  }
}
