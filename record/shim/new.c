// C++'s operators new and delete. Those of the standard library call malloc and free, but jemalloc's and tcmalloc's
// do not.
//
// A C program has no real operators when it starts. If it loads C++ later, as Python does for an extension, that code
// still calls the shim's. They then do what the standard library's would.

#include <dlfcn.h>
#include <stdlib.h>

#include "shim.h"

// Every form has up to two more arguments: a size, an alignment, or a reference to std::nothrow. They are passed in
// registers, so passing on one that is not there does no harm.
typedef void *operator_new(size_t size, size_t second, size_t third);
typedef void operator_delete(void *address, size_t second, size_t third);

// Each row is a mangled name, and what to do if there is no real operator. `_Zn` is new and `_Zd` is delete. Then `a`
// marks the form for arrays.
#define EACH_NEW(ROW)                                              \
  ROW(_Znwm, malloc(size))                                         \
  ROW(_Znam, _Znwm(size, 0, 0))                                    \
  ROW(_ZnwmRKSt9nothrow_t, malloc(size))                           \
  ROW(_ZnamRKSt9nothrow_t, malloc(size))                           \
  ROW(_ZnwmSt11align_val_t, memalign(second, size))                \
  ROW(_ZnamSt11align_val_t, _ZnwmSt11align_val_t(size, second, 0)) \
  ROW(_ZnwmSt11align_val_tRKSt9nothrow_t, memalign(second, size))  \
  ROW(_ZnamSt11align_val_tRKSt9nothrow_t, memalign(second, size))

#define EACH_DELETE(ROW)                                                              \
  ROW(_ZdlPv, free(address))                                                          \
  ROW(_ZdaPv, _ZdlPv(address, 0, 0))                                                  \
  ROW(_ZdlPvm, _ZdlPv(address, 0, 0))                                                 \
  ROW(_ZdaPvm, _ZdaPv(address, 0, 0))                                                 \
  ROW(_ZdlPvRKSt9nothrow_t, _ZdlPv(address, 0, 0))                                    \
  ROW(_ZdaPvRKSt9nothrow_t, _ZdaPv(address, 0, 0))                                    \
  ROW(_ZdlPvSt11align_val_t, free(address))                                           \
  ROW(_ZdaPvSt11align_val_t, _ZdlPvSt11align_val_t(address, second, 0))               \
  ROW(_ZdlPvmSt11align_val_t, _ZdlPvSt11align_val_t(address, third, 0))               \
  ROW(_ZdaPvmSt11align_val_t, _ZdaPvSt11align_val_t(address, third, 0))               \
  ROW(_ZdlPvSt11align_val_tRKSt9nothrow_t, _ZdlPvSt11align_val_t(address, second, 0)) \
  ROW(_ZdaPvSt11align_val_tRKSt9nothrow_t, _ZdaPvSt11align_val_t(address, second, 0))

void *memalign(size_t alignment, size_t size);

// Only the real operator can call the new-handler and throw std::bad_alloc. It is looked up among the libraries of the
// code that ran out of memory.
static operator_new *late_operator(const char *name, const void *caller) {
  Dl_info code;
  const char *libraries[] = {dladdr(caller, &code) ? code.dli_fname : "", "libstdc++.so.6", "libc++.so.1"};
  for (size_t index = 0; index < sizeof libraries / sizeof *libraries; index++) {
    void *library = dlopen(libraries[index], RTLD_LAZY | RTLD_NOLOAD);
    void *found = library ? dlsym(library, name) : NULL;
    if (found && found != dlsym(RTLD_DEFAULT, name)) return (operator_new *)found;
  }
  abort();
}

#define DEFINE_NEW(name, substitute)                                                        \
  static operator_new *next##name;                                                          \
  STAND_IN operator_new name;                                                               \
  void *name(size_t size, size_t second, size_t third) {                                    \
    struct progress before = begin_allocation();                                            \
    if (next##name) return count_allocation(next##name(size, second, third), size, before); \
    void *address = substitute;                                                             \
    if (address) return address;                                                            \
    return late_operator(#name, __builtin_return_address(0))(size, second, third);          \
  }

#define DEFINE_DELETE(name, substitute)                   \
  static operator_delete *next##name;                     \
  STAND_IN operator_delete name;                          \
  void name(void *address, size_t second, size_t third) { \
    ensure_started();                                     \
    count_free(address);                                  \
    if (next##name) {                                     \
      next##name(address, second, third);                 \
    } else {                                              \
      substitute;                                         \
    }                                                     \
  }

EACH_NEW(DEFINE_NEW)
EACH_DELETE(DEFINE_DELETE)

// std::get_new_handler. It is NULL unless the program starts with a C++ library.
extern char _ZSt15get_new_handlerv __attribute__((weak, visibility("default")));

#define FIND_OPERATOR(name, substitute) next##name = (__typeof__(next##name))find_next(#name);

void find_operators(void) {
  // A search that fails would allocate its error message.
  if (!&_ZSt15get_new_handlerv) return;
  EACH_NEW(FIND_OPERATOR)
  EACH_DELETE(FIND_OPERATOR)
}
