/*
 * Eight threads create, edit, run, fork, save, cancel and destroy shared ids, and check every result.
 *
 *   test_stress [ROUNDS [SEED]]
 *
 * The seed decides what each thread does, and the scheduler decides the order.
 */
#define _POSIX_C_SOURCE 200809L
#include <sched.h>

#include "workload.h"

enum { THREADS = 8, WORLDS = 3, VARIABLES = 6, LENGTH = 2048, ACTIONS_A_ROUND = 40 };

/* A state whose variables are int32 vectors, and plans on it. Each update adds one to every element of them all. */
typedef struct {
    gs_state state;
    gs_plan update, square;
} world;

typedef struct {
    int number;
    uint64_t random;
    /* The world of the action in progress, which another thread may be destroying, and its place. */
    world at;
    int place;
    /* Its successful updates of the first world, whose state is never destroyed. */
    int32_t updates;
    int32_t values[VARIABLES][LENGTH];
    char checkpoint[4096];
} actor;

static const char *const NAMES[VARIABLES] = {"a", "b", "c", "d", "e", "f"};
static const int64_t VECTOR[] = {LENGTH};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static world worlds[WORLDS];
static int rounds = 2;

/* Leaves the action if another thread got in the call's way. Any other failure ends the test. */
#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        if (!went_through((call), #call, __LINE__)) return;                                                            \
    } while (0)

static int went_through(gs_status status, const char *call, int line) {
    if (status == GS_ERROR_INVALID_ID || status == GS_ERROR_BUSY || status == GS_ERROR_CANCELLED) return 0;
    check_status(status, GS_OK, "", call, __FILE__, line);
    return 1;
}

static int below(actor *me, int bound) {
    me->random = me->random * 6364136223846793005u + 1442695040888963407u;
    return (int)((me->random >> 33) % (uint64_t)bound);
}

/* The value that every element has. */
static int32_t whole(const int32_t *values) {
    for (int i = 1; i < LENGTH; i++) CHECK(values[i] == values[0]);
    return values[0];
}

/* The value that every element of every variable has, in a state that nobody else is using. */
static int32_t agreed(actor *me, gs_state own) {
    for (int v = 0; v < VARIABLES; v++) {
        OK(gs_variable_copy_named(own, NAMES[v], me->values[v], sizeof me->values[v]));
        CHECK(whole(me->values[v]) == me->values[0][0]);
    }
    return me->values[0][0];
}

/* The update adds `n / n`, so it fails on 0. */
static gs_state create_state(void) {
    gs_state state;
    gs_tensor n, one, ones, updates[VARIABLES];
    OK(gs_state_create(&state));
    OK(gs_placeholder(state, "n", GS_INT32, NULL, 0, &n));
    OK(gs_op2(state, "Div", n, n, &one));
    OK(gs_ones(state, GS_INT32, VECTOR, 1, &ones));
    OK(gs_op2(state, "Mul", ones, one, &ones));
    for (int v = 0; v < VARIABLES; v++) {
        gs_tensor variable;
        OK(gs_variable_create(state, NAMES[v], GS_INT32, VECTOR, 1, NULL, 0, &variable));
        OK(gs_assign_add(state, variable, ones, &updates[v]));
    }
    OK(gs_group(state, updates, VARIABLES, &one));
    OK(gs_graph_put(state, "update", one));
    OK(gs_initialise_all(state));
    return state;
}

/* It fetches every variable, after an update if it is to make one. */
static void create_plan(gs_state state, int updates, gs_plan *made) {
    gs_plan plan;
    TRY(gs_plan_create(state, &plan));
    if (updates) TRY(gs_plan_feed(plan, "n"));
    if (updates) TRY(gs_plan_target(plan, "update"));
    for (int v = 0; v < VARIABLES; v++) TRY(gs_plan_fetch(plan, NAMES[v]));
    *made = plan;
}

static world create_world(gs_state own) {
    world made = {own, 0, square_plan(own)};
    create_plan(own, 1, &made.update);
    return made;
}

