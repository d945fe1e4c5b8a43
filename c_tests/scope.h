/* Short forms for building and running scopes. Each uses the variable `state`. */
#ifndef GRAPHSTATE_SCOPE_H
#define GRAPHSTATE_SCOPE_H

#include "check.h"

#define ARGS(...) LIST(gs_arg, __VA_ARGS__)
#define VIEWS(...) LIST(gs_view, __VA_ARGS__)
#define SCOPE(scope) OK(gs_scope_register(state, scope))
#define OP(scope, node, op, ...) OK(gs_scope_attach_op(state, scope, node, op, ARGS(__VA_ARGS__), 0))
#define RETURN(scope, node, ...) OK(gs_scope_define_return(state, scope, node, ARGS(__VA_ARGS__)))
/* Runs each function with an empty state. */
#define RUN(...) run_tests(LIST(test, __VA_ARGS__))
#define X FLOATS(SHAPE(2, 2), 1, 2, 3, 4)

static gs_state state;

typedef void (*test)(void);

static inline void run_tests(const test *tests, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        OK(gs_state_create(&state));
        tests[i]();
        OK(gs_state_destroy(state));
    }
}

static inline gs_plan while_plan(int32_t cond, int32_t body) {
    gs_plan plan;
    OK(gs_plan_create_while(state, cond, body, &plan));
    return plan;
}

static inline gs_plan if_plan(int32_t cond, int32_t then_scope, int32_t else_scope) {
    gs_plan plan;
    OK(gs_plan_create_if(state, cond, then_scope, else_scope, &plan));
    return plan;
}

static inline gs_plan once_plan(int32_t scope) {
    gs_plan plan;
    OK(gs_plan_create_scope(state, scope, &plan));
    return plan;
}

static inline void put(int32_t id, gs_view value) { OK(gs_variable_put(state, id, 0, &value)); }

/* An entry of the variable space. It lasts until the next call. */
static inline gs_view entry(int32_t id, int32_t index) {
    static int64_t shape[4], data[32];
    int64_t bytes, rank;
    int32_t dtype;
    OK(gs_variable_info(state, id, index, &dtype, &bytes, shape, 4, &rank));
    OK(gs_variable_copy(state, id, index, data, sizeof data));
    return view_of(data, shape, rank, dtype);
}

static inline int has_entry(int32_t id, int32_t index) {
    int32_t has;
    OK(gs_variable_has(state, id, index, &has));
    return has;
}

/* Scope 1 tests (0,0) < (0,1), and scope 2 adds (0,2) to (0,0). */
static inline void counting_scopes(void) {
    SCOPE(1);
    OP(1, 1, "Less", {0, 0}, {0, 1});
    SCOPE(2);
    OP(2, 2, "Add", {0, 0}, {0, 2});
    RETURN(2, 3, {2, 0});
}

#endif
