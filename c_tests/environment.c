/* The library leaves the host's floating-point mode and signals as they are, and raises no floating-point trap. */
#define _GNU_SOURCE
#include <fenv.h>
#include <float.h>
#include <signal.h>

#include "workload.h"

enum { SIGNALS = 32 };

/* What arithmetic does on this thread: how it rounds, and whether it keeps subnormals. */
static void probe(double results[3]) {
    volatile double one = 1, three = 3, least = DBL_MIN;
    results[0] = one / three;
    results[1] = -one / three;
    results[2] = least / three * 1e300;
}

/* Makes infinities and NaNs while it parses, converts, folds and runs. */
static void leave_the_finite(int32_t eager) {
    static const char GRAPH[] = "node { name: 'huge' op: 'Const' attr { key: 'dtype' value { type: DT_FLOAT } }"
                                "  attr { key: 'value' value { tensor { dtype: DT_FLOAT float_val: 1e300 } } } }";
    gs_state state;
    gs_tensor huge, zero, nan, unused;
    gs_plan plan;
    gs_view out;
    OK(gs_state_create(&state));
    OK(gs_import_memory(state, GRAPH, sizeof GRAPH - 1));
    OK(gs_graph_set_eager(state, eager));
    OK(gs_scalar(state, GS_FLOAT32, 1e300, &huge));
    OK(gs_scalar(state, GS_FLOAT32, 0, &zero));
    OK(gs_op2(state, "RealDiv", zero, zero, &nan));
    OK(gs_cast(state, nan, GS_INT32, &unused));
    OK(gs_op2(state, "Mul", huge, nan, &nan));
    OK(gs_plan_create(state, &plan));
    OK(gs_plan_fetch_tensor(plan, nan));
    OK(gs_plan_run(plan, NULL, 0, &out, 1));
    CHECK(isnan(*(const float *)out.data));
    OK(gs_state_destroy(state));
}

static void fail_in_a_run(void) {
    gs_state state;
    gs_plan plan;
    OK(gs_state_create(&state));
    OK(gs_scope_register(state, 1));
    OK(gs_scope_attach_op(state, 1, 1, "Div", LIST(gs_arg, {0, 0}, {0, 0}), 0));
    OK(gs_plan_create_scope(state, 1, &plan));
    FAILS(gs_plan_run(plan, LIST(gs_view, INT(0)), NULL, 0), GS_ERROR_FAILED, "zero");
    OK(gs_state_destroy(state));
}

static void work(void) {
    use_the_library();
    leave_the_finite(0);
    leave_the_finite(1);
    fail_in_a_run();
}

static void the_mode_stays(int rounding) {
    double before[3], after[3];
    CHECK(fesetround(rounding) == 0);
    probe(before);
    work();
    probe(after);
    CHECK(fegetround() == rounding && memcmp(before, after, sizeof before) == 0);
}

static void nothing_traps(void) {
#ifdef __GLIBC__
    feclearexcept(FE_ALL_EXCEPT);
    feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
    int traps = fegetexcept();
    work();
    CHECK(fedisableexcept(FE_ALL_EXCEPT) == traps);
#endif
}

int main(void) {
    struct sigaction before[SIGNALS], after;
    sigset_t blocked_before, blocked_after;
    memset(before, 0, sizeof before);
    for (int number = 1; number < SIGNALS; number++) sigaction(number, NULL, &before[number]);
    CHECK(pthread_sigmask(SIG_BLOCK, NULL, &blocked_before) == 0);

    the_mode_stays(FE_UPWARD);
    the_mode_stays(FE_TOWARDZERO);
    the_mode_stays(FE_TONEAREST);
    nothing_traps();

    CHECK(pthread_sigmask(SIG_BLOCK, NULL, &blocked_after) == 0);
    for (int number = 1; number < SIGNALS; number++) {
        if (sigaction(number, NULL, &after) != 0) continue;
        CHECK(after.sa_handler == before[number].sa_handler && after.sa_flags == before[number].sa_flags);
        CHECK(sigismember(&blocked_after, number) == sigismember(&blocked_before, number));
    }
    return 0;
}