/* Lent outputs would end with another thread's run, so the results go to the actor's own buffers. */
static gs_status run(actor *me, gs_plan plan, const gs_view *n) {
    gs_view outputs[VARIABLES];
    for (int v = 0; v < VARIABLES; v++) outputs[v] = view_of(me->values[v], VECTOR, 1, GS_INT32);
    return gs_plan_run_into(plan, n, n != NULL, outputs, VARIABLES);
}

static void update_with(actor *me, gs_plan plan) {
    for (int times = 0; times < 20; times++) {
        TRY(run(me, plan, (gs_view[]){INT(7)}));
        me->updates += me->place == 0;
        for (int v = 0; v < VARIABLES; v++) CHECK(whole(me->values[v]) == me->values[0][0]);
    }
}

static void update_by_the_shared_plan(actor *me) { update_with(me, me->at.update); }

static void update_by_an_own_plan(actor *me) {
    gs_plan plan = 0;
    create_plan(me->at.state, 1, &plan);
    update_with(me, plan);
    TRY(gs_plan_destroy(plan));
}

static void fail(actor *me) {
    gs_status status = run(me, me->at.update, (gs_view[]){INT(0)});
    CHECK(status == GS_ERROR_FAILED || !went_through(status, "an update by 0 / 0", __LINE__));
}

static void read_by_a_plan(actor *me) {
    gs_plan plan = 0;
    int32_t last = 0;
    create_plan(me->at.state, 0, &plan);
    for (int times = 0; times < 10; times++) {
        TRY(run(me, plan, NULL));
        for (int v = 1; v < VARIABLES; v++) whole(me->values[v]);
        CHECK(whole(me->values[0]) >= last);
        last = me->values[0][0];
    }
    TRY(gs_plan_destroy(plan));
}

static void copy_a_variable(actor *me) {
    TRY(gs_variable_copy_named(me->at.state, NAMES[below(me, VARIABLES)], me->values[0], sizeof me->values[0]));
    CHECK(whole(me->values[0]) >= (me->place == 0 ? me->updates : 0));
}

static void multiply(actor *me) { TRY(square(me->at.square)); }

static void fork_often(actor *me) {
    for (int times = 0; times < 20; times++) {
        gs_state fork;
        TRY(gs_state_fork(me->at.state, &fork));
        CHECK(agreed(me, fork) >= (me->place == 0 ? me->updates : 0));
        OK(gs_state_destroy(fork));
    }
}

static void save(actor *me) {
    TRY(gs_save_checkpoint(me->at.state, me->checkpoint));
    gs_state own = create_state();
    OK(gs_restore_checkpoint(own, me->checkpoint));
    CHECK(agreed(me, own) >= (me->place == 0 ? me->updates : 0));
    OK(gs_state_destroy(own));
}

static void edit_the_graph(actor *me) {
    gs_state state = me->at.state;
    gs_tensor x, y;
    char scope[16], name[64];
    int64_t length;
    int32_t value = below(me, 1000), result;
    snprintf(scope, sizeof scope, "actor%d", me->number);
    TRY(gs_push_name_scope(state, scope));
    TRY(gs_scalar(state, GS_INT32, value, &x));
    TRY(gs_op2(state, "Mul", x, x, &y));
    TRY(gs_pop_scope(state));
    TRY(gs_node_name(state, y, name, sizeof name, &length));
    TRY(gs_tensor_copy(state, y, &result, sizeof result));
    CHECK(result == value * value && strstr(name, scope) == name && strchr(name, '/') == strrchr(name, '/'));
}

