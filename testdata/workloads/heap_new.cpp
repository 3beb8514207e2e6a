// The forms of new and delete. Each function whose name begins with `by_` leaves its allocation in use.
// It is built as a program, and as a library for a C program to load.
#include <cstdint>
#include <cstdio>
#include <new>

#define SEPARATE extern "C" __attribute__((noipa))

struct Plain {
  char bytes[1001];
};

struct alignas(256) Aligned {
  char bytes[1024];
};

static void *volatile last_block;

template <typename Type>
static Type *keep(Type *block) {
  last_block = block;
  return block;
}

SEPARATE void by_new() { keep(new Plain); }
SEPARATE void by_new_array() { keep(new char[1002]); }
SEPARATE void by_nothrow_new() { keep(new (std::nothrow) char[1003]); }
SEPARATE void by_aligned_new() { keep(new Aligned); }
SEPARATE void by_aligned_new_array() { keep(new (std::nothrow) Aligned[2]); }

// 7,075 bytes are allocated, and none stay in use.
SEPARATE void deletes_all() {
  delete keep(new Plain);
  delete[] keep(new Plain[2]);
  delete keep(new Aligned);
  delete[] keep(new Aligned[2]);
  ::operator delete(keep(::operator new(1000, std::nothrow)), std::nothrow);
}

static int handler_calls;

SEPARATE void runs_out_of_memory() {
  volatile std::size_t too_much = PTRDIFF_MAX / 2;
  std::set_new_handler([] {
    handler_calls++;
    std::set_new_handler(nullptr);
  });
  try {
    keep(new char[too_much]);
  } catch (const std::bad_alloc &) {
    std::printf("bad_alloc after %d call of the handler\n", handler_calls);
  }
}

SEPARATE void use_every_form() {
  runs_out_of_memory();
  by_new();
  by_new_array();
  by_nothrow_new();
  by_aligned_new();
  by_aligned_new_array();
  deletes_all();
}

int main() { use_every_form(); }
