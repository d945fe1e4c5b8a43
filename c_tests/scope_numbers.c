/* Each of libnd4j's op numbers and names, against the C library's arithmetic. */
#include "scope.h"

/* Runs an op, by name or else by number, and gives its result as float32. */
static gs_view apply(const char *name, int32_t type, int32_t number, const gs_view *inputs, int64_t count) {
    const gs_arg args[] = {{0, 0}, {0, 1}};
    gs_attrs to_float;
    gs_view result;
    OK(gs_attrs_create(&to_float));
    OK(gs_attrs_set_type(to_float, "DstT", GS_FLOAT32));
    SCOPE(1);
    OK(name ? gs_scope_attach_op(state, 1, 1, name, args, count, 0)
            : gs_scope_attach_numbered(state, 1, 1, type, number, args, count, 0));
    OK(gs_scope_attach_op(state, 1, 2, "Cast", ARGS({1, 0}), to_float));
    OK(gs_plan_run(once_plan(1), inputs, count, &result, 1));
    OK(gs_scope_forget(state, 1));
    OK(gs_attrs_destroy(to_float));
    return result;
}

#define GIVES(type, number, inputs, ...) CHECK_FLOATS(apply(NULL, type, number, inputs), __VA_ARGS__)
#define NAMED(name, inputs, ...) CHECK_FLOATS(apply(name, 0, 0, inputs), __VA_ARGS__)

static void transforms(void) {
    const float x = 0.3f;
    const struct {
        int32_t type, number;
        float want;
    } rows[] = {
        {0, 1, sqrtf(x)},     {0, 3, 1 / sqrtf(x)},     {3, 22, cosf(x)},
        {3, 23, expf(x)},     {3, 24, logf(x)},         {3, 26, 1 / (1 + expf(-x))},
        {3, 27, sinf(x)},     {3, 28, log1pf(expf(x))}, {3, 29, tanhf(x)},
        {3, 30, acosf(x)},    {3, 31, asinf(x)},        {3, 32, atanf(x)},
        {3, 34, x / (1 + x)}, {3, 39, sinhf(x)},        {3, 40, coshf(x)},
        {3, 41, tanf(x)},     {3, 44, log1pf(x)},       {3, 45, erff(x)},
        {3, 51, expm1f(x)},
    };
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++)
        GIVES(rows[i].type, rows[i].number, VIEWS(FLOAT(x)), rows[i].want);

    gs_view y = FLOATS(SHAPE(2), -1.25f, 2.5f), odd = FLOATS(SHAPE(3), INFINITY, NAN, 0);
    GIVES(1, 0, VIEWS(y), 1.25f, 2.5f);
    GIVES(1, 1, VIEWS(y), -1, 1);
    GIVES(1, 2, VIEWS(y), 1, 1);
    GIVES(1, 3, VIEWS(y), 1.25f, -2.5f);
    GIVES(1, 4, VIEWS(y), -1, 3);
    GIVES(1, 6, VIEWS(y), -1.953125f, 15.625f);
    GIVES(1, 7, VIEWS(y), 2.25f, -1.5f);
    GIVES(1, 11, VIEWS(y), -0.8f, 0.4f);
    GIVES(1, 12, VIEWS(y), 1.5625f, 6.25f);
    GIVES(1, 15, VIEWS(y), -1.25f, 2.5f);
    GIVES(1, 17, VIEWS(y), -1, 3);
    GIVES(1, 18, VIEWS(y), -2, 2);
    GIVES(2, 1, VIEWS(odd), 1, 0, 0);
    GIVES(2, 2, VIEWS(odd), 0, 1, 0);
    GIVES(2, 3, VIEWS(odd), 0, 0, 1);
    GIVES(2, 7, VIEWS(odd), 0, 0, 1);
}

