// Chooses the allocations to sample.
//
// The gaps between samples, in allocated bytes, are drawn from an exponential distribution with mean R. An allocation
// of S bytes is then sampled with the probability 1 - exp(-S/R), whatever came before it. The recorder divides by
// that. Equal gaps would fall into step with a loop.

#include "shim.h"

// The interval doubles after each so many samples. A short run then has enough of them, and a long run not too many.
enum { SAMPLES_PER_INTERVAL = 4096 };

_Thread_local struct thread_state thread __attribute__((tls_model("initial-exec")));

// SplitMix64.
static uint64_t random_number(struct control *control) {
  uint64_t bits = atomic_fetch_add_explicit(&control->random, 0x9e3779b97f4a7c15U, memory_order_relaxed);
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
  return bits ^ bits >> 31;
}

// Minus the natural logarithm of `fraction / 2^64`, times 2^32. Floating point would change the program's exception
// flags, and need libm.
static uint64_t minus_logarithm(uint64_t fraction) {
  const uint64_t LOGARITHM_OF_TWO = 2977044472U;
  int leading_zeros = __builtin_clzl(fraction | 1);
  // From 1 to 2, times 2^31. Squaring it doubles its logarithm, which yields the logarithm's next bit.
  uint64_t mantissa = (fraction | 1) << leading_zeros >> 32;
  uint64_t binary_logarithm = 0;
  for (int bit = 0; bit < 32; bit++) {
    mantissa = mantissa * mantissa >> 31;
    uint64_t has_reached_two = mantissa >> 32;
    binary_logarithm = binary_logarithm << 1 | has_reached_two;
    mantissa >>= has_reached_two;
  }
  uint64_t in_bits = ((uint64_t)(leading_zeros + 1) << 32) - binary_logarithm;
  return (uint64_t)((__uint128_t)in_bits * LOGARITHM_OF_TWO >> 32);
}

static uint64_t current_interval(struct control *control) {
  uint64_t doublings = atomic_load_explicit(&control->last_block, memory_order_relaxed) / SAMPLES_PER_INTERVAL;
  uint64_t interval = control->first_interval;
  for (; doublings > 0 && interval < control->last_interval; doublings--) interval *= 2;
  return interval;
}

static void draw_gap(struct control *control) {
  thread.interval = current_interval(control);
  if (thread.interval == 1) {
    thread.until_sample = 0;
  } else {
    __uint128_t gap = (__uint128_t)minus_logarithm(random_number(control)) * thread.interval;
    thread.until_sample = (uint64_t)(gap >> 32) + 1;
  }
}

void report_free(uint64_t block) {
  if (block) send_release(&(struct message){.kind = FREE, .block = block});
}

static void report_allocation(const void *address, size_t size, uint64_t interval) {
  // A block that is still remembered at this address has been freed by a function that the shim does not know.
  count_free(address);
  struct message message = {.kind = ALLOCATION, .block = new_block_number(), .size = size, .interval = interval};
  if (!remember_block(address, message.block)) {
    channel->control.lost_allocations++;
  } else if (!send_with_stack(&message)) {
    take_block(address);
  }
}

void sample_allocation(const void *address, size_t size) {
  if (!has_started) return;
  thread.draws++;
  enum channel_state state = state_of_channel();
  if (state == CLOSED) {
    thread.until_sample = UINT64_MAX;
    return;
  }
  if (thread.interval == 0) {
    draw_gap(&channel->control);
    if (passes_unsampled(size)) return;
  }
  uint64_t interval = thread.interval;
  draw_gap(&channel->control);
  if (state == SAMPLING) report_allocation(address, size, interval);
}
