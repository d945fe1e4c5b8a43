/* What the C tests share. A check that fails prints its place and ends the program. */
#ifndef GRAPHSTATE_CHECK_H
#define GRAPHSTATE_CHECK_H

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "graphstate.h"

/* The condition holds. */
#define CHECK(condition) check_that((condition) != 0, #condition, __FILE__, __LINE__)
/* The call succeeds. */
#define OK(call) check_status((call), GS_OK, "", #call, __FILE__, __LINE__)
/* The call fails with this status, and its message contains these words. */
#define FAILS(call, status, words) check_status((call), (status), (words), #call, __FILE__, __LINE__)
/* The view holds float32 values that are close to these. */
#define CHECK_FLOATS(view, ...) check_floats((view), LIST(float, __VA_ARGS__), __FILE__, __LINE__)

/* Two arguments: an array and its count. */
#define LIST(type, ...) (const type[]){__VA_ARGS__}, (int64_t)(sizeof((const type[]){__VA_ARGS__}) / sizeof(type))

/* Views of literals, which last as long as the enclosing block: TENSOR(float, GS_FLOAT32, SHAPE(2, 1), 5, 6). */
#define SHAPE(...) LIST(int64_t, __VA_ARGS__)
#define TENSOR(type, dtype, shape, ...) view_of((const type[]){__VA_ARGS__}, shape, dtype)
#define FLOATS(shape, ...) view_of((const float[]){__VA_ARGS__}, shape, GS_FLOAT32)
#define FLOAT(value) view_of((const float[]){value}, NULL, 0, GS_FLOAT32)
#define INT(value) view_of((const int32_t[]){value}, NULL, 0, GS_INT32)

static inline gs_view view_of(const void *data, const int64_t *shape, int64_t rank, int32_t dtype) {
    gs_view view = {data, shape, (int32_t)rank, dtype};
    return view;
}

static inline void check_that(int holds, const char *what, const char *file, int line) {
    if (holds) return;
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, what);
    exit(EXIT_FAILURE);
}

static inline void check_status(gs_status got, gs_status want, const char *words, const char *call, const char *file,
                                int line) {
    int holds = got == want && strstr(gs_last_error(), words) != NULL;
    if (!holds) fprintf(stderr, "got %d \"%s\", want %d \"%s\"\n", got, got ? gs_last_error() : "", want, words);
    check_that(holds, call, file, line);
}

static inline int64_t element_count(gs_view view) {
    int64_t count = 1;
    for (int32_t axis = 0; axis < view.rank; axis++) count *= view.shape[axis];
    return count;
}

static inline void check_floats(gs_view view, const float *want, int64_t count, const char *file, int line) {
    check_that(view.dtype == GS_FLOAT32, "the dtype is float32", file, line);
    check_that(element_count(view) == count, "the count of elements", file, line);
    for (int64_t i = 0; i < count; i++) {
        float got = ((const float *)view.data)[i];
        int close = got == want[i] || (isfinite(want[i]) && fabsf(got - want[i]) <= 1e-5f * (1 + fabsf(want[i])));
        if (!close) fprintf(stderr, "element %d is %.9g, not %.9g\n", (int)i, got, want[i]);
        check_that(close, "the values", file, line);
    }
}

/* A path in this test's own folder. It lasts until the next call. */
static inline const char *scratch_path(const char *name) {
    static char path[4096];
    const char *folder = getenv("GRAPHSTATE_SCRATCH");
    CHECK(folder != NULL && snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path);
    return path;
}

/* Writes a file there, and gives its path. */
static inline const char *scratch_file(const char *name, const char *text) {
    const char *path = scratch_path(name);
    FILE *file = fopen(path, "wb");
    CHECK(file != NULL);
    CHECK(fputs(text, file) >= 0);
    int closed = fclose(file);
    CHECK(closed == 0);
    return path;
}

#endif
