// A small x86-64 JIT. Its one function calls back into native code, and is then replaced at the same address.
// usage: jit map|dump|silent FIRST_NAME SECOND_NAME    The first takes 1/3 of the time and the second 2/3.
// stdout: the path of the file that describes the code
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static uint64_t now(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return t.tv_sec * 1000000000ULL + t.tv_nsec;
}

__attribute__((noinline)) void callback(void) {
    for (volatile int i = 0; i < 300000; i++) {}
}

// push %rbp; mov %rsp,%rbp; mov $300000,%ecx; 1: dec %ecx; jnz 1b; call *%rdi; pop %rbp; ret
static const unsigned char CODE[] = {0x55, 0x48, 0x89, 0xe5, 0xb9, 0xe0, 0x93, 0x04, 0, 0xff, 0xc9, 0x75, 0xfc, 0xff, 0xd7, 0x5d, 0xc3};

__attribute__((noinline)) void enter(void (*code)(void (*)(void)), uint64_t nanoseconds) {
    for (uint64_t start = now(CLOCK_THREAD_CPUTIME_ID); now(CLOCK_THREAD_CPUTIME_ID) - start < nanoseconds;) code(callback);
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    int is_dump = !strcmp(argv[1], "dump"), is_silent = !strcmp(argv[1], "silent");
    char path[64];
    snprintf(path, sizeof path, is_dump ? "jit-%d.dump" : "/tmp/perf-%d.map", getpid());
    FILE *file = fopen(is_silent ? "/dev/null" : path, "w+");
    puts(path);
    if (is_dump) {
        // The header: magic, version, size, machine, padding, pid, time and flags.
        fwrite((uint32_t[]){0x4A695444, 1, 40, 62, 0, getpid(), 0, 0, 0, 0}, 40, 1, file);
        // A runtime announces its jitdump by mapping it as code.
        mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(file), 0);
    }
    void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (uint64_t turn = 1; turn <= 2; turn++) {
        const char *name = argv[turn + 1];
        uint64_t at = (uint64_t)code, size = 56 + strlen(name) + 1 + sizeof CODE;
        // A perf map has no times. The recorder dates a line by when it saw the file grow, so leave a gap.
        usleep(300000);
        memcpy(code, CODE, sizeof CODE);
        if (is_dump) {
            // JIT_CODE_LOAD: type and size, time, pid and tid, two addresses, code size and index.
            fwrite((uint64_t[]){size << 32, now(CLOCK_MONOTONIC), 0, at, at, sizeof CODE, turn}, 56, 1, file);
            fwrite(name, strlen(name) + 1, 1, file);
            fwrite(CODE, sizeof CODE, 1, file);
        } else {
            fprintf(file, "%lx %zx %s\n", at, sizeof CODE, name);
        }
        fflush(file);
        enter(code, turn * 200000000);
    }
}
