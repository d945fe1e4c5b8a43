/* What other threads can do while a plan runs. */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <sched.h>

#include "scope.h"

static gs_plan plan;
static pthread_t thread;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int ended;

/* Counts in steps of zero, which only a cancel ends. */
static void *run_forever(void *unused) {
    gs_status status;
    do status = gs_plan_run(plan, VIEWS(FLOAT(0), FLOAT(1), FLOAT(0)), NULL, 0);
    while (status == GS_ERROR_BUSY);
    FAILS(status, GS_ERROR_CANCELLED, "cancel");
    pthread_mutex_lock(&lock);
    ended = 1;
    pthread_mutex_unlock(&lock);
    return unused;
}

static int has_ended(void) {
    pthread_mutex_lock(&lock);
    int result = ended;
    pthread_mutex_unlock(&lock);
    return result;
}

static void check_counts(gs_plan counter) {
    gs_view out;
    OK(gs_plan_run(counter, VIEWS(FLOAT(0), FLOAT(5), FLOAT(2)), &out, 1));
    CHECK_FLOATS(out, 6);
}

/* Returns once the other thread is in its run. */
static void start_running(void) {
    counting_scopes();
    plan = while_plan(1, 2);
    check_counts(plan);
    ended = 0;
    CHECK(pthread_create(&thread, NULL, run_forever, NULL) == 0);
    while (gs_plan_run(plan, VIEWS(FLOAT(0), FLOAT(0), FLOAT(0)), NULL, 0) == GS_OK) sched_yield();
    FAILS(gs_plan_run(plan, NULL, 0, NULL, 0), GS_ERROR_BUSY, "another call");
}

static void join(void) { CHECK(pthread_join(thread, NULL) == 0); }

static void cancel(void) {
    while (!has_ended()) {
        OK(gs_plan_cancel(plan));
        sched_yield();
    }
    join();
}

static void a_cancelled_plan_runs_again(void) {
    start_running();
    cancel();
    CHECK(strstr(gs_last_error(), "another call"));
    check_counts(plan);
    OK(gs_plan_cancel(plan));
    check_counts(plan);
}

static void the_state_stays_usable(void) {
    start_running();
    check_counts(while_plan(1, 2));
    CHECK_FLOATS(entry(0, 0), 6);
    put(-1, X);
    SCOPE(3);
    check_counts(while_plan(1, 2));
    CHECK(!has_ended());
    cancel();
}

static void *add_often(void *unused) {
    for (int i = 0; i < 200; i++)
        OK(gs_scope_execute(state, GS_LOGIC_IF, LIST(int32_t, 1, 2, 2), VIEWS(FLOAT(1)), NULL, 0));
    return unused;
}

static void no_update_is_lost(void) {
    put(-1, FLOAT(0));
    SCOPE(1);
    OP(1, 1, "AssignAdd", {-1, 0}, {0, 0});
    SCOPE(2);
    CHECK(pthread_create(&thread, NULL, add_often, NULL) == 0);
    add_often(NULL);
    join();
    CHECK_FLOATS(entry(-1, 0), 400);
}

static void a_budget_ends_a_run_that_would_not(void) {
    counting_scopes();
    plan = while_plan(1, 2);
    OK(gs_plan_set_budget(plan, 3, 0));
    check_counts(plan);
    FAILS(gs_plan_run(plan, VIEWS(FLOAT(0), FLOAT(7), FLOAT(2)), NULL, 0), GS_ERROR_LIMIT, "3 loop trips");
    check_counts(plan);
    OK(gs_plan_set_budget(plan, 0, 1000));
    FAILS(gs_plan_run(plan, VIEWS(FLOAT(0), FLOAT(1), FLOAT(0)), NULL, 0), GS_ERROR_LIMIT, "budget of 1ms");
    FAILS(gs_plan_set_budget(plan, -1, 0), GS_ERROR_INVALID_ARGUMENT, "negative");
    OK(gs_plan_set_budget(plan, 0, 0));
    check_counts(plan);
}

int main(void) {
    RUN(a_cancelled_plan_runs_again, a_budget_ends_a_run_that_would_not, the_state_stays_usable, no_update_is_lost);
    return 0;
}
