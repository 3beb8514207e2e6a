// Works for a while. It then loads Python, whose function `script` does the same work through `called_back`.
// usage: loads_python LIBPYTHON
#include <dlfcn.h>
#include <stdio.h>

__attribute__((noipa)) static void work(void) {
    for (volatile long i = 0; i < 400000000; i++) {}
}

__attribute__((noipa)) static int called_back(void) {
    work();
    return 0;
}

int main(int argc, char **argv) {
    work();
    void *python = argc == 2 ? dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL) : NULL;
    if (!python) return 1;
    void (*initialize)(void) = dlsym(python, "Py_Initialize");
    int (*run)(const char *) = dlsym(python, "PyRun_SimpleString");
    char script[200];
    snprintf(script, sizeof script, "import ctypes\ndef script(): ctypes.PYFUNCTYPE(ctypes.c_int)(%p)()\nscript()",
             (void *)called_back);
    initialize();
    return run(script);
}
