// Writes messages to the recorder.
//
// If the recorder is behind, the thread waits for it. If the recorder has died or stalled, the message is dropped and
// counted, and the program goes on.

#include <errno.h>
#include <fcntl.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <time.h>

#include "shim.h"
#include "system.h"

enum {
  PAUSE_NS = 200000,
  // A recorder that has granted nothing for this long counts as stalled.
  PATIENCE_NS = 1000000000,
};

struct channel *channel;

// Not getenv, which a shell replaces with a function that does not work this early.
static const char *find_variable(char **environment, const char *name_and_sign) {
  for (; *environment; environment++) {
    size_t length = 0;
    while (name_and_sign[length] && name_and_sign[length] == (*environment)[length]) length++;
    if (!name_and_sign[length]) return *environment + length;
  }
  return NULL;
}

// Moves `text` past the number and the character after it.
static uint64_t parse_number(const char **text) {
  uint64_t number = 0;
  for (; '0' <= **text && **text <= '9'; ++*text) number = 10 * number + (uint64_t)(**text - '0');
  if (**text) ++*text;
  return number;
}

void open_channel(char **environment) {
  const char *text = find_variable(environment, CHANNEL_VARIABLE "=");
  if (!text) return;
  long id = (long)parse_number(&text);
  uint64_t token = parse_number(&text);
  long address = short_system_call(SYS_shmat, id, 0);
  if (address < 0) return;
  channel = (struct channel *)address;
  if (channel->control.token != token) channel = NULL;
  check_pid_namespace();
  if (!channel) short_system_call(SYS_shmdt, address, 0);
}

void check_pid_namespace(void) {
  struct stat own = {0};
  bool is_known = system_call(SYS_newfstatat, AT_FDCWD, (long)"/proc/self/ns/pid", (long)&own, 0, 0, 0) == 0;
  if (channel && is_known && own.st_ino != channel->control.pid_namespace) channel = NULL;
}

enum channel_state state_of_channel(void) { return channel ? (enum channel_state)channel->control.state : CLOSED; }

uint64_t new_block_number(void) { return ++channel->control.last_block; }

static uint64_t now(void) {
  struct timespec time = {0};
  short_system_call(SYS_clock_gettime, CLOCK_MONOTONIC, (long)&time);
  return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

// Returns false, without waiting, if that would be of no use.
static bool wait_for_recorder(void) {
  struct control *control = &channel->control;
  if (short_system_call(SYS_kill, (long)control->recorder_pid, 0) == -ESRCH) control->state = CLOSED;
  if (control->state == CLOSED || (int64_t)(now() - control->heartbeat) > PATIENCE_NS) return false;
  short_system_call(SYS_nanosleep, (long)&(struct timespec){.tv_nsec = PAUSE_NS}, 0);
  return true;
}

// Room in a lane, which the thread has taken.
struct reservation {
  struct lane *lane;
  // The lane's head at the start of the room, and the room's address.
  uint64_t position;
  char *start;
};

static bool try_lane(uint32_t index, uint32_t tid, size_t bytes, struct reservation *room) {
  struct lane *lane = &channel->lanes[index];
  uint64_t nobody = 0;
  if (!atomic_compare_exchange_strong(&lane->writer, &nobody, tid)) return false;
  uint64_t head = lane->head;
  uint64_t until_end = LANE_BYTES - head % LANE_BYTES;
  uint64_t padding = until_end < bytes ? until_end : 0;
  if (head + padding + bytes - lane->tail > LANE_BYTES) {
    lane->writer = 0;
    return false;
  }
  if (padding) {
    uint32_t kind_and_bytes[] = {PADDING, (uint32_t)padding};
    __builtin_memcpy(&channel->data[index][head % LANE_BYTES], kind_and_bytes, sizeof kind_and_bytes);
  }
  *room = (struct reservation){lane, head + padding, &channel->data[index][(head + padding) % LANE_BYTES]};
  return true;
}

// Also fills in the message's thread and CPU.
static bool reserve(struct message *message, size_t bytes, struct reservation *room) {
  message->pid = (uint32_t)short_system_call(SYS_getpid, 0, 0);
  message->tid = (uint32_t)short_system_call(SYS_gettid, 0, 0);
  short_system_call(SYS_getcpu, (long)&message->cpu, 0);
  do {
    for (uint32_t tried = 0; tried < LANE_COUNT; tried++) {
      if (try_lane((message->cpu + tried) % LANE_COUNT, message->tid, bytes, room)) return true;
    }
  } while (wait_for_recorder());
  return false;
}

// What follows the message must be in the room already.
static void publish(struct message *message, size_t bytes, const struct reservation *room) {
  message->bytes = (uint32_t)bytes;
  message->time = now();
  __builtin_memcpy(room->start, message, sizeof *message);
  atomic_store_explicit(&room->lane->head, room->position + bytes, memory_order_release);
  atomic_store_explicit(&room->lane->writer, 0, memory_order_release);
}

bool send_message(struct message *message) {
  struct reservation room;
  if (state_of_channel() == CLOSED || !reserve(message, sizeof *message, &room)) return false;
  publish(message, sizeof *message, &room);
  return true;
}

void send_release(struct message *message) {
  if (!send_message(message) && channel) channel->control.lost_frees++;
}

static bool take_allowance(size_t bytes) {
  while (channel->control.allowance <= 0) {
    if (!wait_for_recorder()) return false;
  }
  channel->control.allowance -= (int64_t)bytes;
  return true;
}

bool send_with_stack(struct message *message) {
  const size_t before_stack = sizeof(struct message) + sizeof(struct snapshot);
  struct snapshot snapshot = {0};
  uintptr_t stack_pointer = capture_registers(&snapshot);
  size_t wanted = stack_bytes_to_copy(stack_pointer);
  struct reservation room;
  if (!take_allowance(before_stack + wanted) || !reserve(message, before_stack + wanted, &room)) {
    channel->control.lost_allocations++;
    return false;
  }
  size_t copied = copy_stack(room.start + before_stack, stack_pointer, wanted);
  snapshot.is_cut = copied == wanted && !is_end_of_stack(stack_pointer + copied);
  __builtin_memcpy(room.start + sizeof *message, &snapshot, sizeof snapshot);
  publish(message, before_stack + copied, &room);
  return true;
}
