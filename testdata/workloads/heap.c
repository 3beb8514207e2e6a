// Ways to allocate and free. Each function's comment gives the bytes that it leaves in use.
// usage: heap family|threads|processes|mappings|phases|stacks|globals|stall
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define SEPARATE __attribute__((noipa))
enum { MIB = 1 << 20 };

static void *volatile last_block;

// It keeps the compiler from dropping an allocation, and from making it a tail call.
SEPARATE static void *keep(void *block) { return last_block = block; }

SEPARATE void by_malloc(void) { keep(malloc(1001)); }
SEPARATE void by_calloc(void) { keep(calloc(2, 501)); }
SEPARATE void by_aligned_alloc(void) { keep(aligned_alloc(64, 1024)); }
SEPARATE void by_memalign(void) { keep(memalign(64, 1004)); }
SEPARATE void by_valloc(void) { keep(valloc(1005)); }
SEPARATE void by_reallocarray(void) { keep(reallocarray(NULL, 2, 503)); }

// 1,007 bytes.
SEPARATE void by_posix_memalign(void) {
  void *block;
  assert(posix_memalign(&block, 64, 1007) == 0);
  keep(block);
}

// 100,000 bytes, after three allocations of 101,010 bytes in all.
SEPARATE void by_realloc(void) { keep(realloc(keep(realloc(keep(malloc(10)), 1000)), 100000)); }

// 1,009 bytes, which a realloc that fails leaves in use.
SEPARATE void by_failed_realloc(void) {
  volatile size_t too_much = PTRDIFF_MAX;
  assert(!realloc(keep(malloc(1009)), too_much));
}

// Nothing. The shim's own system calls must not show in errno.
SEPARATE void frees_all(void) {
  errno = EDOM;
  for (int count = 0; count < 100; count++) free(keep(malloc(100)));
  free(NULL);
  assert(errno == EDOM);
}

static void family(void) {
  void (*functions[])(void) = {by_malloc,       by_calloc,         by_aligned_alloc, by_memalign,       by_valloc,
                               by_reallocarray, by_posix_memalign, by_realloc,       by_failed_realloc, frees_all};
  for (size_t index = 0; index < sizeof functions / sizeof *functions; index++) functions[index]();
}

enum { PRODUCERS = 4, BLOCKS_PER_PRODUCER = 10000 };

// 100 bytes for every tenth block, which makes 400,000 bytes for all producers.
SEPARATE void *produce(void *blocks) {
  for (int index = 0; index < BLOCKS_PER_PRODUCER; index++) ((void **)blocks)[index] = malloc(100);
  return NULL;
}

SEPARATE void *consume(void *blocks) {
  for (int index = 0; index < BLOCKS_PER_PRODUCER; index++) {
    if (index % 10 != 0) free(((void **)blocks)[index]);
  }
  return NULL;
}

static void threads(void) {
  static void *blocks[PRODUCERS][BLOCKS_PER_PRODUCER];
  pthread_t producers[PRODUCERS], consumers[PRODUCERS];
  for (int index = 0; index < PRODUCERS; index++) pthread_create(&producers[index], NULL, produce, blocks[index]);
  for (int index = 0; index < PRODUCERS; index++) {
    pthread_join(producers[index], NULL);
    pthread_create(&consumers[index], NULL, consume, blocks[index]);
  }
  for (int index = 0; index < PRODUCERS; index++) pthread_join(consumers[index], NULL);
}

// 5,000 bytes, though the child frees its copy.
SEPARATE void *in_parent(void) { return keep(malloc(5000)) + 1; }
SEPARATE void in_child(void) { keep(malloc(6000)); }
// Nothing, because exec drops the whole heap.
SEPARATE void before_exec(void) { keep(malloc(7000)); }

static void processes(char *program) {
  char *inherited = (char *)in_parent() - 1;
  if (fork() == 0) {
    free(inherited);
    in_child();
    _exit(0);
  }
  wait(NULL);
  if (fork() == 0) {
    before_exec();
    execlp(program, program, "family", NULL);
  }
  wait(NULL);
}

