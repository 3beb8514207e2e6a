// usage CHILDREN: starts that many children, one after another, once there is a file `go`. Each child computes, holds
// 40 MiB, sleeps 20 times and writes 1 MiB. Then the parent writes to the file `done` what the kernel charged to
// its children: user ms, system ms, voluntary switches and bytes written. With a second argument, it then
// waits to be killed.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void child(void) {
    size_t size = 40 << 20;
    char *volatile memory = malloc(size);
    memset(memory, 1, size);
    while (clock() < CLOCKS_PER_SEC / 10)
        for (volatile int i = 0; i < 100000; i++) {}
    for (int i = 0; i < 20; i++) usleep(2000);
    int file = open("written", O_WRONLY | O_CREAT | O_APPEND, 0644);
    _exit(write(file, memory, 1 << 20) < 0);
}

static double ms(struct timeval time) { return time.tv_sec * 1e3 + time.tv_usec / 1e3; }

int main(int argc, char **argv) {
    while (access("go", F_OK) != 0) usleep(20000);
    for (int i = 0; i < atoi(argv[1]); i++) {
        if (fork() == 0) child();
        wait(NULL);
    }
    struct rusage used;
    getrusage(RUSAGE_CHILDREN, &used);
    FILE *done = fopen("done.new", "w");
    fprintf(done, "%f %f %ld %ld\n", ms(used.ru_utime), ms(used.ru_stime), used.ru_nvcsw, used.ru_oublock * 512);
    fclose(done);
    rename("done.new", "done");
    if (argc > 2) pause();
}
