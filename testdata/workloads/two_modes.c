// Uses a given CPU time in its own code, and then a given time in the kernel.
// usage: two_modes USER_MILLISECONDS KERNEL_MILLISECONDS
#include <fcntl.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static clock_t after(const char *milliseconds) {
    return clock() + atoi(milliseconds) * (CLOCKS_PER_SEC / 1000);
}

int main(int count, char **arguments) {
    static char buffer[1 << 20];
    if (count != 3) return 2;
    for (clock_t end = after(arguments[1]); clock() < end;)
        for (volatile int i = 0; i < 100000; i++) {}

    int random = open("/dev/urandom", O_RDONLY);
    for (clock_t end = after(arguments[2]); clock() < end;)
        if (read(random, buffer, sizeof buffer) < 0) return 1;
    return 0;
}
