/*
 * libgraphstate: stateful dataflow graphs behind a C ABI. This file is generated from src/ffi by cbindgen.
 *
 * These rules hold for every function; docs/c-api.md has them in full.
 *
 * Errors.     A call returns GS_OK or an error status, and gs_last_error() names the cause. A failed call changes
 *             nothing. No call aborts, prints or lets an exception out.
 * Ids.        They are positive, never reused, and checked: a stale id or one of another kind is an error.
 * Pointers.   None may be null unless its function says so, or it points to no elements. None is kept after the call
 *             returns. Text is UTF-8 and ends in a NUL.
 * Buffers.    Text and lists come back through (buffer, capacity, length). A null buffer only asks for the length. One
 *             that is too small is an error, which still sets the length. Text needs room for its length and a NUL.
 * Threads.    Any call may come from any thread. A plan runs one call at a time; a second gets GS_ERROR_BUSY.
 *             Destroying an id that another thread is using is safe.
 */

#ifndef GRAPHSTATE_H
#define GRAPHSTATE_H

#include <stdint.h>

/**
 * The dtypes, with TensorFlow's `DataType` numbers: a 32-bit float.
 */
#define GS_FLOAT32 1

/**
 * A 64-bit float.
 */
#define GS_FLOAT64 2

/**
 * `int32_t`.
 */
#define GS_INT32 3

/**
 * `uint8_t`.
 */
#define GS_UINT8 4

/**
 * `int16_t`.
 */
#define GS_INT16 5

/**
 * `int8_t`.
 */
#define GS_INT8 6

/**
 * Two 32-bit floats: real, imaginary.
 */
#define GS_COMPLEX64 8

/**
 * `int64_t`.
 */
#define GS_INT64 9

/**
 * One byte, true when it is not zero.
 */
#define GS_BOOL 10

/**
 * `uint16_t`.
 */
#define GS_UINT16 17

/**
 * Two 64-bit floats: real, imaginary.
 */
#define GS_COMPLEX128 18

/**
 * An IEEE 754 16-bit float.
 */
#define GS_FLOAT16 19

/**
 * `uint32_t`.
 */
#define GS_UINT32 22

/**
 * `uint64_t`.
 */
#define GS_UINT64 23

/**
 * A flag of an export: write text, not binary.
 */
#define GS_EXPORT_TEXT 1

/**
 * A flag of an export: turn each variable into a constant of the same name, and drop what writes to variables.
 */
#define GS_EXPORT_FROZEN 2

/**
 * For `gs_scope_execute`: a while, whose scopes are the condition and the body.
 */
#define GS_LOGIC_WHILE 0

/**
 * Only checks that the scopes exist.
 */
#define GS_LOGIC_SCOPE 10

/**
 * An if, whose scopes are the condition, the false branch and the true branch.
 */
#define GS_LOGIC_IF 20

/**
 * What a call returns: `GS_OK`, or one of the `GS_ERROR_` numbers, with the cause in `gs_last_error`.
 */
typedef int32_t gs_status;

/**
 * The id of a set of attributes, by name. A call that takes one copies it, and takes 0 for none. Setting a name again
 * replaces its value. A name that the op lacks is an error when the set is used.
 */
typedef int64_t gs_attrs;

/**
 * A dense row-major tensor in memory that the view does not own.
 */
typedef struct gs_view {
  /**
   * The elements, aligned for their type. It may be null if there are none.
   */
  const void *data;
  /**
   * `rank` sizes. It may be null for a scalar.
   */
  const int64_t *shape;
  /**
   * The count of axes.
   */
  int32_t rank;
  /**
   * `GS_FLOAT32` or another dtype.
   */
  int32_t dtype;
} gs_view;

/**
 * The id of a state: one graph, its scopes and its variable space.
 */
typedef int64_t gs_state;

/**
 * The id of a plan: a computation on one state, with the memory to run it in.
 */
typedef int64_t gs_plan;

/**
 * What a scope's node reads, or an entry of the variable space.
 */
typedef struct gs_arg {
  /**
   * 0 for the variables of the running loop or branch, above 0 for a node, below 0 for an external variable.
   */
  int32_t id;
  /**
   * Which variable, or which of the node's outputs.
   */
  int32_t index;
} gs_arg;

