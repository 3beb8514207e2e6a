// The main thread exits. The other thread then fills 50 MiB, makes the file `ready`, and waits to be killed.
#include <fcntl.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

static void *hold_memory(void *main_thread) {
    pthread_join((pthread_t)main_thread, NULL);
    mmap(NULL, 50 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    creat("ready", 0644);
    pause();
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, hold_memory, (void *)pthread_self());
    pthread_exit(NULL);
}
