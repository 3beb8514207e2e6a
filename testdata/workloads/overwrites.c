// Cuts up a URL in its own arguments. Its child overwrites all of them, and the NUL that ends them too.
// Both run until the script `wait` has ended.
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    size_t room = argv[argc - 1] + strlen(argv[argc - 1]) + 1 - argv[0];
    for (char *piece = strtok(argv[1], ":@"); piece; piece = strtok(NULL, ":@")) {}
    pid_t child = fork();
    if (child == 0) {
        memset(argv[0], 'x', room);
        pause();
    }
    int status = system("sh wait");
    kill(child, SIGKILL);
    return status != 0;
}