/**
 * Success.
 */
#define GS_OK 0

/**
 * A pointer is null, a count is negative, or an argument or attribute makes no sense.
 */
#define GS_ERROR_INVALID_ARGUMENT 1

/**
 * An id is stale, of another kind, or was never given out.
 */
#define GS_ERROR_INVALID_ID 2

/**
 * Nothing has that name or number.
 */
#define GS_ERROR_NOT_FOUND 3

/**
 * The name or number is taken.
 */
#define GS_ERROR_ALREADY_EXISTS 4

/**
 * An op, dtype, attribute or file kind that the library does not implement.
 */
#define GS_ERROR_UNSUPPORTED 5

/**
 * Shapes do not fit.
 */
#define GS_ERROR_SHAPE 6

/**
 * Dtypes do not fit.
 */
#define GS_ERROR_DTYPE 7

/**
 * The graph is malformed: a cycle, a missing input, a missing feed.
 */
#define GS_ERROR_GRAPH 8

/**
 * A file is damaged or is no model.
 */
#define GS_ERROR_FORMAT 9

/**
 * The operating system refused a file operation.
 */
#define GS_ERROR_IO 10

/**
 * A variable is read before it has a value.
 */
#define GS_ERROR_UNINITIALISED 11

/**
 * The data made a run fail: an assert, an index out of range, an integer division by zero.
 */
#define GS_ERROR_FAILED 12

/**
 * The plan is running another call.
 */
#define GS_ERROR_BUSY 13

/**
 * The run was cancelled.
 */
#define GS_ERROR_CANCELLED 14

/**
 * A stated limit or budget was passed.
 */
#define GS_ERROR_LIMIT 15

/**
 * An allocation failed.
 */
#define GS_ERROR_OUT_OF_MEMORY 16

/**
 * A bug in the library. Please report it.
 */
#define GS_ERROR_INTERNAL 99

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * The cause of this thread's last failure, in UTF-8; empty before the first. It is never null, and stays as it is until
 * this thread's next failure.
 */
const char *gs_last_error(void);

/**
 * The library's version, as `major.minor.patch`. The text lasts as long as the library is loaded.
 */
const char *gs_version(void);

/**
 * Creates an empty set of attributes. It belongs to no state.
 */
gs_status gs_attrs_create(gs_attrs *attrs);

/**
 * Destroys a set of attributes. The nodes that were made with it keep their copies.
 */
gs_status gs_attrs_destroy(gs_attrs attrs);

/**
 * Sets an integer.
 */
gs_status gs_attrs_set_int(gs_attrs attrs, const char *name, int64_t value);

/**
 * Sets a float.
 */
gs_status gs_attrs_set_float(gs_attrs attrs, const char *name, float value);

/**
 * Sets a flag, which is true when `value` is not zero.
 */
gs_status gs_attrs_set_bool(gs_attrs attrs, const char *name, int32_t value);

/**
 * Sets text, such as `SAME`.
 */
gs_status gs_attrs_set_string(gs_attrs attrs, const char *name, const char *value);

/**
 * Sets a dtype: `GS_FLOAT32` or another of TensorFlow's `DataType` numbers.
 */
gs_status gs_attrs_set_type(gs_attrs attrs, const char *name, int32_t value);

/**
 * Sets a shape of `rank` sizes. A size of -1 is unknown, and so is a rank of -1.
 */
gs_status gs_attrs_set_shape(gs_attrs attrs, const char *name, const int64_t *sizes, int32_t rank);

/**
 * Sets a copy of a tensor, such as the `value` of a `Const`.
 */
gs_status gs_attrs_set_tensor(gs_attrs attrs, const char *name, const struct gs_view *value);

/**
 * Sets a list of integers, such as `strides`.
 */
gs_status gs_attrs_set_ints(gs_attrs attrs, const char *name, const int64_t *values, int64_t count);

/**
 * Sets a list of floats.
 */
gs_status gs_attrs_set_floats(gs_attrs attrs, const char *name, const float *values, int64_t count);

/**
 * Sets a list of flags, each true when it is not zero.
 */
