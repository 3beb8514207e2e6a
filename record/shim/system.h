// What differs between processors: system calls, and the registers that unwinding needs.
//
// libc's wrappers would set errno, act on a pending cancellation, and go through other preloaded libraries.
#pragma once

#include <sys/syscall.h>

#include "protocol.h"

// `system_call` returns minus the error number if it fails.
// `capture_registers` returns the stack pointer. The function that calls it must not return until its stack is copied.

#if defined(__x86_64__)

static inline long system_call(long number, long a, long b, long c, long d, long e, long f) {
  register long r10 __asm__("r10") = d;
  register long r8 __asm__("r8") = e;
  register long r9 __asm__("r9") = f;
  __asm__ volatile("syscall"
                   : "+a"(number)
                   : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                   : "rcx", "r11", "memory");
  return number;
}

__attribute__((always_inline)) static inline uintptr_t capture_registers(struct snapshot *snapshot) {
  __asm__ volatile(
      "mov %%rbx, 0(%0)\n"
      "mov %%rbp, 8(%0)\n"
      "mov %%rsp, 16(%0)\n"
      "lea 0(%%rip), %%rax\n"
      "mov %%rax, 24(%0)\n"
      "mov %%r12, 32(%0)\n"
      "mov %%r13, 40(%0)\n"
      "mov %%r14, 48(%0)\n"
      "mov %%r15, 56(%0)\n"
      :
      : "r"(snapshot->registers)
      : "rax", "memory");
  snapshot->register_mask = 1U << 1 | 7U << 6 | 15U << 20;
  snapshot->program_counter = snapshot->registers[3];
  return snapshot->registers[2];
}

#elif defined(__aarch64__)

static inline long system_call(long number, long a, long b, long c, long d, long e, long f) {
  register long x8 __asm__("x8") = number;
  register long x0 __asm__("x0") = a;
  register long x1 __asm__("x1") = b;
  register long x2 __asm__("x2") = c;
  register long x3 __asm__("x3") = d;
  register long x4 __asm__("x4") = e;
  register long x5 __asm__("x5") = f;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
  return x0;
}

__attribute__((always_inline)) static inline uintptr_t capture_registers(struct snapshot *snapshot) {
  __asm__ volatile(
      "stp x19, x20, [%0, 0]\n"
      "stp x21, x22, [%0, 16]\n"
      "stp x23, x24, [%0, 32]\n"
      "stp x25, x26, [%0, 48]\n"
      "stp x27, x28, [%0, 64]\n"
      "stp x29, x30, [%0, 80]\n"
      "mov x9, sp\n"
      "adr x10, .\n"
      "stp x9, x10, [%0, 96]\n"
      :
      : "r"(snapshot->registers)
      : "x9", "x10", "memory");
  snapshot->register_mask = 0x3fffUL << 19;
  snapshot->program_counter = snapshot->registers[13];
  return snapshot->registers[12];
}

#endif

static inline long short_system_call(long number, long a, long b) { return system_call(number, a, b, 0, 0, 0, 0); }
