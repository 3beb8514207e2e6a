// The malloc family.

#include "shim.h"

STAND_IN void *malloc(size_t size);
STAND_IN void *calloc(size_t count, size_t size);
STAND_IN void *realloc(void *old, size_t size);
STAND_IN void free(void *address);
STAND_IN void free_sized(void *address, size_t size);
STAND_IN void free_aligned_sized(void *address, size_t alignment, size_t size);
STAND_IN int posix_memalign(void **address, size_t alignment, size_t size);
STAND_IN void *aligned_alloc(size_t alignment, size_t size);
STAND_IN void *memalign(size_t alignment, size_t size);
STAND_IN void *valloc(size_t size);
STAND_IN void *pvalloc(size_t size);

// The rare cases of malloc and free are functions of their own, so that the usual case needs no stack frame.

__attribute__((noinline)) static void *malloc_and_sample(size_t size) {
  struct progress before = begin_allocation();
  return count_allocation(next.malloc(size), size, before);
}

void *malloc(size_t size) { return passes_unsampled(size) ? next.malloc(size) : malloc_and_sample(size); }

__attribute__((noinline)) static void free_and_report(void *address) {
  count_free(address);
  next.free(address);
}

void free(void *address) {
  if (may_be_sampled(address)) {
    free_and_report(address);
  } else {
    next.free(address);
  }
}

void free_sized(void *address, size_t size) {
  (void)size;
  free(address);
}

void free_aligned_sized(void *address, size_t alignment, size_t size) {
  (void)alignment;
  free_sized(address, size);
}

void *calloc(size_t count, size_t size) {
  struct progress before = begin_allocation();
  return count_allocation(next.calloc(count, size), count * size, before);
}

// It counts as a free of the old block and an allocation of the new one, even if the address stays the same.
void *realloc(void *old, size_t size) {
  struct progress before = begin_allocation();
  uint64_t old_block = may_be_sampled(old) ? take_block(old) : 0;
  void *address = next.realloc(old, size);
  if (old_block) {
    // With a size of 0, NULL is no failure: the old block has been freed.
    bool has_failed = !address && size > 0;
    if (!has_failed || !remember_block(old, old_block)) report_free(old_block);
  }
  return count_allocation(address, size, before);
}

int posix_memalign(void **address, size_t alignment, size_t size) {
  struct progress before = begin_allocation();
  int error = next.posix_memalign(address, alignment, size);
  if (!error) count_allocation(*address, size, before);
  return error;
}

void *aligned_alloc(size_t alignment, size_t size) {
  struct progress before = begin_allocation();
  return count_allocation(next.aligned_alloc(alignment, size), size, before);
}

void *memalign(size_t alignment, size_t size) {
  struct progress before = begin_allocation();
  return count_allocation(next.memalign(alignment, size), size, before);
}

void *valloc(size_t size) {
  struct progress before = begin_allocation();
  return count_allocation(next.valloc(size), size, before);
}

void *pvalloc(size_t size) {
  struct progress before = begin_allocation();
  return count_allocation(next.pvalloc(size), size, before);
}
