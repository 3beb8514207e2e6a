// Loads each library in turn, calls its main, and unloads it, so that all take the same address.
// usage: plugins LIBRARY...    stderr: the address of each main
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW);
        if (!library) return 1;
        int (*run)(int, char **) = dlsym(library, "main");
        run(3, (char *[]){"", "1", "100"});
        fprintf(stderr, "%p\n", (void *)run);
        dlclose(library);
    }
}
