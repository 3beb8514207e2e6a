// Copies its hot code onto other memory at the same address, as programs do to get their code onto huge pages.
// usage: moved_code anonymous|memfd|replaced [wait]
// "replaced" puts other code at that address instead, as a JIT might after an unload.
// With "wait", it creates the file "moved" and runs until it is killed.
#define _GNU_SOURCE
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 65536 };
static volatile long sink;

// Build with -fno-toplevel-reorder, so that these two are alone on their page.
__attribute__((noinline, section("hot"), aligned(PAGE))) static void hot_leaf(void) {
    for (long i = 0; i < 600000000; i++) sink += i;
}

__attribute__((noinline, section("hot"))) static void hot_caller(void) {
    hot_leaf();
    sink++;
}

__attribute__((section("hot"), aligned(PAGE), used)) static void next_page(void) {}

// mov $1000000000,%ecx; 1: dec %ecx; jnz 1b; ret
static const unsigned char OTHER_CODE[] = {0xb9, 0x00, 0xca, 0x9a, 0x3b, 0xff, 0xc9, 0x75, 0xfc, 0xc3};

int main(int argc, char **argv) {
    static char copy[PAGE];
    void *volatile page = hot_leaf;
    if (argc < 2) return 2;
    if (!strcmp(argv[1], "replaced")) {
        memcpy(copy, OTHER_CODE, sizeof OTHER_CODE);
    } else {
        memcpy(copy, page, PAGE);
    }
    int file = -1;
    if (!strcmp(argv[1], "memfd") && ftruncate(file = memfd_create("huge", 0), PAGE)) return 1;
    mmap(page, PAGE, PROT_READ | PROT_WRITE, MAP_FIXED | (file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED), file, 0);
    memcpy(page, copy, PAGE);
    mprotect(page, PAGE, PROT_READ | PROT_EXEC);
    if (!strcmp(argv[1], "replaced")) {
        ((void (*)(void))page)();
        return 0;
    }
    if (argc > 2) creat("moved", 0666);
    do hot_caller();
    while (argc > 2);
    return 0;
}
