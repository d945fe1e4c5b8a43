/* The child of a fork() can use the library, whatever the parent's other threads were doing in it. */
#define _POSIX_C_SOURCE 200809L
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int is_over;
static gs_plan plan;

static void in_a_child(void (*body)(void)) {
    int status;
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        /* A child that hangs does not outlive the test. */
        alarm(60);
        body();
        _exit(EXIT_SUCCESS);
    }
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SUCCESS);
}

static void destroy_the_plan(void) { OK(gs_plan_destroy(plan)); }

static void run_the_plan(void) {
    OK(square(plan));
    CHECK(thread_count() != 1);
    in_a_child(destroy_the_plan);
    destroy_the_plan();
}

static void a_plan_gets_new_workers(void) {
    gs_state state;
    OK(gs_state_create(&state));
    plan = square_plan(state);
    for (int round = 0; round < 5; round++) {
        OK(square(plan));
        in_a_child(run_the_plan);
    }
    OK(square(plan));
    OK(gs_state_destroy(state));
}

static int goes_on(void) {
    pthread_mutex_lock(&lock);
    int result = !is_over;
    pthread_mutex_unlock(&lock);
    return result;
}

static void *work(void *unused) {
    while (goes_on()) use_the_library();
    return unused;
}

/* As many ids as pass through every part of the library's table of them. */
static void create_and_destroy_ids(void) {
    for (int i = 0; i < 512; i++) {
        gs_attrs attrs;
        OK(gs_attrs_create(&attrs));
        OK(gs_attrs_destroy(attrs));
    }
}

static void *churn(void *unused) {
    while (goes_on()) create_and_destroy_ids();
    return unused;
}

static void start_afresh(void) {
    create_and_destroy_ids();
    use_the_library();
}

/* The first forks meet the threads' first calls, which fill the library's tables. */
static void while_other_threads_are_in_calls(void) {
    pthread_t threads[] = {start_thread(work, NULL), start_thread(churn, NULL), start_thread(churn, NULL)};
    for (int round = 0; round < 8; round++) in_a_child(start_afresh);
    pthread_mutex_lock(&lock);
    is_over = 1;
    pthread_mutex_unlock(&lock);
    for (int i = 0; i < 3; i++) join_thread(threads[i]);
}

int main(void) {
    /* Each of these processes starts with a library that was never called. */
    for (int round = 0; round < 5; round++) in_a_child(while_other_threads_are_in_calls);
    a_plan_gets_new_workers();
    return 0;
}
