// Runs generated x86-64 code from one of the places where runtimes keep it.
// usage: jit_homes anonymous|memfd|file|deleted listed|unlisted|forked
// "listed" names the code in a perf map. "forked" does too, and a child then runs it after a change of protection, as
// after a patch. The child also lists and runs a function of its own. The perf maps' paths go to stdout.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, SECOND_FUNCTION = 64 };

// push %rbp; mov %rsp,%rbp; mov $500000000,%ecx; 1: dec %ecx; jnz 1b; pop %rbp; ret
static const unsigned char CODE[] = {0x55, 0x48, 0x89, 0xe5, 0xb9, 0x00, 0x65, 0xcd, 0x1d, 0xff, 0xc9, 0x75, 0xfc, 0x5d, 0xc3};

static void list(char *code, const char *name) {
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx %zx %s\n", (long)code, sizeof CODE, name);
    fclose(map);
    dprintf(STDOUT_FILENO, "%s\n", path);
}

static char *map_page(const char *home) {
    if (!strcmp(home, "anonymous")) return mmap(NULL, PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int file = !strcmp(home, "memfd") ? memfd_create("code", 0) : open("code.bin", O_RDWR | O_CREAT, 0666);
    if (ftruncate(file, PAGE)) return NULL;
    char *page = mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (!strcmp(home, "deleted")) unlink("code.bin");
    return page;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    char *first = map_page(argv[1]), *second = first + SECOND_FUNCTION;
    memcpy(first, CODE, sizeof CODE);
    memcpy(second, CODE, sizeof CODE);
    mprotect(first, PAGE, PROT_READ | PROT_EXEC);
    if (strcmp(argv[2], "unlisted")) list(first, "made_first");
    if (!strcmp(argv[2], "forked")) {
        if (fork()) return wait(NULL) < 0;
        mprotect(first, PAGE, PROT_READ | PROT_WRITE);
        mprotect(first, PAGE, PROT_READ | PROT_EXEC);
        list(second, "made_in_child");
    }
    ((void (*)(void))first)();
    ((void (*)(void))second)();
    return 0;
}
