// Loads ./lib0.so, ./lib1.so and so on, keeps them all, and then calls `work` in each.
// Built with -DLIBRARY, it is such a library.
// usage: libraries COUNT
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef LIBRARY
void work(void) {
    for (unsigned long i = 0, x = 1; i < 500000; i++) {
        x = x * 6364136223846793005UL + 1;
        __asm__ volatile("" : "+r"(x));
    }
}
#else
int main(int argc, char **argv) {
    if (argc != 2) return 2;
    int count = atoi(argv[1]);
    void (**work)(void) = calloc(count, sizeof *work);
    for (int i = 0; i < count; i++) {
        char path[32];
        snprintf(path, sizeof path, "./lib%d.so", i);
        void *library = dlopen(path, RTLD_NOW);
        if (!library) return 1;
        work[i] = (void (*)(void))dlsym(library, "work");
    }
    for (int i = 0; i < count; i++) work[i]();
}
#endif
