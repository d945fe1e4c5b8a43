/* A cancel, and destroying the plan or its state, end the work of eight threads that would not end by itself. */
#define _POSIX_C_SOURCE 200809L
#include <sched.h>
#include <time.h>

#include "scope.h"
#include "workload.h"

enum { THREADS = 8, LENGTH = 1024, LEVELS = 20, COND = 100, BODY = 101 };

typedef enum { SCALAR_LOOP, TENSOR_LOOP, COMPILATION } work;
typedef enum { CANCEL, DESTROY_PLAN, DESTROY_STATE } ending;

static work kind;
static gs_plan plans[THREADS];
static float zeros[LENGTH];

/* Counts (0,0) up to 5 in steps of `step`. Each trip also adds the step to (0,3), and 5 to the variable -1. */
static gs_status run(gs_plan plan, float step, gs_view *count) {
    gs_view carried = view_of(zeros, (int64_t[]){LENGTH}, kind == SCALAR_LOOP ? 0 : 1, GS_FLOAT32);
    return gs_plan_run(plan, VIEWS(FLOAT(0), FLOAT(5), FLOAT(step), carried), count, 1);
}

/* Scope `n` runs scope `n - 1` twice, so inlining the last makes a million ops. */
static void nested_scopes(void) {
    OK(gs_state_set_limit(state, GS_LIMIT_NODES, 1 << 24));
    SCOPE(0);
    OP(0, 1, "Sin", {0, 0});
    RETURN(0, 2, {1, 0});
    for (int32_t level = 1; level <= LEVELS; level++) {
        int32_t node = 3 * level;
        SCOPE(level);
        OK(gs_scope_attach_scope(state, level, node, level - 1, ARGS({0, 0})));
        OK(gs_scope_attach_scope(state, level, node + 1, level - 1, ARGS({node, 0})));
        RETURN(level, node + 2, {node + 1, 0});
    }
}

static void define_body(int is_huge) {
    SCOPE(BODY);
    OP(BODY, 101, "Add", {0, 0}, {0, 2});
    OP(BODY, 102, "AssignAdd", {-1, 0}, {0, 1});
    if (is_huge) OK(gs_scope_attach_scope(state, BODY, 103, LEVELS, ARGS({0, 3})));
    else OP(BODY, 103, "Add", {0, 3}, {0, 2});
    RETURN(BODY, 104, {101, 0}, {0, 1}, {0, 2}, {103, 0});
}

static void each_plan_counts(void) {
    put(-1, FLOAT(0));
    for (int t = 0; t < THREADS; t++) {
        gs_view count;
        OK(run(plans[t], 2, &count));
        CHECK_FLOATS(count, 6);
    }
    CHECK_FLOATS(entry(-1, 0), THREADS * 15);
}

static void *run_forever(void *plan) {
    gs_status status;
    gs_view count;
    do status = run(*(gs_plan *)plan, 0, &count);
    while (status == GS_ERROR_BUSY);
    FAILS(status, GS_ERROR_CANCELLED, "cancel");
    return NULL;
}

static int is_busy(gs_plan plan) {
    sched_yield();
    return gs_plan_set_budget(plan, 0, 0) == GS_ERROR_BUSY;
}

/* In a loop, one thread has the variable and the others wait for their turn. All of them compile at once. */
static void end(ending how) {
    pthread_t threads[THREADS];
    OK(gs_state_create(&state));
    SCOPE(COND);
    OP(COND, 100, "Less", {0, 0}, {0, 1});
    nested_scopes();
    define_body(kind == COMPILATION);
    put(-1, FLOAT(0));
    for (int t = 0; t < THREADS; t++) plans[t] = while_plan(COND, BODY);
    if (kind != COMPILATION) each_plan_counts();
    put(-1, FLOAT(7));

    for (int t = 0; t < THREADS; t++) threads[t] = start_thread(run_forever, &plans[t]);
    for (int t = 0; t < THREADS; t++)
        while (!is_busy(plans[t])) continue;
    nanosleep(&(struct timespec){0, 5000000}, NULL);
    if (how == DESTROY_STATE) OK(gs_state_destroy(state));
    for (int t = 0; t < THREADS; t++) {
        if (how == DESTROY_PLAN) OK(gs_plan_destroy(plans[t]));
        while (how == CANCEL && is_busy(plans[t])) OK(gs_plan_cancel(plans[t]));
    }
    for (int t = 0; t < THREADS; t++) join_thread(threads[t]);
    if (how == DESTROY_STATE) return;

    CHECK_FLOATS(entry(-1, 0), 7);
    if (kind == COMPILATION) {
        OK(gs_scope_forget(state, BODY));
        define_body(0);
    }
    if (how == CANCEL) each_plan_counts();
    OK(gs_state_destroy(state));
}

int main(void) {
    for (kind = SCALAR_LOOP; kind <= COMPILATION; kind++)
        for (ending how = CANCEL; how <= DESTROY_STATE; how++) end(how);
    return 0;
}
