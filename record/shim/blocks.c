// The sampled blocks that have not been freed, by address.
//
// They are in a series of hash tables, each four times as large as the one before. A block goes into the first table
// whose bucket has room. So nothing is ever moved, and threads need no lock.

#include <sys/mman.h>

#include "shim.h"
#include "system.h"

enum {
  SLOTS_PER_BUCKET = 16,
  FIRST_TABLE_BITS = 8,
  TABLE_COUNT = 11,
  // MADV_WIPEONFORK, which older headers lack.
  WIPE_ON_FORK = 18,
};

struct bucket {
  // An empty slot has NULL.
  _Atomic(const void *) addresses[SLOTS_PER_BUCKET];
  uint64_t blocks[SLOTS_PER_BUCKET];
};

_Atomic uint32_t filter[FILTER_COUNTS];
static _Atomic(struct bucket *) tables[TABLE_COUNT];

static int bits_of_table(int level) { return FIRST_TABLE_BITS + 2 * level; }

static struct bucket *bucket_of(const void *address, struct bucket *table, int level) {
  uint64_t hash = (uintptr_t)address * 0x9e3779b97f4a7c15U;
  return &table[hash >> (64 - bits_of_table(level))];
}

// NULL if there is no memory for it.
static struct bucket *existing_or_new_table(int level) {
  struct bucket *existing = tables[level];
  if (existing) return existing;
  long bytes = (long)sizeof(struct bucket) << bits_of_table(level);
  long table =
      system_call(SYS_mmap, 0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (table < 0) return NULL;
  // A child's tables start empty, because its free of an inherited block leaves the parent's block in use.
  bool is_wiped_on_fork = system_call(SYS_madvise, table, bytes, WIPE_ON_FORK, 0, 0, 0) == 0;
  if (is_wiped_on_fork && atomic_compare_exchange_strong(&tables[level], &existing, (struct bucket *)table)) {
    return (struct bucket *)table;
  }
  short_system_call(SYS_munmap, table, bytes);
  return existing;
}

bool remember_block(const void *address, uint64_t block) {
  for (int level = 0; level < TABLE_COUNT; level++) {
    struct bucket *table = existing_or_new_table(level);
    if (!table) return false;
    struct bucket *bucket = bucket_of(address, table, level);
    for (int slot = 0; slot < SLOTS_PER_BUCKET; slot++) {
      const void *empty = NULL;
      if (!bucket->addresses[slot] && atomic_compare_exchange_strong(&bucket->addresses[slot], &empty, address)) {
        bucket->blocks[slot] = block;
        ++*filter_count_of(address);
        return true;
      }
    }
  }
  return false;
}

uint64_t take_block(const void *address) {
  if (!address) return 0;
  for (int level = 0; level < TABLE_COUNT && tables[level]; level++) {
    struct bucket *bucket = bucket_of(address, tables[level], level);
    for (int slot = 0; slot < SLOTS_PER_BUCKET; slot++) {
      if (atomic_load_explicit(&bucket->addresses[slot], memory_order_relaxed) == address) {
        uint64_t block = bucket->blocks[slot];
        atomic_store_explicit(&bucket->addresses[slot], NULL, memory_order_release);
        --*filter_count_of(address);
        return block;
      }
    }
  }
  return 0;
}