gs_status gs_attrs_set_bools(gs_attrs attrs, const char *name, const int32_t *values, int64_t count);

/**
 * Sets a list of texts.
 */
gs_status gs_attrs_set_strings(gs_attrs attrs, const char *name, const char *const *values, int64_t count);

/**
 * Sets a list of dtypes.
 */
gs_status gs_attrs_set_types(gs_attrs attrs, const char *name, const int32_t *values, int64_t count);

/**
 * Sets a list of `count` shapes, each as `gs_attrs_set_shape` takes it: shape `i` has `ranks[i]` sizes, which follow those
 * of the shapes before it in `sizes`.
 */
gs_status gs_attrs_set_shapes(gs_attrs attrs,
                              const char *name,
                              const int64_t *sizes,
                              const int32_t *ranks,
                              int64_t count);

/**
 * Sets a list of copies of tensors.
 */
gs_status gs_attrs_set_tensors(gs_attrs attrs, const char *name, const struct gs_view *values, int64_t count);

/**
 * Adds a model to a state: a GraphDef, binary or text; a `.meta` file, with the checkpoint beside it; or a SavedModel's
 * folder or its `saved_model.pb`. Of a SavedModel it takes the only meta graph, else the one tagged `serve`, restores
 * the variables and runs the init op. A node, variable or signature whose name the state has already is an error.
 */
gs_status gs_import_file(gs_state state, const char *path);

/**
 * As `gs_import_file`, for the meta graph that has exactly these tags. With none, it chooses as that does.
 */
gs_status gs_import_file_tagged(gs_state state, const char *path, const char *const *tags, int64_t tag_count);

/**
 * As `gs_import_file`, for a GraphDef in memory, binary or text.
 */
gs_status gs_import_memory(gs_state state, const void *data, int64_t bytes);

/**
 * As `gs_import_file_tagged`, for a SavedModel in memory. File `i` has the `bytes[i]` bytes at `data[i]`, and
 * `names[i]` is its name within the folder, such as `saved_model.pb` or `variables/variables.index`.
 */
gs_status gs_import_memory_files(gs_state state,
                                 const char *const *names,
                                 const void *const *data,
                                 const int64_t *bytes,
                                 int64_t file_count,
                                 const char *const *tags,
                                 int64_t tag_count);

/**
 * Writes the graph as a GraphDef, and replaces the file in one step. `flags` is 0 or a sum of `GS_EXPORT_` flags. It
 * keeps the nodes that `fetches` need, or every node if there are none.
 */
gs_status gs_export_file(gs_state state,
                         int32_t flags,
                         const char *const *fetches,
                         int64_t fetch_count,
                         const char *path);

/**
 * As `gs_export_file`, into a buffer of `capacity` bytes. `bytes` receives the GraphDef's size; text has no NUL at its
 * end. A capacity of 0 only asks for the size. Any other that is too small is an error, which still sets `bytes`.
 */
gs_status gs_export_memory(gs_state state,
                           int32_t flags,
                           const char *const *fetches,
                           int64_t fetch_count,
                           void *buffer,
                           int64_t capacity,
                           int64_t *bytes);

/**
 * Writes the graph's variables as a TensorFlow checkpoint: `PREFIX.index` and `PREFIX.data-00000-of-00001`. A variable
 * without a value is an error. If the call fails or is killed, the old or the new checkpoint is whole.
 */
gs_status gs_save_checkpoint(gs_state state, const char *prefix);

/**
 * Gives the graph's variables their values in a checkpoint. If one is missing, or has another dtype or shape, the call
 * fails and none changes.
 */
gs_status gs_restore_checkpoint(gs_state state, const char *prefix);

/**
 * Writes the graph, its signatures and its variables as a SavedModel, tagged `serve`. Other files in the folder stay.
 * If the call fails or is killed, the old or the new model is whole.
 */
gs_status gs_save_model(gs_state state, const char *folder);

/**
 * Names a set of inputs and outputs, for `gs_plan_use_signature` and `gs_save_model`. Each key stands for the tensor,
 * `node` or `node:index`, at the same position. It replaces any signature of that name.
 */