#define MAP(size, protection, flags) keep(mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | (flags), -1, 0))

SEPARATE void map_and_keep(void) { MAP(3 * MIB, PROT_READ | PROT_WRITE, 0); }
SEPARATE void map_and_unmap(void) { munmap(MAP(4 * MIB, PROT_READ | PROT_WRITE, 0), 4 * MIB); }
// 6 MiB.
SEPARATE void map_and_trim(void) {
  char *start = MAP(8 * MIB, PROT_READ | PROT_WRITE, 0);
  munmap(start + MIB, MIB);
  keep(mmap(start + 4 * MIB, MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
}
// 9 MiB.
SEPARATE void map_and_grow(void) { keep(mremap(MAP(MIB, PROT_READ | PROT_WRITE, 0), MIB, 9 * MIB, MREMAP_MAYMOVE)); }
// Nothing: address space is not memory.
SEPARATE void reserve(void) { MAP(1024 * MIB, PROT_NONE, MAP_NORESERVE); }

static void mappings(void) {
  map_and_keep();
  map_and_unmap();
  map_and_trim();
  map_and_grow();
  reserve();
}

// Nothing at the end, but 60 MiB at the peak.
SEPARATE void load(void) {
  void *block = keep(memset(malloc(60 * MIB), 1, 60 * MIB));
  usleep(300000);
  free(block);
}

// 20 MiB, from after the peak.
SEPARATE void serve(void) {
  keep(memset(malloc(20 * MIB), 1, 20 * MIB));
  usleep(300000);
}

// 2,000 bytes, under about 128 KiB of frames.
SEPARATE void descend(int depth) {
  volatile char frame[1024];
  if (depth > 0) descend(depth - 1);
  if (depth == 0) keep(malloc(2000));
  frame[0] = 0;
  (void)frame;
}

SEPARATE void in_coroutine(void) { keep(malloc(3000)); }

// The coroutine's stack ends at a page that cannot be read. musl has no contexts.
static void stacks(void) {
  descend(120);
#ifdef __GLIBC__
  enum { STACK_BYTES = 1 << 16 };
  static ucontext_t outside, coroutine;
  char *stack = MAP(2 * STACK_BYTES, PROT_READ | PROT_WRITE, MAP_STACK);
  mprotect(stack + STACK_BYTES, STACK_BYTES, PROT_NONE);
  getcontext(&coroutine);
  coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
  coroutine.uc_link = &outside;
  makecontext(&coroutine, in_coroutine, 0);
  swapcontext(&outside, &coroutine);
#endif
}

static void globals(void) {
  static char table[100 * MIB];
  keep(memset(table, 1, sizeof table));
  usleep(500000);
}

// Says that it has reached a stage by making a file, and waits until that file is gone.
static void wait_at(const char *stage) {
  fclose(fopen(stage, "w"));
  while (access(stage, F_OK) == 0) usleep(1000);
}

// Nothing. It frees more blocks than the shim can report while the recorder is away.
SEPARATE void hold_during_stall(void) {
  enum { BLOCKS = 500000 };
  static void *blocks[BLOCKS];
  for (int index = 0; index < BLOCKS; index++) blocks[index] = malloc(16);
  wait_at("allocated");
  for (int index = 0; index < BLOCKS; index++) free(blocks[index]);
  frees_all();
  wait_at("freed");
}

int main(int argc, char **argv) {
  const char *mode = argc > 1 ? argv[1] : "";
  if (!strcmp(mode, "family")) family();
  if (!strcmp(mode, "threads")) threads();
  if (!strcmp(mode, "processes")) processes(argv[0]);
  if (!strcmp(mode, "mappings")) mappings();
  if (!strcmp(mode, "phases")) load(), serve();
  if (!strcmp(mode, "stacks")) stacks();
  if (!strcmp(mode, "globals")) globals();
  if (!strcmp(mode, "stall")) hold_during_stall();
  printf("%s is done\n", mode);
}
