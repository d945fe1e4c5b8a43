/* Fits a line to the `x y` pairs on standard input, one a line, and prints `slope intercept`.
 *
 *     printf '0 1\n1 3\n2 5\n' | fit_line
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "graphstate.h"

static void fail(const char *message) {
    fprintf(stderr, "error: %s\n", message);
    exit(EXIT_FAILURE);
}

static void check(gs_status status) {
    if (status != GS_OK) fail(gs_last_error());
}

typedef struct {
    double *values, mean, scale;
    int64_t count, capacity;
} column;

static void append(column *to, double value) {
    if (to->count == to->capacity) {
        to->capacity = 2 * to->capacity + 16;
        to->values = realloc(to->values, (size_t)to->capacity * sizeof value);
        if (to->values == NULL) fail("out of memory");
    }
    to->values[to->count++] = value;
}

static void read_points(column *x, column *y) {
    char line[1024], extra;
    for (long number = 1; fgets(line, sizeof line, stdin) != NULL; number++) {
        /* Some editors begin a file with a byte-order mark. */
        const char *text = number == 1 && strncmp(line, "\xEF\xBB\xBF", 3) == 0 ? line + 3 : line;
        double a, b;
        int fields = sscanf(text, "%lf %lf %c", &a, &b, &extra);
        if (fields == EOF) continue;
        if (fields != 2 || !isfinite(a) || !isfinite(b)) {
            fprintf(stderr, "error: line %ld is not two finite numbers with a space between them\n", number);
            exit(EXIT_FAILURE);
        }
        append(x, a);
        append(y, b);
    }
}

/* Gives the values mean 0 and deviation 1, so that one learning rate suits any data. It is false if they are all equal. */
static int standardise(column *of) {
    double deviation = 0;
    for (int64_t i = 0; i < of->count; i++) of->mean += (of->values[i] - of->mean) / (double)(i + 1);
    for (int64_t i = 0; i < of->count; i++) deviation = hypot(deviation, of->values[i] - of->mean);
    of->scale = deviation > 0 ? deviation / sqrt((double)of->count) : 1;
    for (int64_t i = 0; i < of->count; i++) of->values[i] = (of->values[i] - of->mean) / of->scale;
    return deviation > 0;
}

/* The node "train" takes one step towards a lower mean of (m x + b - y)^2. */
static void build(gs_state state) {
    const int64_t any_length = -1;
    const gs_initialiser zeros = {.kind = GS_INIT_ZEROS};
    gs_tensor x, y, m, b, error, axis, loss, rate, train;
    check(gs_placeholder(state, "x", GS_FLOAT64, &any_length, 1, &x));
    check(gs_placeholder(state, "y", GS_FLOAT64, &any_length, 1, &y));
    check(gs_variable_create(state, "m", GS_FLOAT64, NULL, 0, &zeros, 1, &m));
    check(gs_variable_create(state, "b", GS_FLOAT64, NULL, 0, &zeros, 1, &b));
    check(gs_op2(state, "Mul", m, x, &error));
    check(gs_op2(state, "AddV2", error, b, &error));
    check(gs_op2(state, "SquaredDifference", error, y, &error));
    check(gs_scalar(state, GS_INT32, 0, &axis));
    check(gs_op2(state, "Mean", error, axis, &loss));

    gs_optimiser descent;
    check(gs_scalar(state, GS_FLOAT64, 0.25, &rate));
    check(gs_optimiser_init(GS_OPTIMISER_GRADIENT_DESCENT, rate, &descent));
    check(gs_minimise(state, &descent, loss, NULL, 0, &train));
    check(gs_initialise_all(state));
}

int main(void) {
    column x = {0}, y = {0};
    read_points(&x, &y);
    if (!standardise(&x)) fail("a line needs two points with different x");
    standardise(&y);

    gs_state state;
    gs_plan step, result;
    check(gs_state_create(&state));
    build(state);
    check(gs_plan_create(state, &step));
    check(gs_plan_feed(step, "x"));
    check(gs_plan_feed(step, "y"));
    check(gs_plan_target(step, "train"));
    const gs_view points[] = {{x.values, &x.count, 1, GS_FLOAT64}, {y.values, &y.count, 1, GS_FLOAT64}};
    for (int i = 0; i < 100; i++) check(gs_plan_run(step, points, 2, NULL, 0));

    gs_view fitted[2];
    check(gs_plan_create(state, &result));
    check(gs_plan_fetch(result, "m"));
    check(gs_plan_fetch(result, "b"));
    check(gs_plan_run(result, NULL, 0, fitted, 2));
    double slope = *(const double *)fitted[0].data * y.scale / x.scale;
    printf("%.9g %.9g\n", slope, y.mean + *(const double *)fitted[1].data * y.scale - slope * x.mean);
    check(gs_state_destroy(state));
    free(x.values);
    free(y.values);
    return EXIT_SUCCESS;
}
