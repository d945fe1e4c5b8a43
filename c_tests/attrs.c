/* Sets of attributes take every kind of value, and refuse bad ones. */
#include "check.h"

int main(void) {
    gs_attrs attrs;
    gs_view tensors[] = {FLOAT(1), INT(2)};
    OK(gs_attrs_create(&attrs));
    OK(gs_attrs_set_int(attrs, "a", 1));
    OK(gs_attrs_set_float(attrs, "a", 0.5f));
    OK(gs_attrs_set_bool(attrs, "a", 1));
    OK(gs_attrs_set_string(attrs, "a", "SAME"));
    OK(gs_attrs_set_type(attrs, "a", GS_INT64));
    OK(gs_attrs_set_shape(attrs, "a", NULL, -1));
    OK(gs_attrs_set_tensor(attrs, "a", tensors));
    OK(gs_attrs_set_ints(attrs, "a", NULL, 0));
    OK(gs_attrs_set_floats(attrs, "a", LIST(float, 1, 2)));
    OK(gs_attrs_set_bools(attrs, "a", LIST(int32_t, 0, 1)));
    OK(gs_attrs_set_strings(attrs, "a", (const char *[]){"x", "y"}, 2));
    OK(gs_attrs_set_types(attrs, "a", LIST(int32_t, GS_BOOL, GS_FLOAT16)));
    OK(gs_attrs_set_shapes(attrs, "a", (int64_t[]){2, -1, 3}, LIST(int32_t, 2, -1, 0, 1)));
    OK(gs_attrs_set_tensors(attrs, "a", tensors, 2));

    FAILS(gs_attrs_create(NULL), GS_ERROR_INVALID_ARGUMENT, "null");
    FAILS(gs_attrs_set_int(attrs, NULL, 1), GS_ERROR_INVALID_ARGUMENT, "name is a null");
    FAILS(gs_attrs_set_string(attrs, "a", "\xff"), GS_ERROR_INVALID_ARGUMENT, "UTF-8");
    FAILS(gs_attrs_set_type(attrs, "T", 77), GS_ERROR_DTYPE, "attribute \"T\": dtype number 77");
    FAILS(gs_attrs_set_shape(attrs, "a", NULL, 2), GS_ERROR_INVALID_ARGUMENT, "null");
    FAILS(gs_attrs_set_shape(attrs, "a", NULL, 1000), GS_ERROR_LIMIT, "rank 1000");
    FAILS(gs_attrs_set_tensor(attrs, "a", NULL), GS_ERROR_INVALID_ARGUMENT, "null");
    FAILS(gs_attrs_set_ints(attrs, "a", NULL, -1), GS_ERROR_INVALID_ARGUMENT, "negative");
    OK(gs_attrs_destroy(attrs));
    FAILS(gs_attrs_set_int(attrs, "a", 1), GS_ERROR_INVALID_ID, "destroyed");
    return 0;
}
