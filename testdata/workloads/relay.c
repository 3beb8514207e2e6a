// Two threads on one CPU each touch 2,000 fresh pages. The second wakes the first and hands it the CPU, and the
// kernel then swaps their perf contexts, which hold their inherited counters.
// usage: relay [PROGRAM ARGUMENT...]    at the end, a third thread calls exec on that
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <unistd.h>

static sem_t turn[2];

static void *runner(void *arg) {
    long is_second = (long)arg, page = sysconf(_SC_PAGESIZE);
    pthread_setname_np(pthread_self(), "runner");
    volatile char *memory = mmap(NULL, 2000 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)memory, 2000 * page, MADV_NOHUGEPAGE);
    usleep(is_second ? 50000 : 5000);
    for (long i = 0; i < 2000; i++) memory[i * page] = 1;
    if (is_second) sem_post(&turn[0]);
    sem_wait(&turn[is_second]);
    sem_post(&turn[1]);
    return NULL;
}

static void *successor(void *command) {
    pthread_setname_np(pthread_self(), "successor");
    execvp(*(char **)command, command);
    return NULL;
}

int main(int argc, char **argv) {
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET(sched_getcpu(), &here);
    sched_setaffinity(0, sizeof here, &here);
    pthread_t threads[2];
    for (long own = 0; own < 2; own++) sem_init(&turn[own], 0, 0);
    for (long own = 0; own < 2; own++) pthread_create(&threads[own], NULL, runner, (void *)own);
    for (long own = 0; own < 2; own++) pthread_join(threads[own], NULL);
    if (argc > 1 && pthread_create(threads, NULL, successor, argv + 1) == 0) pthread_join(threads[0], NULL);
}