gs_status gs_signature_define(gs_state state,
                              const char *name,
                              const char *const *input_keys,
                              const char *const *inputs,
                              int64_t input_count,
                              const char *const *output_keys,
                              const char *const *outputs,
                              int64_t output_count);

/**
 * Creates a plan on the named graph of `state`. Then name its feeds, fetches and targets.
 */
gs_status gs_plan_create(gs_state state, gs_plan *plan);

/**
 * Makes the names of later feeds and fetches the keys of a SavedModel's signature, such as `serving_default`.
 */
gs_status gs_plan_use_signature(gs_plan plan, const char *name);

/**
 * Adds an input: `node` or `node:index`. Any tensor can be fed.
 */
gs_status gs_plan_feed(gs_plan plan, const char *name);

/**
 * Adds an output: `node` or `node:index`.
 */
gs_status gs_plan_fetch(gs_plan plan, const char *name);

/**
 * Adds a node that runs for its effect, such as an assignment or a training step.
 */
gs_status gs_plan_target(gs_plan plan, const char *name);

/**
 * Lets large steps use up to `threads` threads, from 1 to 256, the caller's among them. It is 1 unless set. The plan
 * owns the other threads, and ends them when it is destroyed.
 */
gs_status gs_plan_set_threads(gs_plan plan, int32_t threads);

/**
 * Runs a plan once: `inputs` in the order of its feeds, `outputs` in the order of its fetches. The first run for a set
 * of shapes compiles; later ones allocate nothing, unless shapes depend on the data.
 *
 * The outputs are lent until the plan's next run or its end. They may be that next run's inputs, and `inputs` and
 * `outputs` may be one array. The inputs are never written. Variables change only if the run succeeds.
 */
gs_status gs_plan_run(gs_plan plan,
                      const struct gs_view *inputs,
                      int64_t input_count,
                      struct gs_view *outputs,
                      int64_t output_count);

/**
 * Runs a plan once, as `gs_plan_run` does, and copies the results into the caller's buffers. Each of `outputs` gives a
 * buffer with the dtype and the shape that its result must have. A buffer may also be an input.
 *
 * If a result does not fit, no buffer is written; the run has then still assigned its variables.
 */
gs_status gs_plan_run_into(gs_plan plan,
                           const struct gs_view *inputs,
                           int64_t input_count,
                           const struct gs_view *outputs,
                           int64_t output_count);

/**
 * Ends the plan's run or compilation in progress, if there is one, which returns `GS_ERROR_CANCELLED`. It may be called
 * from any thread, and does not wait. The plan can run again.
 */
gs_status gs_plan_cancel(gs_plan plan);

/**
 * Destroys a plan, and with it the outputs that it lent. A run in progress ends with `GS_ERROR_CANCELLED`.
 */
gs_status gs_plan_destroy(gs_plan plan);

/**
 * Makes an empty scope, whose id is any number that is not in use in this state.
 */
gs_status gs_scope_register(gs_state state, int32_t scope);

/**
 * Removes a scope, its nodes and their kept values. Their ids are free again, and a plan that needs the scope fails
 * until it is registered anew.
 */
gs_status gs_scope_forget(gs_state state, int32_t scope);

/**
 * Sets `has` to 1 if a scope exists, and to 0 if not.
 */
gs_status gs_scope_has(gs_state state, int32_t scope, int32_t *has);

/**
 * Gives the count of a scope's nodes, its return included.
 */
gs_status gs_scope_size(gs_state state, int32_t scope, int64_t *size);

/**
 * Lists the ids of a state's scopes, in ascending order.
 */
gs_status gs_scope_list(gs_state state, int32_t *scopes, int64_t capacity, int64_t *length);

/**
 * Lists the ids of a scope's nodes, in the order that they run.
 */
gs_status gs_scope_list_nodes(gs_state state, int32_t scope, int32_t *nodes, int64_t capacity, int64_t *length);

/**
 * Gives the name of the op that makes a node's outputs, or `while`, `if`, `scope` or `return`.
 */
gs_status gs_scope_node_op(gs_state state, int32_t node, char *buffer, int64_t capacity, int64_t *length);

