/*
 * Calls every function in the header with one bad argument at a time, and then with none.
 *
 * cmake/Exports.cmake makes the table of functions from the header. A new function is tested as soon as valid_calls.h
 * has an argument for each of its parameters, and fails the test until then.
 */
#define _POSIX_C_SOURCE 200809L
#include "valid_calls.h"

enum { MOST_PARAMETERS = 12 };

typedef struct {
    const char *name;
    gs_status (*call)(const intptr_t *arguments);
    parameter parameters[MOST_PARAMETERS + 1];
} function;

#include "exports.h"

/* What a call may return, apart from one particular status. An internal error is never allowed. */
enum { ANY_ERROR = -1, ANY_STATUS = -2 };

/* The pointers that the header lets be null, and the ids that it lets be 0, as function:parameter. */
static const char OPTIONAL[] = "*:initialiser gs_block_end:node gs_gradients:weights gs_op_register:user "
                               "gs_plan_feed_back:start gs_op*:attrs gs_scope_*:attrs gs_layer_*:attrs "
                               "gs_network_add:attrs";

static objects stale;
static const function *tested;
static int position, faults;

static int is_listed(const char *list) {
    char place[128];
    snprintf(place, sizeof place, "%s:%s", tested->name, tested->parameters[position].name);
    return matches(list, place);
}

static int is_type(const char *type) { return strcmp(tested->parameters[position].type, type) == 0; }

static int is_named(const char *names) { return matches(names, tested->parameters[position].name); }

static void fault(const char *what, gs_status status) {
    const char *name = tested->parameters[position].name;
    fprintf(stderr, "%s, %s: %s: status %d, \"%s\"\n", tested->name, name ? name : "all", what, status,
            status ? gs_last_error() : "");
    faults++;
}

/* Calls the function with `value` for the parameter at `position`, and valid arguments for the others. */
static void expect(int wanted, const char *what, intptr_t value) {
    static const char EARLIER[] = "id -77 ";
    intptr_t arguments[MOST_PARAMETERS + 1];
    for (int i = 0; tested->parameters[i].name; i++) valid_argument(tested->name, tested->parameters[i], &arguments[i]);
    arguments[position] = value;
    FAILS(gs_plan_cancel(-77), GS_ERROR_INVALID_ID, EARLIER);
    gs_status status = tested->call(arguments);
    int has_message = gs_last_error()[0] != 0 && strstr(gs_last_error(), EARLIER) == NULL;
    int fits = status == wanted || wanted == ANY_STATUS || (wanted == ANY_ERROR && status != GS_OK);
    if (status != GS_OK && strstr(what, "null") && !strstr(gs_last_error(), "null pointer")) fits = 0;
    if (!fits || status == GS_ERROR_INTERNAL || has_message != (status != GS_OK)) fault(what, status);
    /* A failed call changes nothing, so the objects serve until one succeeds. */
    if (status == GS_OK) prepare_for(tested->name);
}

static void expect_pointer(int wanted, const char *what, const void *value) { expect(wanted, what, (intptr_t)value); }

/* An id as the argument itself, or as a part of what that points to. */
static void expect_id(int wanted, const char *what, int64_t id) {
    gs_initialiser initialiser = {.kind = GS_INIT_TENSOR, .tensor = id};
    gs_optimiser optimiser = {.rate = id};
    if (is_type("const gs_tensor *")) expect_pointer(wanted, what, &id);
    else if (is_type("const gs_initialiser *")) expect_pointer(wanted, what, &initialiser);
    else if (is_type("const gs_optimiser *")) expect_pointer(wanted, what, &optimiser);
    else expect(wanted, what, id);
}

static void bad_ids(const char *type) {
#define KIND(type, member)                                                                                             \
    { #type, &live.member, stale.member }
    const struct {
        const char *type;
        const int64_t *live;
        int64_t stale;
    } kinds[] = {
        KIND(gs_state, state),     KIND(gs_plan, plan),       KIND(gs_attrs, attrs),
        KIND(gs_layer, layer),     KIND(gs_tensor, w),        KIND(gs_repository, repository),
        KIND(gs_picture, picture), KIND(gs_profile, profile), KIND(gs_parameter, parameter),
    };
#undef KIND
    /* One function takes an id that is the caller's to choose, even a tensor's, and one only passes its id on. */
    int is_chosen = is_listed("gs_state_create_with_id:state");
    int wanted = is_chosen ? ANY_ERROR : is_listed("gs_optimiser_init:rate") ? GS_OK : GS_ERROR_INVALID_ID;
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        if (strcmp(kinds[i].type, type) == 0) expect_id(wanted, "a stale id", kinds[i].stale);
        else if (!is_chosen || kinds[i].live != &live.w) expect_id(wanted, kinds[i].type, *kinds[i].live);
    }
    expect_id(is_type("gs_attrs") && is_listed(OPTIONAL) ? GS_OK : wanted, "id 0", 0);
    expect_id(wanted, "id -1", -1);
    expect_id(wanted, "the least id", INT64_MIN);
    if (!is_chosen) expect_id(wanted, "the greatest id", INT64_MAX);
}

