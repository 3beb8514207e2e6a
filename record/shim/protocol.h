// The shared memory through which the shim writes to the recorder. record/src/heap/channel.rs is the other end.
#pragma once

#include <stdatomic.h>
#include <stdint.h>

// Its value is "ID:TOKEN": the id of a System V segment, and the token in that segment's `control`.
#define CHANNEL_VARIABLE "PRECORD_HEAP"

enum {
  LANE_COUNT = 32,
  LANE_BYTES = 1 << 20,
};

enum channel_state { CLOSED, SAMPLING, PAUSED };

struct control {
  // Tells this recording from a later segment with the same id.
  uint64_t token;
  _Atomic uint64_t state;
  // The mean bytes between samples double from the first interval to the last, which the recorder may change.
  uint64_t first_interval;
  _Atomic uint64_t last_interval;
  uint64_t recorder_pid;
  // The inode of the recorder's pid namespace.
  uint64_t pid_namespace;
  // The state of a random number generator that all processes share.
  _Atomic uint64_t random;
  // The number of the last block that was sampled.
  _Atomic uint64_t last_block;
  // When the recorder last granted an allowance, in nanoseconds of CLOCK_MONOTONIC.
  _Atomic uint64_t heartbeat;
  // How many more bytes of stacks the recorder is ready for. Frees need no allowance, so they always find room first.
  _Atomic int64_t allowance;
  _Atomic uint64_t lost_allocations;
  _Atomic uint64_t lost_frees;
  uint64_t padding[4];
};

// A ring buffer that has one writer at a time. A writer that finds a lane taken tries the next, so a thread that is
// stopped or killed in the middle of a message holds up nobody.
struct lane {
  // The tid of the thread that is writing, or 0.
  _Atomic uint64_t writer;
  // The bytes that have ever been written, and read.
  _Atomic uint64_t head;
  _Atomic uint64_t tail;
  uint64_t padding[5];
};

struct channel {
  struct control control;
  struct lane lanes[LANE_COUNT];
  _Alignas(8) char data[LANE_COUNT][LANE_BYTES];
};

enum message_kind {
  // Fills the end of a lane, where the next message does not fit. It has only `kind` and `bytes`.
  PADDING,
  // The shim is in a new program. `detail` is a `program_status`.
  STARTED,
  // `detail` is the parent's pid.
  FORKED,
  FREE,
  UNMAPPING,
  // These three are followed by a `snapshot`.
  ALLOCATION,
  MAPPING,
  REMAPPING,
};

enum program_status { TRACKED, OWN_ALLOCATOR, SANITIZED, GO };

struct message {
  uint32_t kind;
  // The length of the message and what follows it. It is a multiple of 8.
  uint32_t bytes;
  uint32_t pid;
  uint32_t tid;
  uint32_t cpu;
  uint32_t detail;
  uint64_t time;
  uint64_t block;
  uint64_t address;
  uint64_t size;
  // The mean interval with which an ALLOCATION was sampled.
  uint64_t interval;
  // What an UNMAPPING or a REMAPPING removes.
  uint64_t old_address;
  uint64_t old_size;
};

// The stack's bytes follow it, from the stack pointer up.
struct snapshot {
  // As perf's `sample_regs_user`. `registers` has a value for each bit that is set, lowest first.
  uint64_t register_mask;
  uint64_t registers[14];
  uint64_t program_counter;
  // Whether the stack may go on beyond the copy.
  uint64_t is_cut;
};
