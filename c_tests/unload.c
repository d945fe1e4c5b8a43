/* A host that loads the library itself can close it at any time between calls. */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>

#ifdef _WIN32
#include <windows.h>
#define dlopen(path, flags) LoadLibraryA(path)
#define dlsym GetProcAddress
#define dlclose !FreeLibrary
#else
#include <dlfcn.h>
#endif

#include "graphstate.h"

static void *library;

/* This program is not linked to the library, so each call looks its function up. */
#define FOUND(name) ((__typeof__(name) *)(intptr_t)dlsym(library, #name))
#define gs_block_end FOUND(gs_block_end)
#define gs_default_get FOUND(gs_default_get)
#define gs_last_error FOUND(gs_last_error)
#define gs_op2 FOUND(gs_op2)
#define gs_placeholder FOUND(gs_placeholder)
#define gs_plan_create FOUND(gs_plan_create)
#define gs_plan_destroy FOUND(gs_plan_destroy)
#define gs_plan_feed_tensor FOUND(gs_plan_feed_tensor)
#define gs_plan_fetch_tensor FOUND(gs_plan_fetch_tensor)
#define gs_plan_run FOUND(gs_plan_run)
#define gs_plan_run_into FOUND(gs_plan_run_into)
#define gs_plan_set_threads FOUND(gs_plan_set_threads)
#define gs_pop_scope FOUND(gs_pop_scope)
#define gs_push_name_scope FOUND(gs_push_name_scope)
#define gs_scalar FOUND(gs_scalar)
#define gs_state_create FOUND(gs_state_create)
#define gs_state_destroy FOUND(gs_state_destroy)
#define gs_while_begin FOUND(gs_while_begin)
#define gs_while_condition FOUND(gs_while_condition)

#include "workload.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static enum { STARTED, USED, CLOSED } stage;

static void load(void) { CHECK((library = dlopen(GRAPHSTATE_LIBRARY, RTLD_NOW | RTLD_LOCAL)) != NULL); }

static void unload(void) { CHECK(dlclose(library) == 0); }

static void again_and_again(void) {
    for (int round = 0; round < 5; round++) {
        load();
        use_the_library();
        unload();
    }
}

static void with_workers_that_never_end(void) {
    gs_state state;
    load();
    OK(gs_state_create(&state));
    gs_plan plan = square_plan(state);
    OK(square(plan));
    unload();
    CHECK(thread_count() != 1);
    load();
    OK(square(plan));
    unload();
}

static void *use_the_default_graph(void *state) {
    OK(gs_default_get(state));
    count_to_five(*(gs_state *)state);
    pthread_mutex_lock(&lock);
    stage = USED;
    pthread_cond_signal(&changed);
    while (stage != CLOSED) pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
    return NULL;
}

static void before_a_thread_with_a_default_graph_ends(void) {
    gs_state state;
    load();
    pthread_t thread = start_thread(use_the_default_graph, &state);
    pthread_mutex_lock(&lock);
    while (stage != USED) pthread_cond_wait(&changed, &lock);
    unload();
    stage = CLOSED;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&lock);
    join_thread(thread);
    load();
    FAILS(gs_state_destroy(state), GS_ERROR_INVALID_ID, "destroyed");
    unload();
}

int main(void) {
#ifndef _WIN32
    CHECK(dlopen(GRAPHSTATE_LIBRARY, RTLD_NOW | RTLD_NOLOAD) == NULL);
#endif
    again_and_again();
    with_workers_that_never_end();
    before_a_thread_with_a_default_graph_ends();
    return 0;
}
