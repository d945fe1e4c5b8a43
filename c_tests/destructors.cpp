// The destructors of thread_local and static objects can make any call, and still have their thread's default graph.
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "graphstate.h"

namespace {

int destroyed = 0;

void require(bool holds) {
    if (holds) return;
    std::fprintf(stderr, "failed; the last error is \"%s\"\n", gs_last_error());
    std::_Exit(EXIT_FAILURE);
}

void ok(gs_status status) { require(status == GS_OK); }

// Doubles a number until it is at least 100, in a loop that is built and compiled for the call.
void run_a_loop(gs_state state) {
    gs_tensor start, limit, x, more, next, last;
    float result = 0;
    ok(gs_scalar(state, GS_FLOAT32, 1, &start));
    ok(gs_scalar(state, GS_FLOAT32, 100, &limit));
    ok(gs_while_begin(state, &start, 1, &x));
    ok(gs_op2(state, "Less", x, limit, &more));
    ok(gs_while_condition(state, more));
    ok(gs_op2(state, "Add", x, x, &next));
    ok(gs_block_end(state, "", &next, 1, &last, nullptr));
    ok(gs_tensor_copy(state, last, &result, sizeof result));
    require(result == 128);
}

// It is made before its thread's first call, and so is destroyed after whatever that call leaves to destroy.
struct User {
    gs_state state = 0;

    void use() {
        ok(gs_default_get(&state));
        run_a_loop(state);
    }

    ~User() {
        const gs_state before = state;
        use();
        require(state == before);
        destroyed++;
    }
};

thread_local User of_the_thread;
User of_the_process;

} // namespace

int main() {
    gs_state theirs = 0;
    std::thread([&] {
        of_the_thread.use();
        theirs = of_the_thread.state;
    }).join();
    require(destroyed == 1 && gs_state_destroy(theirs) == GS_ERROR_INVALID_ID);
    of_the_thread.use();
    of_the_process.use();
}
