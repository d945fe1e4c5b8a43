/* The library leaves the host's floating-point mode and signals as they are, raises no floating-point trap, and gives
 * the same results in any mode. */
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

/* Rounds differently in each mode. */
static float third_and_back(void) {
    volatile float one = 1, three = 3;
    volatile float up = one / three, down = -one / three, part = one / 10;
    return (up + down) + part;
}

/* An op that gives what its caller's arithmetic does, and a rule that notes the same. */
static int32_t note_mode(void *user, const gs_view *inputs, int64_t output, int32_t *dtype, int64_t *sizes,
                         int32_t *rank) {
    (void)inputs, (void)output, (void)sizes;
    *(float *)user = third_and_back();
    *dtype = GS_FLOAT32;
    *rank = 0;
    return 0;
}

static int32_t give_mode(void *user, const gs_view *inputs, const gs_view *outputs, void *const *buffers) {
    (void)user, (void)inputs, (void)outputs;
    *(float *)buffers[0] = third_and_back();
    return 0;
}

static float rule_saw;

enum { COUNT = 1 << 18 };

/* What the library computes in each of its ways. */
typedef struct {
    float parsed, converted, folded, eager, looped;
    float run[COUNT];
} results;

static float value_of(gs_state state, gs_tensor tensor) {
    gs_plan plan;
    gs_view out;
    OK(gs_plan_create(state, &plan));
    OK(gs_plan_fetch_tensor(plan, tensor));
    OK(gs_plan_run(plan, NULL, 0, &out, 1));
    return *(const float *)out.data;
}

static void compute(results *all) {
    static const char GRAPH[] = "node { name: 'c' op: 'Const' attr { key: 'dtype' value { type: DT_FLOAT } }"
                                "  attr { key: 'value' value { tensor { dtype: DT_FLOAT float_val: 0.7 } } } }";
    gs_state state;
    gs_tensor small, x, y, i, more, next;
    gs_plan plan;
    gs_view out;
    OK(gs_state_create(&state));
    OK(gs_import_memory(state, GRAPH, sizeof GRAPH - 1));
    OK(gs_plan_create(state, &plan));
    OK(gs_plan_fetch(plan, "c"));
    OK(gs_plan_run(plan, NULL, 0, &out, 1));
    all->parsed = *(const float *)out.data;

    OK(gs_scalar(state, GS_FLOAT32, 1e-6, &small));
    all->converted = value_of(state, small);
    OK(gs_op1(state, "Expm1", small, &y));
    all->folded = value_of(state, y);

    /* It is large enough for the worker threads, which start in this thread's mode. */
    OK(gs_placeholder(state, "", GS_FLOAT32, SHAPE(COUNT), &x));
    OK(gs_op1(state, "Expm1", x, &y));
    OK(gs_plan_create(state, &plan));
    OK(gs_plan_feed_tensor(plan, x));
    OK(gs_plan_fetch_tensor(plan, y));
    OK(gs_plan_set_threads(plan, 3));
    gs_view view = view_of(all->run, SHAPE(COUNT), GS_FLOAT32);
    for (int round = 0; round < 2; round++) {
        for (int at = 0; at < COUNT; at++) all->run[at] = all->converted;
        OK(gs_plan_run_into(plan, &view, 1, &view, 1));
    }

    OK(gs_scalar(state, GS_FLOAT32, 1e-3, &x));
    OK(gs_while_begin(state, &small, 1, &i));
    OK(gs_op2(state, "Less", i, x, &more));
    OK(gs_while_condition(state, more));
    OK(gs_op2(state, "Add", i, small, &next));
    OK(gs_block_end(state, "", &next, 1, &y, NULL));
    all->looped = value_of(state, y);

    OK(gs_op1(state, "HostMode", small, &y));
    CHECK(value_of(state, y) == third_and_back() && rule_saw == third_and_back());

    OK(gs_graph_set_eager(state, 1));
    OK(gs_scalar(state, GS_FLOAT32, 1e-6, &small));
    OK(gs_op1(state, "Expm1", small, &y));
    all->eager = value_of(state, y);
    rule_saw = 0;
    OK(gs_op1(state, "HostMode", small, &y));
    CHECK(value_of(state, y) == third_and_back() && rule_saw == third_and_back());
    OK(gs_state_destroy(state));
}

static void the_rounding_changes_no_result(void) {
    static const int MODES[] = {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};
    static results nearest, other;
    OK(gs_op_register("HostMode", 1, 1, note_mode, give_mode, &rule_saw));
    compute(&nearest);
    CHECK(nearest.parsed == 0.7f && nearest.converted == 1e-6f && fabs(nearest.folded - 1.0000005e-6) < 2e-13);
    CHECK(nearest.eager == nearest.folded && nearest.run[COUNT - 1] == nearest.folded);
    for (size_t mode = 0; mode < sizeof MODES / sizeof *MODES; mode++) {
        CHECK(fesetround(MODES[mode]) == 0);
        compute(&other);
        CHECK(fesetround(FE_TONEAREST) == 0);
        CHECK(memcmp(&nearest, &other, sizeof nearest) == 0);
    }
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

static void in_every_mode(void) {
    the_mode_stays(FE_UPWARD);
    the_mode_stays(FE_TOWARDZERO);
    the_mode_stays(FE_TONEAREST);
    the_rounding_changes_no_result();
    nothing_traps();
}

int main(void) {
#ifdef _WIN32
    in_every_mode();
#else
    struct sigaction before[SIGNALS], after;
    sigset_t blocked_before, blocked_after;
    memset(before, 0, sizeof before);
    for (int number = 1; number < SIGNALS; number++) sigaction(number, NULL, &before[number]);
    CHECK(pthread_sigmask(SIG_BLOCK, NULL, &blocked_before) == 0);

    in_every_mode();

    CHECK(pthread_sigmask(SIG_BLOCK, NULL, &blocked_after) == 0);
    for (int number = 1; number < SIGNALS; number++) {
        if (sigaction(number, NULL, &after) != 0) continue;
        CHECK(after.sa_handler == before[number].sa_handler && after.sa_flags == before[number].sa_flags);
        CHECK(sigismember(&blocked_after, number) == sigismember(&blocked_before, number));
    }
#endif
    return 0;
}
