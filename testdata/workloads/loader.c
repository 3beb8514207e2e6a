// Runs plug_entry of a library that it loads in an unusual way.
// usage: loader HOW LIBRARY
//   plain          loads the library itself
//   unlink         loads a copy and deletes it at once, as JNI loaders do
//   memfd          loads a copy from a memfd
//   closed-memfd   the same, and closes the memfd
//   archive:N      LIBRARY is an archive. Maps the library that starts at its byte N, and runs its entry point.
//   late:N         the same, after computing for a second and a half
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <time.h>
#include <unistd.h>

typedef int (*Entry)(void);

static Entry load_copy(const char *how, const char *library) {
    char path[64] = "./copy-XXXXXX";
    int is_memfd = strstr(how, "memfd") != NULL;
    int copy = is_memfd ? memfd_create("plug", 0) : mkstemp(path), original = open(library, O_RDONLY);
    sendfile(copy, original, NULL, 1 << 30);
    close(original);
    if (is_memfd) snprintf(path, sizeof path, "/proc/self/fd/%d", copy);
    void *handle = dlopen(path, RTLD_NOW);
    if (strcmp(how, "memfd")) close(copy);
    if (!is_memfd) unlink(path);
    return dlsym(handle, "plug_entry");
}

static Entry map_from_archive(const char *path, long start) {
    int archive = open(path, O_RDONLY);
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    if (pread(archive, &header, sizeof header, start) < 0) return NULL;
    for (long at = start + header.e_phoff; pread(archive, &segment, sizeof segment, at) > 0; at += sizeof segment) {
        if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_X)) continue;
        long in_page = segment.p_offset % getpagesize(), offset = start + segment.p_offset - in_page;
        char *code = mmap(NULL, in_page + segment.p_filesz, PROT_READ | PROT_EXEC, MAP_PRIVATE, archive, offset);
        return (Entry)(code + in_page + header.e_entry - segment.p_vaddr);
    }
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    Entry entry;
    if (!strcmp(argv[1], "plain")) {
        entry = dlsym(dlopen(argv[2], RTLD_NOW), "plug_entry");
    } else if (!strncmp(argv[1], "archive:", 8)) {
        entry = map_from_archive(argv[2], atol(argv[1] + 8));
    } else if (!strncmp(argv[1], "late:", 5)) {
        while (clock() < 1.5 * CLOCKS_PER_SEC) {}
        entry = map_from_archive(argv[2], atol(argv[1] + 5));
    } else {
        entry = load_copy(argv[1], argv[2]);
    }
    exit(entry());
}
