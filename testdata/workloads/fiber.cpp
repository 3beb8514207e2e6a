// Spends its time in a fiber of Boost.Context. Link with -lboost_context.
#include <boost/context/fiber.hpp>
#include <ctime>

static volatile long rounds;

extern "C" __attribute__((noinline)) void spin() {
    for (int i = 0; i < 100000; i++) rounds = rounds + 1;
}

int main() {
    boost::context::fiber worker([](boost::context::fiber &&scheduler) {
        while (std::clock() < CLOCKS_PER_SEC / 5) spin();
        return std::move(scheduler);
    });
    worker = std::move(worker).resume();
}
