// A server whose children write a title over their arguments, as PostgreSQL's do. The first child starts at once, and
// makes the file `ready`. The second starts once there is a file `go`. All run until they are killed.
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static void start_child(int argc, char **argv, const char *title) {
    if (fork() != 0) return;
    size_t room = argv[argc - 1] + strlen(argv[argc - 1]) - argv[0];
    strncpy(argv[0], title, room);
    creat("ready", 0644);
    pause();
}

int main(int argc, char **argv) {
    start_child(argc, argv, "server: writer");
    while (access("go", F_OK) != 0) usleep(10000);
    start_child(argc, argv, "server: client token=hunter2");
    pause();
}
