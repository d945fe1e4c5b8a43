/* Every call works from the destructor of a thread's key, and from atexit. */
#define _POSIX_C_SOURCE 200809L
#include <unistd.h>

#include "workload.h"

static pthread_key_t early, late;
static gs_state last_default;
static int destructors;

static void use_the_default_graph(void) {
    use_the_library();
    OK(gs_default_get(&last_default));
    count_to_five(last_default);
    OK(square(square_plan(last_default)));
}

static void destructor(void *unused) {
    (void)unused;
    use_the_default_graph();
    destructors++;
}

static void *only_set(void *key) {
    CHECK(pthread_setspecific(*(pthread_key_t *)key, key) == 0);
    return NULL;
}

static void *use_and_set(void *key) {
    use_the_default_graph();
    return only_set(key);
}

static void a_thread_ends(void *(*body)(void *), pthread_key_t *key) {
    int before = destructors;
    join_thread(start_thread(body, key));
    CHECK(destructors == before + 1);
    FAILS(gs_state_destroy(last_default), GS_ERROR_INVALID_ID, "destroyed");
}

static void at_exit(void) {
    gs_state before = last_default;
    use_the_default_graph();
    CHECK(last_default == before);
    OK(gs_state_destroy(last_default));
    _exit(EXIT_SUCCESS);
}

int main(void) {
    /* One key is older than any of the library's and one is newer, so their destructors run on either side. */
    CHECK(atexit(at_exit) == 0 && pthread_key_create(&early, destructor) == 0);
    a_thread_ends(only_set, &early);
    a_thread_ends(use_and_set, &early);
    CHECK(pthread_key_create(&late, destructor) == 0);
    a_thread_ends(only_set, &late);
    a_thread_ends(use_and_set, &late);
    use_the_default_graph();
    /* Only the handler makes it a success. */
    return EXIT_FAILURE;
}
