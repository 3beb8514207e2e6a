// Runs two libraries in turn at one address, for as long as each takes. Their code is at the same offsets, but their
// frames differ in size. So a rule of one library leads, in the other, to a stale return address that looks right.
// usage: replaced ROUNDS STEPS LIBRARY_A LIBRARY_B
// Build each library from this file with -shared -fPIC -DFRAME=BYTES -DNAME=FUNCTION. Only x86-64 is supported.
#ifdef FRAME

#define TEXT(word) #word
#define EXPANDED(word) TEXT(word)

// void run(long steps, void *decoy): fills its frame with `decoy`, and then counts down.
__asm__(".text; .globl run, " EXPANDED(NAME) "; .type " EXPANDED(NAME) ", @function\n"
        "run: " EXPANDED(NAME) ": .cfi_startproc\n"
        "sub $" EXPANDED(FRAME) ", %rsp; .cfi_adjust_cfa_offset " EXPANDED(FRAME) "\n"
        "mov $" EXPANDED(FRAME) ", %ecx\n"
        "1: mov %rsi, -8(%rsp, %rcx); sub $8, %ecx; jnz 1b\n"
        "2: dec %rdi; jnz 2b\n"
        "add $" EXPANDED(FRAME) ", %rsp; .cfi_adjust_cfa_offset -" EXPANDED(FRAME) "\n"
        "ret; .cfi_endproc; .size " EXPANDED(NAME) ", . - " EXPANDED(NAME) "\n");

#else

#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <stdlib.h>

// A return address in `_start`. A walk that reads it takes it for the root.
static void *outermost;

static inline __attribute__((always_inline)) void load_and_run(const char *path, long steps) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library) exit(1);
    void (*run)(long, void *) = dlsym(library, "run");
    run(steps, outermost);
    dlclose(library);
}

__attribute__((noipa)) void calls_a(const char *path, long steps) { load_and_run(path, steps); }
__attribute__((noipa)) void calls_b(const char *path, long steps) { load_and_run(path, steps); }

int main(int argc, char **argv) {
    if (argc != 5) return 2;
    void *callers[16];
    outermost = callers[backtrace(callers, 16) - 1];
    for (int round = 0; round < atoi(argv[1]); round++) {
        calls_a(argv[3], atol(argv[2]));
        calls_b(argv[4], atol(argv[2]));
    }
}

#endif
