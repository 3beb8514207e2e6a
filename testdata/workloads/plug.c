// The library that loader.c runs. It has no data and calls no other library, so it runs wherever its code is mapped.

__attribute__((noinline)) static void plug_leaf(void) {
    for (volatile long i = 0; i < 800000000; i++) {}
}

int plug_entry(void) {
    volatile int after_the_call = 0;
    plug_leaf();
    return after_the_call;
}
