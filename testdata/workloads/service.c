// Something to attach to. It creates the file "ready" and starts threads without pause until there is a
// file "go". Then each thread that is alive, the idle ones too, touches 100 fresh pages, once. When all
// have, it creates the file "done", and stays until it is killed.
// usage: service IDLE_THREADS [quiet]    with "quiet", it starts no threads until "go"
// stdout: the number of threads that touched pages
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST = 4000 };
static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
static pthread_t threads[MOST];
static pthread_attr_t small;

__attribute__((noinline)) void touch_hundred(void) {
    long page = sysconf(_SC_PAGESIZE);
    volatile char *memory = mmap(NULL, 100 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < 100; i++) memory[i * page] = 1;
    munmap((void *)memory, 100 * page);
}

static void *worker(void *unused) {
    pthread_setname_np(pthread_self(), "worker");
    pthread_rwlock_wrlock(&gate);
    touch_hundred();
    usleep(300);
    pthread_rwlock_unlock(&gate);
    return unused;
}

static void *passer_by(void *unused) { return unused; }

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    int count = 0;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 17);
    pthread_rwlock_wrlock(&gate);
    while (count < atoi(argv[1])) pthread_create(&threads[count++], &small, worker, NULL);
    creat("ready", 0666);
    while (access("go", F_OK)) {
        if (argc == 2 && count < MOST - 8) {
            pthread_t passing;
            pthread_create(&threads[count++], &small, worker, NULL);
            pthread_create(&passing, &small, passer_by, NULL);
            pthread_join(passing, NULL);
        }
        usleep(2000);
    }
    for (int i = 0; i < 8; i++) pthread_create(&threads[count++], &small, worker, NULL);
    pthread_rwlock_unlock(&gate);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    printf("%d\n", count);
    fflush(stdout);
    creat("done", 0666);
    pause();
}
