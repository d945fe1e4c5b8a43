// What the tests of the C++ layer share.
#ifndef CHECK_HPP
#define CHECK_HPP

#include <cstdio>
#include <cstdlib>

#include "graphstate.hpp"

#define CHECK(condition) check_that(condition, #condition, __LINE__)
#define THROWS(want, ...) CHECK(status_of([&] { __VA_ARGS__; }) == want)

using Floats = std::vector<float>;

inline void check_that(bool holds, const char *what, int line) {
    if (holds) return;
    std::fprintf(stderr, "line %d: failed: %s\n", line, what);
    std::exit(EXIT_FAILURE);
}

inline gs_status status_of(const std::function<void()> &call) try {
    return call(), GS_OK;
} catch (const gs::Error &error) {
    return error.status();
}

inline Floats floats(const gs::Plan &plan, std::size_t index = 0) {
    gs::View<const float> output = plan.output<float>(index);
    return Floats(output.begin(), output.end());
}

#endif
