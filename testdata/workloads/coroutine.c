// Spends its time in a coroutine, which has a stack of its own.
#include <time.h>
#include <ucontext.h>

static ucontext_t scheduler, coroutine;
static char coroutine_stack[1 << 16];
static volatile long rounds;

__attribute__((noinline)) void spin(void) {
    for (int i = 0; i < 100000; i++) rounds++;
}

static void body(void) {
    while (clock() < CLOCKS_PER_SEC / 5) spin();
}

int main(void) {
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = coroutine_stack, .ss_size = sizeof coroutine_stack};
    coroutine.uc_link = &scheduler;
    makecontext(&coroutine, body, 0);
    return swapcontext(&scheduler, &coroutine);
}
