/* Passes between NumPy's arrays and views, and runs a plan. Through ctypes, each array would cost microseconds. */
#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <Python.h>
#include <numpy/arrayobject.h>
#include <string.h>

#include "graphstate.h"

typedef gs_status (*run_function)(gs_plan, const gs_view *, int64_t, gs_view *, int64_t);

static int has_arguments(Py_ssize_t given, Py_ssize_t wanted) {
    if (given != wanted) PyErr_Format(PyExc_TypeError, "%zd arguments are due, not %zd", wanted, given);
    return given == wanted;
}

/* A dense, aligned array in the machine's byte order. One of strings holds objects, and is a copy that no other thread
 * can change. It is made from `value` itself, because NumPy's own strings lose their final NULs. */
static PyArrayObject *dense(PyObject *value) {
    int flags = NPY_ARRAY_CARRAY_RO | NPY_ARRAY_NOTSWAPPED;
    PyArrayObject *array = (PyArrayObject *)PyArray_CheckFromAny(value, NULL, 0, 0, flags, NULL);
    if (!array || !memchr("OSTU", PyArray_DESCR(array)->kind, 4)) return array;
    Py_DECREF(array);
    PyArray_Descr *objects = PyArray_DescrFromType(NPY_OBJECT);
    return (PyArrayObject *)PyArray_FromAny(value, objects, 0, 0, NPY_ARRAY_CARRAY_RO | NPY_ARRAY_ENSURECOPY, NULL);
}

static Py_ssize_t count_strings(PyArrayObject *array) {
    return PyArray_TYPE(array) == NPY_OBJECT ? PyArray_SIZE(array) : 0;
}

static int describe_string(PyObject *text, gs_string *string) {
    Py_ssize_t length = 0;
    if (text && PyBytes_Check(text)) {
        string->data = PyBytes_AsString(text);
        length = PyBytes_Size(text);
    } else if (text && PyUnicode_Check(text)) {
        string->data = PyUnicode_AsUTF8AndSize(text, &length);
    } else {
        PyErr_Format(PyExc_TypeError, "an array of objects holds bytes or str, not %R", Py_TYPE(text ? text : Py_None));
        return 0;
    }
    string->length = length;
    return string->data != NULL;
}

/* Fills `view`. Its shape and its strings go to `*room`, which moves past them. */
static int describe(PyArrayObject *array, PyObject *codes, gs_view *view, char **room) {
    PyObject *code = PyObject_GetItem(codes, (PyObject *)PyArray_DESCR(array));
    if (!code) return 0;
    *view = (gs_view){PyArray_DATA(array), (int64_t *)*room, PyArray_NDIM(array), (int32_t)PyLong_AsLong(code)};
    Py_DECREF(code);
    if (view->rank > GS_MAX_RANK) {
        PyErr_Format(PyExc_ValueError, "an array has %d axes, and the most is %d", view->rank, GS_MAX_RANK);
        return 0;
    }
    size_t shape_bytes = (size_t)view->rank * sizeof(int64_t);
    if (shape_bytes) memcpy(*room, PyArray_DIMS(array), shape_bytes);
    *room += shape_bytes;
    if (PyArray_TYPE(array) != NPY_OBJECT) return 1;

    PyObject **texts = PyArray_DATA(array);
    view->data = *room;
    for (Py_ssize_t n = 0, count = count_strings(array); n < count; n++, *room += sizeof(gs_string))
        if (!describe_string(texts[n], (gs_string *)*room)) return 0;
    return 1;
}

static PyObject *views(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {
    (void)module;
    Py_ssize_t count = has_arguments(given, 2) ? PyTuple_Size(arguments[0]) : -1;
    PyObject *made = count < 0 ? NULL : PyTuple_New(count + 1);
    if (!made) return NULL;
    size_t bytes = (size_t)count * (sizeof(gs_view) + GS_MAX_RANK * sizeof(int64_t));
    for (Py_ssize_t n = 0; n < count; n++) {
        PyArrayObject *array = dense(PyTuple_GetItem(arguments[0], n));
        if (!array) goto failed;
        PyTuple_SetItem(made, n + 1, (PyObject *)array);
        bytes += (size_t)count_strings(array) * sizeof(gs_string);
    }
    PyObject *block = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)bytes);
    if (!block) goto failed;
    PyTuple_SetItem(made, 0, block);
    gs_view *described = (gs_view *)PyBytes_AsString(block);
    char *room = (char *)(described + count);
    for (Py_ssize_t n = 0; n < count; n++)
        if (!describe((PyArrayObject *)PyTuple_GetItem(made, n + 1), arguments[1], &described[n], &room)) goto failed;
    return made;
failed:
    Py_DECREF(made);
    return NULL;
}

static PyObject *copy(const gs_view *view, PyObject *dtypes) {
    PyObject *code = PyLong_FromLong(view->dtype), *dtype = code ? PyObject_GetItem(dtypes, code) : NULL;
    Py_XDECREF(code);
    PyObject *made = dtype ? PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)dtype, view->rank,
                                                  (const npy_intp *)view->shape, NULL, NULL, 0, NULL)
                           : NULL;
    if (!made) return NULL;
    PyArrayObject *array = (PyArrayObject *)made;
    if (view->dtype != GS_STRING) {
        size_t bytes = (size_t)PyArray_NBYTES(array);
        if (bytes) memcpy(PyArray_DATA(array), view->data, bytes);
        return made;
    }
    const gs_string *strings = view->data;
    PyObject **texts = PyArray_DATA(array);
    for (Py_ssize_t n = 0, count = count_strings(array); n < count; n++) {
        texts[n] = PyBytes_FromStringAndSize(strings[n].data, strings[n].length);
        if (!texts[n]) {
            Py_DECREF(made);
            return NULL;
        }
    }
    return made;
}

static PyObject *copies(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {
    (void)module;
    if (!has_arguments(given, 3)) return NULL;
    const gs_view *lent = PyLong_AsVoidPtr(arguments[0]);
    Py_ssize_t count = PyLong_AsSsize_t(arguments[1]);
    PyObject *list = PyErr_Occurred() ? NULL : PyList_New(count);
    for (Py_ssize_t n = 0; list && n < count; n++) {
        PyObject *array = copy(&lent[n], arguments[2]);
        if (array) PyList_SetItem(list, n, array);
        else Py_CLEAR(list);
    }
    return list;
}

static PyObject *run(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {
    (void)module;
    if (!has_arguments(given, 5)) return NULL;
    run_function function = (run_function)(uintptr_t)PyLong_AsVoidPtr(arguments[0]);
    gs_plan plan = PyLong_AsLongLong(arguments[1]);
    PyObject *block = PyTuple_GetItem(arguments[2], 0);
    const gs_view *inputs = block ? (const gs_view *)PyBytes_AsString(block) : NULL;
    int64_t input_count = PyTuple_Size(arguments[2]) - 1;
    gs_view *outputs = PyLong_AsVoidPtr(arguments[3]);
    int64_t output_count = PyLong_AsLongLong(arguments[4]);
    if (PyErr_Occurred()) return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    gs_status status = function(plan, inputs, input_count, outputs, output_count);
    PyEval_RestoreThread(thread);
    return PyLong_FromLong(status);
}

#define FUNCTION(name) {#name, (PyCFunction)(void (*)(void))name, METH_FASTCALL, NULL}
static PyMethodDef functions[] = {FUNCTION(views), FUNCTION(copies), FUNCTION(run), {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_arrays", .m_methods = functions};

PyMODINIT_FUNC PyInit__arrays(void) {
    import_array();
    return PyModule_Create(&definition);
}
