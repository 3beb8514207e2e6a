// The heap shim: a library that `precord --heap` preloads into the program.
//
// - `malloc.c`, `new.c` and `mmap.c` stand in for the allocator's functions, and call the real ones, which `start.c`
//   has found.
// - `sampler.c` chooses the allocations to sample. `blocks.c` remembers those, so that their frees are recognized.
// - `channel.c` writes the messages of `protocol.h`. `stack.c` copies the registers and the stack for them.
//
// The shim runs inside malloc, in any thread and even in signal handlers. So it never calls the allocator for itself,
// takes no lock, and leaves errno alone. Its system calls go straight to the kernel, through `system.h`.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "protocol.h"

// A function that the program calls in place of the real one. Calls from within the shim reach it as the program's do.
#define STAND_IN __attribute__((visibility("default"), noinline))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)

#pragma GCC visibility push(hidden)

// start.c

// The functions that the program would have called without the shim.
struct next_functions {
  void *(*malloc)(size_t);
  void *(*calloc)(size_t, size_t);
  void *(*realloc)(void *, size_t);
  void (*free)(void *);
  int (*posix_memalign)(void **, size_t, size_t);
  void *(*aligned_alloc)(size_t, size_t);
  void *(*memalign)(size_t, size_t);
  void *(*valloc)(size_t);
  void *(*pvalloc)(size_t);
  void *(*mmap)(void *, size_t, int, int, int, long);
  void *(*mremap)(void *, size_t, size_t, int, ...);
  int (*munmap)(void *, size_t);
  int (*fork)(void);
};
extern struct next_functions next;
extern bool has_started;

void start(void);
// The definition that follows the shim's, or NULL.
void *find_next(const char *name);
// Whether the code at this address belongs to the library that has the real malloc.
bool is_in_allocator(const void *code);

// Other libraries' constructors can run before the shim's, and allocate.
static inline void ensure_started(void) {
  if (!LIKELY(has_started)) start();
}

// new.c

void find_operators(void);

// sampler.c

struct thread_state {
  // An allocation of at least this many bytes is the next to be sampled.
  uint64_t until_sample;
  // The mean with which `until_sample` was drawn. It is 0 before the first draw.
  uint64_t interval;
  uint64_t draws;
  // The end of the thread's stack, if it is the main thread.
  uintptr_t main_stack_end;
  // The stack is known to be readable from here to its end.
  uintptr_t readable_stack;
};
// The default model of thread-local storage may call malloc.
extern _Thread_local struct thread_state thread __attribute__((tls_model("initial-exec")));

void sample_allocation(const void *address, size_t size);
void report_free(uint64_t block);

// Counts `size` bytes and returns true, unless they reach the next sample.
static inline bool passes_unsampled(size_t size) {
  if (!LIKELY(size < thread.until_sample)) return false;
  thread.until_sample -= size;
  return true;
}

// How far a thread has counted. One of the real functions may call another through the shim, as `new` calls malloc.
// The progress then changes, which shows that the allocation has been counted already.
struct progress {
  uint64_t until_sample;
  uint64_t draws;
};

// Call it before a real function that allocates, and `count_allocation` after it.
static inline struct progress begin_allocation(void) {
  ensure_started();
  return (struct progress){thread.until_sample, thread.draws};
}

// Returns `address`.
static inline void *count_allocation(void *address, size_t size, struct progress before) {
  bool is_counted = thread.until_sample != before.until_sample || thread.draws != before.draws;
  if (address && !is_counted && !passes_unsampled(size)) sample_allocation(address, size);
  return address;
}

// blocks.c

// Addresses are mapped to the filter as to a cache: neighbours share a count, which keeps the counts of a busy heap in
// the processor's cache.
enum { FILTER_COUNTS = 1 << 16, BYTES_PER_COUNT = 64 };
// How many sampled blocks map to each count. It answers nearly every free with one load.
extern _Atomic uint32_t filter[FILTER_COUNTS];

// Returns false if there is no memory for it.
bool remember_block(const void *address, uint64_t block);
// Forgets the sampled block at this address, and returns its number. Returns 0 if there is none.
uint64_t take_block(const void *address);

static inline _Atomic uint32_t *filter_count_of(const void *address) {
  return &filter[(uintptr_t)address / BYTES_PER_COUNT % FILTER_COUNTS];
}

static inline bool may_be_sampled(const void *address) {
  return !LIKELY(atomic_load_explicit(filter_count_of(address), memory_order_relaxed) == 0);
}

// Call it before the real function that frees, after which another thread may get the same address.
static inline void count_free(const void *address) {
  if (may_be_sampled(address)) report_free(take_block(address));
}

// channel.c

// NULL if this process is not being recorded.
extern struct channel *channel;

void open_channel(char **environment);
// Closes the channel in a process whose ids would mean nothing to the recorder.
void check_pid_namespace(void);
enum channel_state state_of_channel(void);
uint64_t new_block_number(void);
// These fill in the thread and the time. They return false if the message is lost.
bool send_message(struct message *message);
bool send_with_stack(struct message *message);
// For a FREE or an UNMAPPING. If it is lost, the recorder is told.
void send_release(struct message *message);

// stack.c

// How many bytes to copy of the stack that begins at this stack pointer.
size_t stack_bytes_to_copy(uintptr_t stack_pointer);
// Returns how many bytes could be read.
size_t copy_stack(char *to, uintptr_t stack_pointer, size_t bytes);
bool is_end_of_stack(uintptr_t address);

#pragma GCC visibility pop