static void bad_views(void) {
    static const int64_t negative[] = {-1}, huge[] = {INT64_MAX / 2};
    int data = is_listed("gs_plan_prepare*:inputs") ? GS_OK : GS_ERROR_INVALID_ARGUMENT;
    expect_pointer(data, "null data", &(gs_view){NULL, SIZES, 1, GS_FLOAT32});
    expect_pointer(data, "unaligned data", &(gs_view){(const char *)SIZES + 1, SIZES, 1, GS_FLOAT32});
    expect_pointer(GS_ERROR_INVALID_ARGUMENT, "a null shape", &(gs_view){ONE, NULL, 1, GS_FLOAT32});
    expect_pointer(GS_ERROR_INVALID_ARGUMENT, "a negative rank", &(gs_view){ONE, SIZES, -1, GS_FLOAT32});
    expect_pointer(GS_ERROR_LIMIT, "a huge rank", &(gs_view){ONE, SIZES, INT32_MAX, GS_FLOAT32});
    expect_pointer(GS_ERROR_SHAPE, "a negative size", &(gs_view){ONE, negative, 1, GS_FLOAT32});
    expect_pointer(GS_ERROR_LIMIT, "a huge size", &(gs_view){ONE, huge, 1, GS_FLOAT32});
    expect_pointer(GS_ERROR_DTYPE, "no dtype", &(gs_view){ONE, SIZES, 1, -1});
}

static void bad_pointers(void) {
    const char *next = tested->parameters[position + 1].name;
    int asks_for_length = next != NULL && strcmp(next, "capacity") == 0;
    expect_pointer(asks_for_length || is_listed(OPTIONAL) ? GS_OK : GS_ERROR_INVALID_ARGUMENT, "null", NULL);
    if (is_type("const char *")) {
        expect_pointer(GS_ERROR_INVALID_ARGUMENT, "text that is not UTF-8", "\xff");
        expect_pointer(ANY_STATUS, "empty text", "");
    } else if (is_type("const char *const *") || is_type("const void *const *")) {
        expect_pointer(GS_ERROR_INVALID_ARGUMENT, "a null item", (const void *[]){NULL});
    } else if (is_type("const gs_connection *")) {
        expect_pointer(GS_ERROR_INVALID_ARGUMENT, "a null port", (gs_connection[]){WIRES[0], {"a[1]", NULL, 0}});
    } else if (is_type("const int64_t *")) {
        expect_pointer(ANY_STATUS, "the least item", (int64_t[]){INT64_MIN});
        expect_pointer(ANY_STATUS, "the greatest item", (int64_t[]){INT64_MAX});
    } else if (is_type("const gs_view *")) {
        bad_views();
    } else if (is_type("const gs_tensor *") || is_type("const gs_initialiser *") || is_type("const gs_optimiser *")) {
        bad_ids("gs_tensor");
    }
}

static void bad_numbers(void) {
    int64_t greatest = is_type("int32_t") ? INT32_MAX : INT64_MAX;
    int negative = ANY_STATUS, huge = ANY_STATUS;
    if (is_named("*count rank rows columns size dtype kind format flags side limit logic op_type op_number"))
        negative = huge = ANY_ERROR;
    if (is_named("capacity bytes depth steps trips microseconds")) negative = ANY_ERROR;
    if (is_listed("gs_import_memory:bytes gs_import_memory_prefixed:bytes")) negative = huge = ANY_ERROR;
    if (is_named("index output") && is_type("int64_t")) negative = huge = ANY_ERROR;
    /* A rank of -1 is unknown. */
    expect(is_named("rank") ? ANY_STATUS : negative, "-1", -1);
    expect(negative, "-2", -2);
    expect(negative, "the least number", -greatest - 1);
    expect(huge, "the greatest number", greatest);
    if (is_named("*count") && is_type("int64_t")) expect(ANY_ERROR, "a count that overflows no size", INT32_MAX);
    expect(ANY_STATUS, "0", 0);
}

static int is_covered(void) {
    intptr_t value;
    for (position = 0; tested->parameters[position].name; position++)
        if (!valid_argument(tested->name, tested->parameters[position], &value)) return 0;
    return 1;
}

static void misuse(void) {
    prepare_for(tested->name);
    if (!is_covered()) {
        fault("valid_calls.h has no argument for it", GS_OK);
        return;
    }
    for (position = 0; tested->parameters[position].name; position++) {
        const char *type = tested->parameters[position].type;
        if (strchr(type, '*') || is_type("gs_shape_rule") || is_type("gs_compute")) bad_pointers();
        else if (is_type("int32_t") || is_type("int64_t")) bad_numbers();
        else if (!is_type("float") && !is_type("double")) bad_ids(type);
    }
    expect(GS_OK, "valid arguments", 0);
}

int main(void) {
    const size_t count = sizeof EXPORTS / sizeof *EXPORTS;
    create_files();
    stale = create_objects();
    destroy_objects(&stale);
    for (tested = EXPORTS; tested < EXPORTS + count; tested++) misuse();
    destroy_objects(&live);
    return faults == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
