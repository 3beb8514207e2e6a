// Runs a loop of a known length at each stage of a thread's start, a fork, a spawn and an exec.
// With an argument it only runs `after_exec`, that many times.
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TURNS = 200000 };

#define LOOP(name) \
    __attribute__((noipa)) void *name(void *turns) { \
        for (volatile long i = 0; i < (long)turns; i++) {} \
        return NULL; \
    }

LOOP(before_fork)
LOOP(in_thread)
LOOP(in_waiting_thread)
LOOP(in_child)
LOOP(in_childs_thread)
LOOP(before_exec)
LOOP(after_exec)

static pthread_barrier_t barrier;

// This thread is alive during the fork, so the child gets a copy of its counts. Then it starts a child itself.
static void *waiting_thread(void *turns) {
    in_waiting_thread(turns);
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    return (void *)(long)system("exit 0");
}

static void run_thread(void *(*function)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, function, (void *)TURNS);
    pthread_join(thread, NULL);
}

int main(int argc, char **argv) {
    if (argc > 1) return after_exec((void *)atol(argv[1])) != NULL;
    run_thread(in_thread);
    before_fork((void *)TURNS);

    pthread_t waiting;
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_create(&waiting, NULL, waiting_thread, (void *)TURNS);
    pthread_barrier_wait(&barrier);
    if (fork() == 0) {
        in_child((void *)TURNS);
        run_thread(in_childs_thread);
        exit(0);
    }
    wait(NULL);
    if (system("exit 0") != 0) return 1;
    pthread_barrier_wait(&barrier);
    pthread_join(waiting, NULL);

    before_exec((void *)TURNS);
    execl(argv[0], argv[0], "200000", NULL);
}
