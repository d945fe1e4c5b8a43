/* Work that reaches the parts of the library that a host can notice: worker threads and generated code. */
#ifndef GRAPHSTATE_WORKLOAD_H
#define GRAPHSTATE_WORKLOAD_H

#include <pthread.h>

#include "check.h"

enum { SIDE = 128 };

static inline pthread_t start_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, body, argument) == 0);
    return thread;
}

static inline void join_thread(pthread_t thread) { CHECK(pthread_join(thread, NULL) == 0); }

/* The count of the process's threads, or 0 where the system does not tell. */
static inline int thread_count(void) {
    int count = 0;
#ifdef __linux__
    char line[256];
    FILE *file = fopen("/proc/self/status", "r");
    if (file == NULL) return 0;
    while (fgets(line, sizeof line, file) && sscanf(line, "Threads: %d", &count) != 1) continue;
    fclose(file);
#endif
    return count;
}

/* A plan that squares a matrix on up to three threads. */
static inline gs_plan square_plan(gs_state of) {
    gs_tensor x, y;
    gs_plan plan;
    OK(gs_placeholder(of, "", GS_FLOAT32, SHAPE(SIDE, SIDE), &x));
    OK(gs_op2(of, "MatMul", x, x, &y));
    OK(gs_plan_create(of, &plan));
    OK(gs_plan_feed_tensor(plan, x));
    OK(gs_plan_fetch_tensor(plan, y));
    OK(gs_plan_set_threads(plan, 3));
    return plan;
}

/* Runs that plan, and checks the result if there is one. */
static inline gs_status square(gs_plan plan) {
    float *matrix = (float *)malloc(sizeof(float) * SIDE * SIDE);
    CHECK(matrix != NULL);
    for (int i = 0; i < SIDE * SIDE; i++) matrix[i] = 2;
    gs_view view = view_of(matrix, SHAPE(SIDE, SIDE), GS_FLOAT32);
    gs_status status = gs_plan_run_into(plan, &view, 1, &view, 1);
    for (int i = 0; i < SIDE * SIDE; i++) CHECK(matrix[i] == (status == GS_OK ? 4 * SIDE : 2));
    free(matrix);
    return status;
}

/* Builds a loop of scalars in a name scope, and runs it. */
static inline void count_to_five(gs_state of) {
    gs_tensor one, limit, i, more, next, last;
    gs_plan plan;
    gs_view out;
    OK(gs_push_name_scope(of, "counting"));
    OK(gs_scalar(of, GS_FLOAT32, 1, &one));
    OK(gs_placeholder(of, "", GS_FLOAT32, NULL, 0, &limit));
    OK(gs_while_begin(of, &one, 1, &i));
    OK(gs_op2(of, "Less", i, limit, &more));
    OK(gs_while_condition(of, more));
    OK(gs_op2(of, "Add", i, one, &next));
    OK(gs_block_end(of, "", &next, 1, &last, NULL));
    OK(gs_pop_scope(of));
    OK(gs_plan_create(of, &plan));
    OK(gs_plan_feed_tensor(plan, limit));
    OK(gs_plan_fetch_tensor(plan, last));
    OK(gs_plan_run(plan, (gs_view[]){FLOAT(5)}, 1, &out, 1));
    CHECK_FLOATS(out, 5);
    OK(gs_plan_destroy(plan));
}

/* Both of those and a failure, in a state of their own. */
static inline void use_the_library(void) {
    gs_state own;
    OK(gs_state_create(&own));
    count_to_five(own);
    OK(square(square_plan(own)));
    OK(gs_state_destroy(own));
    FAILS(gs_state_destroy(own), GS_ERROR_INVALID_ID, "destroyed");
}

#endif
