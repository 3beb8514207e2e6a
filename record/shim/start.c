// Finds the real allocator, and tells the recorder whether this program's heap can be followed.

#include <dlfcn.h>
#include <elf.h>
#include <sys/auxv.h>

#include "shim.h"
#include "system.h"

extern char **environ;

// Each of these is NULL unless the program has it.
#define IF_PRESENT __attribute__((weak, visibility("default")))
extern char __asan_init IF_PRESENT, __hwasan_init IF_PRESENT, __lsan_init IF_PRESENT;
extern char __msan_init IF_PRESENT, __tsan_init IF_PRESENT;
extern char _cgo_topofstack IF_PRESENT;
// glibc's. With the flag RTLD_DL_SYMENT, it gives the symbol at an address.
extern int dladdr1(const void *address, Dl_info *info, void **symbol, int flags) IF_PRESENT;

// dlsym may allocate, before it has told us of the real functions. It copes with getting nothing.
static void *no_malloc(size_t size) {
  (void)size;
  return NULL;
}

static void *no_calloc(size_t count, size_t size) { return no_malloc(count * size); }

static void start_and_free(void *address) {
  start();
  if (next.free != start_and_free) next.free(address);
}

struct next_functions next = {.malloc = no_malloc, .calloc = no_calloc, .free = start_and_free};
bool has_started;

static uintptr_t allocator_start, allocator_end;

void *find_next(const char *name) {
  void *found = dlsym(RTLD_NEXT, name);
  // Otherwise the program would get our error from its own next call of dlerror.
  if (!found) (void)dlerror();
  return found;
}

#define FIND_NEXT(name) next.name = (__typeof__(next.name))find_next(#name)

static void find_functions(void) {
  FIND_NEXT(free);
  FIND_NEXT(malloc);
  FIND_NEXT(calloc);
  FIND_NEXT(realloc);
  FIND_NEXT(posix_memalign);
  FIND_NEXT(aligned_alloc);
  FIND_NEXT(memalign);
  FIND_NEXT(valloc);
  FIND_NEXT(pvalloc);
  FIND_NEXT(mmap);
  FIND_NEXT(mremap);
  FIND_NEXT(munmap);
  FIND_NEXT(fork);
  find_operators();
}

static void locate_allocator(void) {
  Dl_info library;
  if (!dladdr((void *)next.malloc, &library)) return;
  const Elf64_Ehdr *header = library.dli_fbase;
  const Elf64_Phdr *segments = (const void *)((const char *)library.dli_fbase + header->e_phoff);
  allocator_start = (uintptr_t)header;
  for (int index = 0; index < header->e_phnum; index++) {
    const Elf64_Phdr *segment = &segments[index];
    if (segment->p_type == PT_LOAD) allocator_end = allocator_start + segment->p_vaddr + segment->p_memsz;
  }
}

bool is_in_allocator(const void *code) { return allocator_start <= (uintptr_t)code && (uintptr_t)code < allocator_end; }

// Whether a definition of malloc comes before the shim's. A program that is not position-independent may only seem to
// have one: if it takes malloc's address, that is the address of a stub with an undefined symbol.
static bool has_own_allocator(void) {
  enum { WANTS_SYMBOL = 1 };
  Dl_info first, shim;
  void *symbol = NULL;
  if (!dladdr1 || !dladdr1(dlsym(RTLD_DEFAULT, "malloc"), &first, &symbol, WANTS_SYMBOL)) return false;
  bool is_defined = symbol && ((const Elf64_Sym *)symbol)->st_shndx != SHN_UNDEF;
  return is_defined && dladdr(&next, &shim) && first.dli_fbase != shim.dli_fbase;
}

static enum program_status status_of_program(void) {
  if (&__asan_init || &__hwasan_init || &__lsan_init || &__msan_init || &__tsan_init) return SANITIZED;
  if (&_cgo_topofstack) return GO;
  return has_own_allocator() ? OWN_ALLOCATOR : TRACKED;
}

static void greet_recorder(void) {
  open_channel(environ);
  if (!channel) return;
  enum program_status status = status_of_program();
  send_message(&(struct message){.kind = STARTED, .detail = status});
  if (status != TRACKED) {
    channel = NULL;
    return;
  }
  locate_allocator();
  // The kernel puts these bytes just above the main thread's outermost frame.
  thread.main_stack_end = getauxval(AT_RANDOM);
}

// It first runs while the process has one thread, because pthread_create allocates.
__attribute__((constructor)) void start(void) {
  static bool is_starting;
  if (has_started || is_starting) return;
  is_starting = true;
  if (!next.fork) find_functions();
  // The earliest initializers run before libc has set `environ`. We then go on at a later call.
  if (environ) {
    greet_recorder();
    has_started = true;
  }
  is_starting = false;
}

STAND_IN int fork(void);

int fork(void) {
  ensure_started();
  long parent = short_system_call(SYS_getpid, 0, 0);
  int child = next.fork();
  if (child == 0 && channel) {
    check_pid_namespace();
    // Without a new draw, all children would sample the same allocation.
    thread.until_sample = thread.interval = 0;
    send_message(&(struct message){.kind = FORKED, .detail = (uint32_t)parent});
  }
  return child;
}
