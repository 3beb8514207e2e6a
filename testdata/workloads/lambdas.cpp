// Two inlined lambdas, which gcc's DWARF gives no mangled names. The second runs twice as long.
#define SPIN(n) { volatile long x = 1; for (long i = 0; i < n; i++) x = x * 3 + 1; return long(x); }

__attribute__((noinline)) long run(long n) {
    auto once = [&]() __attribute__((always_inline)) SPIN(n);
    auto twice = [&]() __attribute__((always_inline)) SPIN(2 * n);
    return once() + twice();
}

int main(int argc, char **) { return run(argc * 50000000L) == 1; }