static void reductions(void) {
    gs_view x = FLOATS(SHAPE(2, 2), 1, -2, 4, 2), some = FLOATS(SHAPE(2, 2), 0, 3, 0, 0);
    GIVES(5, 0, VIEWS(x), 1.25f);
    GIVES(5, 2, VIEWS(x), 9);
    GIVES(5, 3, VIEWS(x), 5);
    GIVES(6, 0, VIEWS(x), 5);
    GIVES(6, 1, VIEWS(x), 4);
    GIVES(6, 2, VIEWS(x), -2);
    GIVES(6, 3, VIEWS(x), -16);
    GIVES(8, 0, VIEWS(some), 1);
    GIVES(8, 1, VIEWS(some), 0);
    GIVES(9, 0, VIEWS(x), 2);
    GIVES(9, 1, VIEWS(x), 1);
    GIVES(6, 0, VIEWS(FLOAT(3)), 3);
    GIVES(5, 2, VIEWS(x, INT(1)), 3, 6);
    GIVES(8, 0, VIEWS(some, INT(1)), 1, 0);
    GIVES(9, 0, VIEWS(x, INT(0)), 1, 1);
    NAMED("Sum", VIEWS(x), 5);
    NAMED("Sum", VIEWS(x, INT(0)), 5, 0);
}

static void arithmetic(void) {
    const int32_t types[] = {10, 12, 14};
    /* The op's number in each of those types, and what it makes of (-7, 5) and 2. */
    const struct {
        int32_t numbers[3];
        float want[2];
    } rows[] = {
        {{0, 0, 0}, {-5, 7}},
        {{1, 1, 6}, {-9, 3}},
        {{2, 2, 3}, {-14, 10}},
        {{3, 3, 2}, {-3.5f, 2.5f}},
        {{4, 4, 11}, {-2 / 7.0f, 0.4f}},
        {{5, 5, 5}, {9, -3}},
        {{6, 14, 7}, {2, 5}},
        {{13, 13, 8}, {-7, 2}},
        {{20, 19, 18}, {-4, 2}},
        {{21, 18, 19}, {1, 1}},
        {{31, 7, 4}, {49, 25}},
        {{-1, 17, 20}, {81, 9}},
    };
    gs_view x = FLOATS(SHAPE(2), -7, 5), two = FLOAT(2);
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        for (int t = rows[i].numbers[0] < 0; t < 3; t++) {
            GIVES(types[t], rows[i].numbers[t], VIEWS(x, two), rows[i].want[0], rows[i].want[1]);
        }
    }
    NAMED("add", VIEWS(x, two), -5, 7);
    NAMED("subtract", VIEWS(x, two), -9, 3);
    NAMED("multiply", VIEWS(x, two), -14, 10);
    NAMED("divide", VIEWS(x, two), -3.5f, 2.5f);
    NAMED("lt_scalar", VIEWS(x, two), 1, 0);
    NAMED("gt_scalar", VIEWS(x, two), 0, 1);
    NAMED("matmul", VIEWS(X, X), 7, 10, 15, 22);
}

static void comparisons(void) {
    gs_view x = FLOATS(SHAPE(4), 0, 0, 3, 3), y = FLOATS(SHAPE(4), 0, 2, 0, 2);
    for (int32_t type = 11; type <= 15; type += 2) {
        GIVES(type, 0, VIEWS(x, y), 1, 0, 0, 0);
        GIVES(type, 1, VIEWS(x, y), 0, 0, 1, 1);
        GIVES(type, 2, VIEWS(x, y), 0, 1, 0, 0);
        GIVES(type, 4, VIEWS(x, y), 1, 0, 1, 1);
        GIVES(type, 6, VIEWS(x, y), 0, 1, 1, 1);
        GIVES(type, 7, VIEWS(x, y), 0, 0, 0, 1);
        GIVES(type, 8, VIEWS(x, y), 0, 1, 1, 1);
        GIVES(type, 9, VIEWS(x, y), 0, 1, 1, 0);
        GIVES(type, 11, VIEWS(x, y), 1, 1, 0, 0);
    }
}

static void other_numbers_are_errors(void) {
    SCOPE(1);
    FAILS(gs_scope_attach_numbered(state, 1, 1, 0, 2, NULL, 0, 0), GS_ERROR_UNSUPPORTED, "type 0 and number 2");
    FAILS(gs_scope_attach_numbered(state, 1, 1, 4, 0, NULL, 0, 0), GS_ERROR_UNSUPPORTED, "type 4 and number 0");
    FAILS(gs_scope_attach_numbered(state, 1, 1, 10, 17, NULL, 0, 0), GS_ERROR_UNSUPPORTED, "node 1 of scope 1");
}

int main(void) {
    RUN(transforms, reductions, arithmetic, comparisons, other_numbers_are_errors);
    return 0;
}