/**
 * Appends a node, whose id is positive and not in use in any scope of the state. `op` is one of TensorFlow's names, or
 * libnd4j's `add`, `subtract`, `multiply`, `divide`, `matmul`, `lt_scalar` or `gt_scalar`. The arguments are checked when
 * the scope runs. A reduction that is given no axes reduces them all.
 */
gs_status gs_scope_attach_op(gs_state state,
                             int32_t scope,
                             int32_t node,
                             const char *op,
                             const struct gs_arg *args,
                             int64_t count,
                             gs_attrs attrs);

/**
 * Appends a node as `gs_scope_attach_op` does, by libnd4j's op type and number. docs/scopes.md lists them.
 */
gs_status gs_scope_attach_numbered(gs_state state,
                                   int32_t scope,
                                   int32_t node,
                                   int32_t op_type,
                                   int32_t op_number,
                                   const struct gs_arg *args,
                                   int64_t count,
                                   gs_attrs attrs);

/**
 * Appends a loop as a node. `args` are its variables, and its outputs are what they end as. Its scopes may also read
 * the nodes before it.
 */
gs_status gs_scope_attach_while(gs_state state,
                                int32_t scope,
                                int32_t node,
                                int32_t cond,
                                int32_t body,
                                const struct gs_arg *args,
                                int64_t count);

/**
 * Appends a branch as a node, as `gs_scope_attach_while` does a loop.
 */
gs_status gs_scope_attach_if(gs_state state,
                             int32_t scope,
                             int32_t node,
                             int32_t cond,
                             int32_t then_scope,
                             int32_t else_scope,
                             const struct gs_arg *args,
                             int64_t count);

/**
 * Appends one run of the scope `inner` as a node, as `gs_scope_attach_while` does a loop.
 */
gs_status gs_scope_attach_scope(gs_state state,
                                int32_t scope,
                                int32_t node,
                                int32_t inner,
                                const struct gs_arg *args,
                                int64_t count);

/**
 * Ends a scope with its one return: `args[e]` becomes (0, e), all at once, and later variables keep their values.
 */
gs_status gs_scope_define_return(gs_state state, int32_t scope, int32_t node, const struct gs_arg *args, int64_t count);

/**
 * If `keep` is not zero, runs leave the last value of each of a node's outputs in the variable space, as (node, index).
 * Zero stops that, and drops the values.
 */
gs_status gs_scope_keep(gs_state state, int32_t node, int32_t keep);

/**
 * Creates a plan that tests `cond`, runs `body`, and tests again. The predicate is output 0 of the condition's last node:
 * one element, true when it is not zero.
 *
 * A run takes the variables (0, e) as its inputs, gives back the first `output_count` of them, and leaves them all in the
 * variable space. A variable may change its shape between trips, but not its dtype.
 */
gs_status gs_plan_create_while(gs_state state,
                               int32_t cond,
                               int32_t body,
                               gs_plan *plan);

/**
 * Creates a plan that runs the branch that `cond` chooses, with inputs and outputs as for `gs_plan_create_while`. A branch
 * that has no return yields its last node's outputs.
 */
gs_status gs_plan_create_if(gs_state state,
                            int32_t cond,
                            int32_t then_scope,
                            int32_t else_scope,
                            gs_plan *plan);

/**
 * Creates a plan that runs one scope straight through, as `gs_plan_create_if` runs a branch.
 */
gs_status gs_plan_create_scope(gs_state state, int32_t scope, gs_plan *plan);

/**
 * Runs scopes in one call, as libnd4j does: `logic` is one of the `GS_LOGIC_` numbers. The results go into the caller's
 * buffers as for `gs_plan_run_into`; one whose shape is not known can be left out, and read from the variable space.
 * The state keeps the compiled plan for the next call. Destroying the state ends a call in progress.
 */
gs_status gs_scope_execute(gs_state state,
                           int32_t logic,
                           const int32_t *scopes,
                           int64_t scope_count,
                           const struct gs_view *inputs,
                           int64_t input_count,
                           const struct gs_view *outputs,
                           int64_t output_count);

/**
 * Creates an empty state.
 */
gs_status gs_state_create(gs_state *state);

/**
 * Creates an empty state whose id is the caller's positive `state`. An id that is in use, or that the library once gave
 * out, is an error. The library's own ids start at 2^32.
 */
