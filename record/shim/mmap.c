// Large anonymous mappings that the program makes itself, such as CPython's arenas. Every one of them is reported.
//
// A mapping can be unmapped in parts, so the recorder keeps the ranges, and is told of every range that is unmapped.

#include <stdarg.h>
#include <sys/mman.h>

#include "shim.h"

enum { SMALLEST_MAPPING = 64 << 10 };

static _Atomic bool has_reported_mapping;

// Reserved address space and stacks are mostly never touched, so their sizes would only mislead.
static bool is_heap(size_t size, int protection, int flags) {
  bool is_reservation = !(protection & PROT_WRITE) || (flags & (MAP_NORESERVE | MAP_STACK | MAP_GROWSDOWN));
  return (flags & MAP_ANONYMOUS) && size >= SMALLEST_MAPPING && !is_reservation;
}

static void report_unmapping(const void *address, size_t size) {
  if (!has_reported_mapping) return;
  send_release(&(struct message){.kind = UNMAPPING, .old_address = (uintptr_t)address, .old_size = size});
}

static bool report_mapping(struct message *message) {
  if (state_of_channel() != SAMPLING) return false;
  has_reported_mapping = true;
  if (!message->block) message->block = new_block_number();
  return send_with_stack(message);
}

STAND_IN void *mmap(void *wanted, size_t size, int protection, int flags, int file, off_t offset) {
  ensure_started();
  void *address = next.mmap(wanted, size, protection, flags, file, offset);
  // The allocator's own mappings are counted as it hands them out.
  if (address == MAP_FAILED || is_in_allocator(__builtin_return_address(0))) return address;
  if (flags & MAP_FIXED) report_unmapping(address, size);
  if (is_heap(size, protection, flags)) {
    report_mapping(&(struct message){.kind = MAPPING, .address = (uintptr_t)address, .size = size});
  }
  return address;
}

// glibc's other name for it. musl may define that name as a macro.
#undef mmap64
STAND_IN __typeof__(mmap) mmap64 __attribute__((alias("mmap")));

STAND_IN int munmap(void *address, size_t size) {
  enum { SMALLEST_PAGE = 4096 };
  ensure_started();
  // This comes first, because afterwards another thread may get the same addresses.
  if ((uintptr_t)address % SMALLEST_PAGE == 0) report_unmapping(address, size);
  return next.munmap(address, size);
}

STAND_IN void *mremap(void *old, size_t old_size, size_t size, int flags, ...) {
  void *wanted = NULL;
  if (flags & ~MREMAP_MAYMOVE) {
    va_list arguments;
    va_start(arguments, flags);
    wanted = va_arg(arguments, void *);
    va_end(arguments);
  }
  ensure_started();
  // Another thread may map the old addresses before this one has reported. Its mapping then has a higher number.
  uint64_t block = has_reported_mapping && state_of_channel() == SAMPLING ? new_block_number() : 0;
  void *address = next.mremap(old, old_size, size, flags, wanted);
  if (address == MAP_FAILED || !has_reported_mapping) return address;
  if (flags & MREMAP_FIXED) report_unmapping(address, size);
  struct message message = {
      .kind = REMAPPING,
      .block = block,
      .address = (uintptr_t)address,
      .size = size,
      .old_address = (uintptr_t)old,
      .old_size = old_size,
  };
  if (!report_mapping(&message)) report_unmapping(old, old_size);
  return address;
}
