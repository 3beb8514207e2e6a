// Copies the calling thread's stack, which the recorder then unwinds.

#include <sys/uio.h>

#include "shim.h"
#include "system.h"

enum {
  // A stack is copied up to its end, if that is no further away than this.
  LONGEST_WHOLE_STACK = 256 << 10,
  // Of a deeper stack, or a coroutine's, as much is copied as the kernel would copy.
  LONGEST_PART = 64 << 10,
  SMALLEST_PAGE = 4096,
};

// glibc and musl keep a new thread's thread-local storage just above its stack.
static uintptr_t end_of_stack(void) {
  uintptr_t end = thread.main_stack_end ? thread.main_stack_end : (uintptr_t)&thread;
  return end - end % 8;
}

bool is_end_of_stack(uintptr_t address) { return address == end_of_stack(); }

size_t stack_bytes_to_copy(uintptr_t stack_pointer) {
  size_t until_end = end_of_stack() - stack_pointer;
  return until_end <= LONGEST_WHOLE_STACK ? until_end : LONGEST_PART;
}

size_t copy_stack(char *to, uintptr_t stack_pointer, size_t bytes) {
  bool is_whole = is_end_of_stack(stack_pointer + bytes);
  if (is_whole && thread.readable_stack && thread.readable_stack <= stack_pointer) {
    __builtin_memcpy(to, (const void *)stack_pointer, bytes);
    return bytes;
  }
  // This may be another stack, with unmapped pages above it. The kernel stops at those, where memcpy would crash.
  struct iovec local = {to, bytes}, remote = {(void *)stack_pointer, bytes};
  long self = short_system_call(SYS_gettid, 0, 0);
  long copied = system_call(SYS_process_vm_readv, self, (long)&local, 1, (long)&remote, 1, 0);
  if (copied < 0) {
    // A sandbox forbids the call. The rest of this page is all that is sure to be there.
    size_t in_page = SMALLEST_PAGE - stack_pointer % SMALLEST_PAGE;
    size_t safe = in_page < bytes ? in_page : bytes;
    __builtin_memcpy(to, (const void *)stack_pointer, safe);
    return safe;
  }
  if (is_whole && (size_t)copied == bytes) thread.readable_stack = stack_pointer;
  return (size_t)copied;
}