/* A fork can have caught another actor's scopes half made, so no number is used twice. */
static void edit_the_scopes(actor *me) {
    static int32_t numbers = 1;
    gs_state state = me->at.state;
    int32_t limit = below(me, 1000), result = -1;
    pthread_mutex_lock(&lock);
    int32_t cond = numbers, body = numbers + 1;
    numbers += 3;
    pthread_mutex_unlock(&lock);
    TRY(gs_scope_register(state, cond));
    TRY(gs_scope_attach_op(state, cond, cond, "Less", LIST(gs_arg, {0, 0}, {0, 1}), 0));
    TRY(gs_scope_register(state, body));
    TRY(gs_variable_put(state, -body, 0, (gs_view[]){INT(1)}));
    TRY(gs_scope_attach_op(state, body, body, "Add", LIST(gs_arg, {0, 0}, {-body, 0}), 0));
    TRY(gs_scope_define_return(state, body, body + 1, LIST(gs_arg, {body, 0})));
    TRY(gs_scope_execute(state, GS_LOGIC_WHILE, LIST(int32_t, cond, body), LIST(gs_view, INT(0), INT(limit)),
                         LIST(gs_view, view_of(&result, NULL, 0, GS_INT32))));
    CHECK(result == limit);
    TRY(gs_scope_forget(state, cond));
    TRY(gs_scope_forget(state, body));
    TRY(gs_variable_drop(state, -body, 0));
}

static void cancel(actor *me) {
    for (int times = 0; times < 10; times++) {
        TRY(gs_plan_cancel(me->at.update));
        TRY(gs_plan_cancel(me->at.square));
        sched_yield();
    }
}

static void replace_the_plan(actor *me) {
    gs_plan plan = 0;
    create_plan(me->at.state, 1, &plan);
    pthread_mutex_lock(&lock);
    world *shared = &worlds[me->place];
    gs_plan old = plan;
    if (plan != 0 && shared->state == me->at.state) old = shared->update, shared->update = plan;
    pthread_mutex_unlock(&lock);
    TRY(gs_plan_destroy(old));
}

static void replace_a_state(actor *me) {
    gs_state own;
    if (below(me, 4) == 0) own = create_state();
    else TRY(gs_state_fork(me->at.state, &own));
    int32_t before = agreed(me, own);
    world made = create_world(own);
    OK(run(me, made.update, (gs_view[]){INT(1)}));
    CHECK(agreed(me, own) == before + 1);
    pthread_mutex_lock(&lock);
    world *shared = &worlds[1 + below(me, WORLDS - 1)], old = *shared;
    *shared = made;
    pthread_mutex_unlock(&lock);
    OK(gs_state_destroy(old.state));
}

static void *act(void *self) {
    static void (*const actions[])(actor *) = {
        update_by_the_shared_plan,
        update_by_an_own_plan,
        fail,
        read_by_a_plan,
        copy_a_variable,
        multiply,
        fork_often,
        edit_the_graph,
        edit_the_scopes,
        cancel,
        replace_the_plan,
        replace_a_state,
        save,
    };
    actor *me = self;
    for (int64_t action = 0; action < (int64_t)rounds * ACTIONS_A_ROUND; action++) {
        me->place = below(me, WORLDS);
        pthread_mutex_lock(&lock);
        me->at = worlds[me->place];
        pthread_mutex_unlock(&lock);
        actions[below(me, sizeof actions / sizeof *actions)](me);
    }
    return NULL;
}

int main(int count, char **arguments) {
    static actor actors[THREADS];
    pthread_t threads[THREADS];
    int32_t updates = 0;
    uint64_t seed = count > 2 ? strtoull(arguments[2], NULL, 10) : 1;
    if (count > 1) rounds = atoi(arguments[1]);
    for (int w = 0; w < WORLDS; w++) worlds[w] = create_world(create_state());
    for (int t = 0; t < THREADS; t++) {
        actors[t].number = t;
        actors[t].random = seed * THREADS + (uint64_t)t;
        strcpy(actors[t].checkpoint, scratch_path((char[]){(char)('a' + t), 0}));
        threads[t] = start_thread(act, &actors[t]);
    }
    for (int t = 0; t < THREADS; t++) {
        join_thread(threads[t]);
        updates += actors[t].updates;
    }
    CHECK(updates > 0 && agreed(actors, worlds[0].state) == updates);
    for (int w = 0; w < WORLDS; w++) {
        int32_t before = agreed(actors, worlds[w].state);
        OK(run(actors, worlds[w].update, (gs_view[]){INT(1)}));
        CHECK(agreed(actors, worlds[w].state) == before + 1);
        OK(square(worlds[w].square));
        OK(gs_state_destroy(worlds[w].state));
    }
    return 0;
}