gs_status gs_state_create_with_id(gs_state state);

/**
 * Gives the id of a live state, which is `state` itself.
 */
gs_status gs_state_id(gs_state state, int64_t *id);

/**
 * Creates a state with the same graph and the same values as `state`, and variables of its own from here on. The two
 * share compiled programs and weights; a variable is copied when one of them first writes it.
 */
gs_status gs_state_fork(gs_state state, gs_state *fork);

/**
 * Destroys a state and its plans. Their runs in progress end with `GS_ERROR_CANCELLED`. Its forks are not affected.
 */
gs_status gs_state_destroy(gs_state state);

/**
 * Gives an entry of the variable space a copy of `value`, of any dtype and shape. Scopes read the entries of negative id,
 * and their ops can assign to them. It waits for a run that is updating the entry.
 */
gs_status gs_variable_put(gs_state state,
                          int32_t id,
                          int32_t index,
                          const struct gs_view *value);

/**
 * As `gs_variable_put`, by name: that of an external variable, or of a variable of the graph (its `shared_name`, or else its
 * node's name).
 */
gs_status gs_variable_put_named(gs_state state,
                                const char *name,
                                const struct gs_view *value);

/**
 * Copies an entry's elements to `buffer`, which has room for `bytes`. After a scope plan's run, (0, e) is variable e, and
 * (node, index) is the last value of a node that `gs_scope_keep` named.
 */
gs_status gs_variable_copy(gs_state state,
                           int32_t id,
                           int32_t index,
                           void *buffer,
                           int64_t bytes);

/**
 * As `gs_variable_copy`, by name.
 */
gs_status gs_variable_copy_named(gs_state state, const char *name, void *buffer, int64_t bytes);

/**
 * Gives an entry's dtype, the bytes of its elements, and its shape as a list of `rank` sizes, which are at most 32.
 */
gs_status gs_variable_info(gs_state state,
                           int32_t id,
                           int32_t index,
                           int32_t *dtype,
                           int64_t *bytes,
                           int64_t *shape,
                           int64_t capacity,
                           int64_t *rank);

/**
 * As `gs_variable_info`, by name.
 */
gs_status gs_variable_info_named(gs_state state,
                                 const char *name,
                                 int32_t *dtype,
                                 int64_t *bytes,
                                 int64_t *shape,
                                 int64_t capacity,
                                 int64_t *rank);

/**
 * Sets `has` to 1 if an entry has a value, and to 0 if not.
 */
gs_status gs_variable_has(gs_state state, int32_t id, int32_t index, int32_t *has);

/**
 * As `gs_variable_has`, by name.
 */
gs_status gs_variable_has_named(gs_state state, const char *name, int32_t *has);

/**
 * Drops an entry's value, which must exist. An external variable keeps its name.
 */
gs_status gs_variable_drop(gs_state state, int32_t id, int32_t index);

/**
 * As `gs_variable_drop`, by name.
 */
gs_status gs_variable_drop_named(gs_state state, const char *name);

/**
 * Makes an external variable and a name one entry, for good. Either may have a value, but not both. With the name of
 * one of the graph's variables, scopes read and assign that variable.
 */
gs_status gs_variable_set_name(gs_state state, int32_t id, int32_t index, const char *name);

/**
 * Gives the name of an external variable, which is empty if it has none.
 */
gs_status gs_variable_name(gs_state state, int32_t id, int32_t index, char *buffer, int64_t capacity, int64_t *length);

/**
 * Lists the entries that have an id and a value, in ascending order.
 */
gs_status gs_variable_list(gs_state state, struct gs_arg *entries, int64_t capacity, int64_t *length);

/**
 * Lists the entries that have a name and a value, in ascending order, as one text in which a NUL ends each name. An
 * empty name follows the last.
 */
gs_status gs_variable_list_names(gs_state state, char *buffer, int64_t capacity, int64_t *length);

/**
 * Gives the count of the entries that have a value, and the bytes of their elements.
 */
gs_status gs_variable_totals(gs_state state, int64_t *entries, int64_t *bytes);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GRAPHSTATE_H */
