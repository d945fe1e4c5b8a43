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
 *             A list of names is one text, in which a NUL ends each name.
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
 * A `gs_string`.
 */
#define GS_STRING 7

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
 * A 16-bit float that is the upper half of a 32-bit one.
 */
#define GS_BFLOAT16 14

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
 * A kind of initialiser: uniform within `sqrt(6 / (fan_in + fan_out))` of 0.
 */
#define GS_INIT_GLOROT 0

/**
 * Every element is 0.
 */
#define GS_INIT_ZEROS 1

/**
 * Every element is 1.
 */
#define GS_INIT_ONES 2

/**
 * Every element is `a`.
 */
#define GS_INIT_FILL 3

/**
 * Uniform from `a` up to `b`.
 */
#define GS_INIT_UNIFORM 4

/**
 * Normal, with mean `a` and standard deviation `b`.
 */
#define GS_INIT_NORMAL 5

/**
 * The same, drawn again when further than `2 b` from `a`.
 */
#define GS_INIT_TRUNCATED_NORMAL 6

/**
 * What `tensor` gives.
 */
#define GS_INIT_TENSOR 7

/**
 * A flag of an export: write text, not binary.
 */
#define GS_EXPORT_TEXT 1

/**
 * A flag of an export: turn each variable into a constant of the same name, and drop what writes to variables.
 * It is an error if the results depend on a variable that computing them writes.
 */
#define GS_EXPORT_FROZEN 2

/**
 * A side of a signature: what the caller feeds.
 */
#define GS_SIGNATURE_INPUTS 0

/**
 * What the caller may fetch.
 */
#define GS_SIGNATURE_OUTPUTS 1

/**
 * A limit: the bytes of a state's constants, variables, plans and open files together. It starts at 16 GiB.
 */
#define GS_LIMIT_MEMORY 0

/**
 * A limit: the bytes of each file that a state reads. It starts at 16 GiB.
 */
#define GS_LIMIT_FILE_BYTES 1

/**
 * A limit: how deep the messages of a text file nest. It starts at 24, which is the most.
 */
#define GS_LIMIT_MESSAGE_NESTING 2

/**
 * A limit: how deep loops, branches and function calls nest. It starts at 64, which is the most.
 */
#define GS_LIMIT_NESTING 3

/**
 * A limit: the nodes of a file, and those of a plan with every function inlined. It starts at 2^22; the most is 2^24.
 */
#define GS_LIMIT_NODES 4

/**
 * A limit: the axes of a tensor. It starts at 32, which is the most.
 */
#define GS_LIMIT_RANK 5

/**
 * The most axes that a tensor may have.
 */
#define GS_MAX_RANK 32

/**
 * A kind of attribute: an integer.
 */
#define GS_ATTR_INT 1

/**
 * A float.
 */
#define GS_ATTR_FLOAT 2

/**
 * A flag.
 */
#define GS_ATTR_BOOL 3

/**
 * Text.
 */
#define GS_ATTR_STRING 4

/**
 * A dtype.
 */
#define GS_ATTR_TYPE 5

/**
 * A shape.
 */
#define GS_ATTR_SHAPE 6

/**
 * A tensor. `gs_tensor_copy` reads a constant's.
 */
#define GS_ATTR_TENSOR 7

/**
 * The function of a loop, a branch or a call.
 */
#define GS_ATTR_FUNCTION 8

/**
 * It is added to the kind of a list's items, and stands alone for an empty list.
 */
#define GS_ATTR_LIST 16

/**
 * A picture's format: GraphML with yEd's styling.
 */
#define GS_PICTURE_GRAPHML 1

/**
 * A picture's format: Graphviz's language.
 */
#define GS_PICTURE_DOT 2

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
 * A kind of optimiser: plain gradient descent.
 */
#define GS_OPTIMISER_GRADIENT_DESCENT 0

/**
 * Descent with `momentum`.
 */
#define GS_OPTIMISER_MOMENTUM 1

/**
 * Descent with Nesterov's `momentum`.
 */
#define GS_OPTIMISER_NESTEROV 2

/**
 * Adam, with `beta1`, `beta2` and `epsilon`.
 */
#define GS_OPTIMISER_ADAM 3

/**
 * Adagrad, with `initial_accumulator`.
 */
#define GS_OPTIMISER_ADAGRAD 4

/**
 * Adadelta, with `decay` (its rho) and `epsilon`.
 */
#define GS_OPTIMISER_ADADELTA 5

/**
 * RMSProp, with `decay`, `momentum` and `epsilon`.
 */
#define GS_OPTIMISER_RMS_PROP 6

/**
 * The same, dividing by the gradients' deviation.
 */
#define GS_OPTIMISER_CENTRED_RMS_PROP 7

/**
 * A kind of clipping: none.
 */
#define GS_CLIP_NONE 0

/**
 * Each element is brought within the limit of zero.
 */
#define GS_CLIP_VALUE 1

/**
 * Each tensor is scaled down until its Euclidean norm is at most the limit.
 */
#define GS_CLIP_NORM 2

/**
 * All the tensors are scaled down alike, until the norm of all their elements is at most the limit.
 */
#define GS_CLIP_GLOBAL_NORM 3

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
 * The id of a tensor of a state's named graph. It needs no destroying, and equal ids mean the same tensor. The id of a
 * node's first output also stands for the node, even for one that has no outputs.
 */
typedef int64_t gs_tensor;

/**
 * How a variable gets its first value. The fields that its kind does not name are not read.
 */
typedef struct gs_initialiser {
  /**
   * One of the `GS_INIT_` numbers.
   */
  int32_t kind;
  /**
   * The value, the lower bound or the mean.
   */
  double a;
  /**
   * The upper bound or the standard deviation.
   */
  double b;
  /**
   * The seed of a random kind. 0 means the graph's, or a random one if that is unset.
   */
  int64_t seed;
  /**
   * A tensor, which may read the variables that were made before.
   */
  gs_tensor tensor;
} gs_initialiser;

/**
 * Gives the type of output number `output` for inputs of these types, whose `data` is null. `sizes` has room for
 * `GS_MAX_RANK` sizes. It returns 0, or any other number if the inputs do not fit. While a graph is built it is also
 * tried on made-up sizes in place of unknown ones.
 */
typedef int32_t (*gs_shape_rule)(void *user,
                                 const struct gs_view *inputs,
                                 int64_t output,
                                 int32_t *dtype,
                                 int64_t *sizes,
                                 int32_t *rank);

/**
 * Computes the op: it fills `buffers[i]`, which `outputs[i]` describes and which starts as zeros. It returns 0, or any
 * other number to make the run fail. No pointer outlasts the call.
 */
typedef int32_t (*gs_compute)(void *user,
                              const struct gs_view *inputs,
                              const struct gs_view *outputs,
                              void *const *buffers);

/**
 * The id of a layer, which belongs to no state. Every call that gives one gives a new id, for the caller to destroy.
 * Whatever was made with a layer keeps it alive.
 */
typedef int64_t gs_layer;

/**
 * The id of a repository: layers by their own ids, which are text.
 */
typedef int64_t gs_repository;

/**
 * An edge between two ports, each `id[n]`, `<input>[n]` or `<output>[n]`, where `n` counts from 1.
 */
typedef struct gs_connection {
  /**
   * An output of a layer, or an input of the graph.
   */
  const char *from;
  /**
   * An input of a layer, or an output of the graph.
   */
  const char *to;
  /**
   * At step `t` the target gets the source's value of step `t - time`.
   */
  int64_t time;
} gs_connection;

/**
 * The id of a parameter, which layers can share. In a state it is the variable of its name.
 */
typedef int64_t gs_parameter;

/**
 * The id of a picture: a graph as it was drawn, which later edits do not change.
 */
typedef int64_t gs_picture;

/**
 * The id of a plan: a computation on one state, with the memory to run it in.
 */
typedef int64_t gs_plan;

/**
 * The id of a profile: the time that a plan's runs had spent on each node when it was taken.
 */
typedef int64_t gs_profile;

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
 * How a training step changes variables. `gs_optimiser_init` fills one. The numbers that its kind does not name are
 * not read.
 */
typedef struct gs_optimiser {
  /**
   * One of the `GS_OPTIMISER_` numbers.
   */
  int32_t kind;
  /**
   * How the gradients are limited first: one of the `GS_CLIP_` numbers.
   */
  int32_t clip;
  /**
   * The limit of that.
   */
  double clip_limit;
  /**
   * The learning rate: a scalar of any float dtype.
   */
  gs_tensor rate;
  /**
   * An integer variable to which each step adds one, or 0 for none.
   */
  gs_tensor step;
  /**
   * How much of the last step is taken again.
   */
  double momentum;
  /**
   * The decay of the gradients' running mean.
   */
  double beta1;
  /**
   * The decay of their running mean square.
   */
  double beta2;
  /**
   * The decay of the running means of Adadelta and RMSProp.
   */
  double decay;
  /**
   * What keeps a divisor above zero.
   */
  double epsilon;
  /**
   * The first value of the sum of squared gradients.
   */
  double initial_accumulator;
} gs_optimiser;

/**
 * One element of a tensor of strings. The bytes may be anything, NUL included, and no NUL need follow them.
 */
typedef struct gs_string {
  /**
   * The bytes. It may be null if there are none.
   */
  const char *data;
  /**
   * The count of bytes.
   */
  int64_t length;
} gs_string;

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
 * With 0, the library makes no more machine code in this process, and so asks for no executable memory. Loops then
 * take longer. What has been compiled already keeps its code, so call this before the first run.
 */
gs_status gs_jit_set_enabled(int32_t on);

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
 * Adds any op, and gives its first output; `gs_node_outputs` gives the others. Dtypes and shapes are checked now.
 * Attributes that the inputs imply, such as `T` and `N`, need not be set. A variable among the inputs is read here,
 * unless the op takes the variable itself.
 */
gs_status gs_op(gs_state state,
                const char *op,
                const gs_tensor *inputs,
                int64_t input_count,
                gs_attrs attrs,
                gs_tensor *tensor);

/**
 * As `gs_op`, under `name` in the open name scopes. A name that is taken gets the first free `_1`, `_2`..., and an
 * empty one is the op's.
 */
gs_status gs_op_named(gs_state state,
                      const char *name,
                      const char *op,
                      const gs_tensor *inputs,
                      int64_t input_count,
                      gs_attrs attrs,
                      gs_tensor *tensor);

/**
 * As `gs_op`, for one input and no attributes.
 */
gs_status gs_op1(gs_state state, const char *op, gs_tensor x, gs_tensor *tensor);

/**
 * As `gs_op`, for two inputs and no attributes.
 */
gs_status gs_op2(gs_state state, const char *op, gs_tensor x, gs_tensor y, gs_tensor *tensor);

/**
 * Adds a constant that holds a copy of `value`, named as by `gs_op_named`.
 */
gs_status gs_constant(gs_state state, const char *name, const struct gs_view *value, gs_tensor *tensor);

/**
 * Adds a constant of rank 0: the value of `dtype` that is nearest to `value`.
 */
gs_status gs_scalar(gs_state state, int32_t dtype, double value, gs_tensor *tensor);

/**
 * Adds an input. A size of -1 is unknown, and so is a rank of -1. In eager mode it is an error.
 */
gs_status gs_placeholder(gs_state state,
                         const char *name,
                         int32_t dtype,
                         const int64_t *sizes,
                         int32_t rank,
                         gs_tensor *tensor);

/**
 * Adds a tensor of zeros.
 */
gs_status gs_zeros(gs_state state, int32_t dtype, const int64_t *sizes, int32_t rank, gs_tensor *tensor);

/**
 * Adds a tensor of ones.
 */
gs_status gs_ones(gs_state state, int32_t dtype, const int64_t *sizes, int32_t rank, gs_tensor *tensor);

/**
 * Adds a matrix with ones on its diagonal and zeros elsewhere.
 */
gs_status gs_eye(gs_state state, int32_t dtype, int64_t rows, int64_t columns, gs_tensor *tensor);

/**
 * Gives `x` in another dtype.
 */
gs_status gs_cast(gs_state state, gs_tensor x, int32_t dtype, gs_tensor *tensor);

/**
 * Adds a node that only waits for others, to be the target of a plan.
 */
gs_status gs_group(gs_state state, const gs_tensor *nodes, int64_t node_count, gs_tensor *tensor);

/**
 * Sets each element of `x` to 0 with probability `rate`, a scalar from 0 up to 1, and scales the others by `1 / (1 -
 * rate)`. A seed of 0 means the graph's.
 */
gs_status gs_dropout(gs_state state, gs_tensor x, gs_tensor rate, int64_t seed, gs_tensor *tensor);

/**
 * Gives the rows of `table` that `ids` name.
 */
gs_status gs_embedding_lookup(gs_state state, gs_tensor table, gs_tensor ids, gs_tensor *tensor);

/**
 * Makes the random ops and initialisers that are added from now on repeatable. 0 turns that off.
 */
gs_status gs_graph_set_seed(gs_state state, int64_t seed);

/**
 * Turns eager mode on, if `on` is not zero, or off. While it is on, each op is computed as it is added, and a loop or
 * a branch when it ends. Nodes and values stay until `gs_graph_rewind` or `gs_graph_reset`.
 */
gs_status gs_graph_set_eager(gs_state state, int32_t on);

/**
 * Sets `on` to 1 in eager mode, else to 0.
 */
gs_status gs_graph_is_eager(gs_state state, int32_t *on);

/**
 * Copies out the value of a tensor that was computed eagerly, of a constant, or of a variable. Any other tensor is
 * computed for the call, and must need no placeholder. `buffer` has room for `bytes`.
 */
gs_status gs_tensor_copy(gs_state state, gs_tensor tensor, void *buffer, int64_t bytes);

/**
 * Opens a scope, until `gs_pop_scope`, whose nodes are called `name/...`. Scopes, loops and branches nest, and belong
 * to the thread that opened them: another thread adds to the graph as if they were not there.
 */
gs_status gs_push_name_scope(gs_state state, const char *name);

/**
 * Opens a scope, until `gs_pop_scope`, whose nodes run after these nodes, and after those of the scopes around it.
 */
gs_status gs_push_dependencies(gs_state state, const gs_tensor *nodes, int64_t node_count);

/**
 * Ends the innermost name scope, variable scope or scope of dependencies.
 */
gs_status gs_pop_scope(gs_state state);

/**
 * Opens a loop whose `count` variables start as `initial`, and writes the variables to `variables`. Build the
 * condition, call `gs_while_condition`, build the body, and call `gs_block_end`. Both simply use outer tensors.
 * Whatever has an effect in them runs, and a variable sees its reads and writes in the order that they were added.
 */
gs_status gs_while_begin(gs_state state, const gs_tensor *initial, int64_t count, gs_tensor *variables);

/**
 * Ends the open loop's condition, a bool of one element, and begins its body.
 */
gs_status gs_while_condition(gs_state state, gs_tensor condition);

/**
 * Opens the branch that runs if `condition`, a bool of one element, holds. `gs_branch_next` begins the other.
 */
gs_status gs_cond_begin(gs_state state, gs_tensor condition);

/**
 * Opens branch 0 of those that the int32 `index` chooses between. An index that is out of range chooses the last.
 */
gs_status gs_case_begin(gs_state state, gs_tensor index);

/**
 * Ends the open branch with these results, and begins the next.
 */
gs_status gs_branch_next(gs_state state, const gs_tensor *results, int64_t result_count);

/**
 * Ends the open loop with its variables' next values, or the last branch with its results, and adds the node, named as
 * by `gs_op_named`. It writes `result_count` tensors to `outputs`, and the node to `node` unless that is null. If it
 * fails, the loop or branch is still open.
 */
gs_status gs_block_end(gs_state state,
                       const char *name,
                       const gs_tensor *results,
                       int64_t result_count,
                       gs_tensor *outputs,
                       gs_tensor *node);

/**
 * Drops the innermost open loop or branch, with all that was added to it.
 */
gs_status gs_block_abandon(gs_state state);

/**
 * Adds a variable called `name` in the open variable scopes. If there is one of that name, it is given back when reuse
 * is on, and is an error otherwise. A null `initialiser` means the variable scope's, or else Glorot's for floats and
 * zeros for other dtypes. The variable can be any op's input. It has no value until it is initialised, except in eager
 * mode.
 */
gs_status gs_variable_create(gs_state state,
                             const char *name,
                             int32_t dtype,
                             const int64_t *sizes,
                             int32_t rank,
                             const struct gs_initialiser *initialiser,
                             int32_t trainable,
                             gs_tensor *tensor);

/**
 * As `gs_variable_create`, with a copy of `value` as the initialiser.
 */
gs_status gs_variable_create_from(gs_state state,
                                  const char *name,
                                  const struct gs_view *value,
                                  int32_t trainable,
                                  gs_tensor *tensor);

/**
 * Opens a scope, until `gs_pop_scope`, in which variables and other nodes are called `name/...`; an empty name adds
 * nothing. Reuse is on if `reuse` is not zero, or if it is on outside. A null `initialiser` keeps the outer scope's.
 */
gs_status gs_push_variable_scope(gs_state state,
                                 const char *name,
                                 int32_t reuse,
                                 const struct gs_initialiser *initialiser);

/**
 * Adds a node that writes `x` to a variable, and gives the new value.
 */
gs_status gs_assign(gs_state state, gs_tensor variable, gs_tensor x, gs_tensor *tensor);

/**
 * Adds a node that adds `x` to a variable, and gives the new value.
 */
gs_status gs_assign_add(gs_state state, gs_tensor variable, gs_tensor x, gs_tensor *tensor);

/**
 * Adds a node that subtracts `x` from a variable, and gives the new value.
 */
gs_status gs_assign_sub(gs_state state, gs_tensor variable, gs_tensor x, gs_tensor *tensor);

/**
 * Runs the initialisers of these variables, in order.
 */
gs_status gs_initialise(gs_state state, const gs_tensor *variables, int64_t variable_count);

/**
 * Runs the initialiser of every variable that has one, in the order that they were made. That includes imported ones.
 */
gs_status gs_initialise_all(gs_state state);

/**
 * The same for the variables that have no value yet.
 */
gs_status gs_initialise_missing(gs_state state);

/**
 * Adds an op that every graph and scope of the process can use by `name`, from now until the process ends. The name is
 * a capital, then letters, digits or `_`. The op has no attributes: pass parameters as inputs.
 *
 * The functions and `user` are kept. They are called on the threads that build graphs and run plans, perhaps several at
 * once, in that thread's own floating-point mode, though traps may be off. They must return normally, and must not use
 * the state that they are called for.
 */
gs_status gs_op_register(const char *name,
                         int64_t input_count,
                         int64_t output_count,
                         gs_shape_rule shape_rule,
                         gs_compute compute,
                         void *user);

/**
 * Gives this thread's default state. Unless one was set, it is made on first use, and destroyed when the thread ends.
 */
gs_status gs_default_get(gs_state *state);

/**
 * Makes `state` this thread's default, in place of the one that is. It stays the caller's to destroy.
 */
gs_status gs_default_replace(gs_state state);

/**
 * Makes `state` this thread's default until `gs_default_pop`.
 */
gs_status gs_default_push(gs_state state);

/**
 * Takes back this thread's last `gs_default_push`.
 */
gs_status gs_default_pop(void);

/**
 * Adds a model to a state. `path` is one of these:
 *
 * - an ONNX model;
 * - a GraphDef, binary or text;
 * - a SavedModel's folder, or its `saved_model.pb` or `saved_model.pbtxt`;
 * - a serving folder, which holds `1/`, `2/` and so on, for the SavedModel with the highest number;
 * - `NAME.meta` or the prefix `NAME`, with the checkpoint `NAME` if there is one;
 * - a folder with a `checkpoint` file, for the prefix that this file names.
 *
 * Of a SavedModel it takes the only meta graph, else the one tagged `serve`, restores the variables and runs the init
 * op. A node, variable or signature whose name the state has already is an error.
 */
gs_status gs_import_file(gs_state state, const char *path);

/**
 * As `gs_import_file`, for the meta graph that has exactly these tags. With none, it chooses as that does.
 */
gs_status gs_import_file_tagged(gs_state state, const char *path, const char *const *tags, int64_t tag_count);

/**
 * As `gs_import_file_tagged`, with `name_prefix` and `/` before the name of each node, tensor, variable and signature.
 * So two models that have the same names can share a state.
 */
gs_status gs_import_file_prefixed(gs_state state,
                                  const char *path,
                                  const char *name_prefix,
                                  const char *const *tags,
                                  int64_t tag_count);

/**
 * As `gs_import_memory`, under the names that `gs_import_file_prefixed` gives.
 */
gs_status gs_import_memory_prefixed(gs_state state, const void *data, int64_t bytes, const char *name_prefix);

/**
 * As `gs_import_file`, for a GraphDef in memory, binary or text.
 */
gs_status gs_import_memory(gs_state state, const void *data, int64_t bytes);

/**
 * As `gs_import_file_tagged`, for a SavedModel in memory. File `i` has the `bytes[i]` bytes at `data[i]`, and
 * `names[i]` is its name within the folder, such as `saved_model.pb` or `variables/variables.index`. The files may
 * also be an ONNX model, whose name ends in `.onnx`, and its external data.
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
 * As `gs_export_file`, as a list of bytes. Text has no NUL at its end.
 */
gs_status gs_export_memory(gs_state state,
                           int32_t flags,
                           const char *const *fetches,
                           int64_t fetch_count,
                           void *buffer,
                           int64_t capacity,
                           int64_t *length);

/**
 * Writes the graph's variables as a TensorFlow checkpoint: `PREFIX.index` and `PREFIX.data-00000-of-00001`. A variable
 * without a value is an error. If the call fails or is killed, the old or the new checkpoint is whole.
 */
gs_status gs_save_checkpoint(gs_state state, const char *prefix);

/**
 * Gives the graph's variables their values in a checkpoint. `prefix` is the checkpoint's prefix, or a folder with a
 * `checkpoint` file that names one. If a variable is missing, or has another dtype or shape, the call fails and none
 * changes.
 */
gs_status gs_restore_checkpoint(gs_state state, const char *prefix);

/**
 * Writes the graph, its signatures and its variables as a SavedModel, tagged `serve`. Other files in the folder stay.
 * If the call fails or is killed, the old or the new model is whole.
 */
gs_status gs_save_model(gs_state state, const char *folder);

/**
 * Names a set of inputs and outputs, for `gs_plan_use_signature` and `gs_save_model`. Each key stands for the tensor,
 * `node` or `node:index`, at the same position. A name that is taken is an error.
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
 * Sets `has` to 1 if the graph has a tensor called `node` or `node:index`, else to 0.
 */
gs_status gs_graph_has(gs_state state, const char *name, int32_t *has);

/**
 * Gives the tensor that is called `node` or `node:index`, in a built graph or an imported one.
 */
gs_status gs_graph_find(gs_state state, const char *name, gs_tensor *tensor);

/**
 * Gives a node exactly this name. A node that has it moves to the first free `name_1`, `name_2`...
 */
gs_status gs_graph_put(gs_state state, const char *name, gs_tensor node);

/**
 * Gives the count of nodes.
 */
gs_status gs_graph_size(gs_state state, int64_t *size);

/**
 * Lists every node, in the order that they were added.
 */
gs_status gs_graph_nodes(gs_state state, gs_tensor *buffer, int64_t capacity, int64_t *length);

/**
 * Lists the placeholders.
 */
gs_status gs_graph_inputs(gs_state state, gs_tensor *buffer, int64_t capacity, int64_t *length);

/**
 * Lists the tensors that the graph ends in: the outputs of the nodes that have inputs and that no node reads.
 */
gs_status gs_graph_outputs(gs_state state, gs_tensor *buffer, int64_t capacity, int64_t *length);

/**
 * Lists the variables, built or imported.
 */
gs_status gs_graph_variables(gs_state state, gs_tensor *buffer, int64_t capacity, int64_t *length);

/**
 * Clears the named graph's nodes, collections, signatures and values, and every thread's open scopes and blocks. Its
 * tensors' ids become stale. Eager mode stays as it is.
 */
gs_status gs_graph_reset(gs_state state);

/**
 * Drops all but the first `size` nodes, with their values, so that an eager loop runs in bounded memory. Their ids
 * become stale, and variables keep their values. It fails if one of them is a variable, or is still in use.
 */
gs_status gs_graph_rewind(gs_state state, int64_t size);

/**
 * Appends a tensor to a collection, which is made if there is none.
 */
gs_status gs_collection_add(gs_state state, const char *name, gs_tensor tensor);

/**
 * Lists the members of a collection, such as `variables` or `trainable_variables`; none if there is no such
 * collection.
 */
gs_status gs_collection_tensors(gs_state state, const char *name, gs_tensor *buffer, int64_t capacity, int64_t *length);

/**
 * Lists the names of the collections, in ascending order.
 */
gs_status gs_collection_list(gs_state state, char *buffer, int64_t capacity, int64_t *length);

/**
 * Lists the names of the signatures, in ascending order.
 */
gs_status gs_signature_list(gs_state state, char *buffer, int64_t capacity, int64_t *length);

/**
 * Lists the tensors on one `GS_SIGNATURE_` side of a signature, in order of key.
 */
gs_status gs_signature_tensors(gs_state state,
                               const char *name,
                               int32_t side,
                               gs_tensor *buffer,
                               int64_t capacity,
                               int64_t *length);

/**
 * Lists the keys of those tensors.
 */
gs_status gs_signature_keys(gs_state state,
                            const char *name,
                            int32_t side,
                            char *buffer,
                            int64_t capacity,
                            int64_t *length);

/**
 * Gives the type that the signature declares for one of those tensors, as `gs_tensor_type` does.
 */
gs_status gs_signature_type(gs_state state,
                            const char *name,
                            int32_t side,
                            int64_t index,
                            int32_t *dtype,
                            int64_t *sizes,
                            int64_t capacity,
                            int64_t *rank);

/**
 * Creates a layer with ports of these widths. `id` is made of letters, digits, `_` and `.`. `kind` is `affine`, `bias`,
 * `window`, `sigmoid`, `tanh`, `relu`, `softmax`, `identity`, `duplicate`, `combiner`, `product`, `concat`, `split`,
 * `dropout`, `softmax_cross_entropy`, `mean_squared_error`, `rnn`, `lstm` or `gru`. `attrs` may have a combiner's floats
 * `weights`, or an LSTM's flag `peepholes`.
 */
gs_status gs_layer_create(const char *id,
                          const char *kind,
                          const int64_t *input_widths,
                          int64_t input_count,
                          const int64_t *output_widths,
                          int64_t output_count,
                          gs_attrs attrs,
                          gs_layer *layer);

/**
 * Creates a layer that runs a scope of `state`, as it is now, at each step. Input `e + 1` is the scope's variable (0, e),
 * and the outputs are what the first variables end as.
 */
gs_status gs_layer_create_scope(const char *id,
                                gs_state state,
                                int32_t scope,
                                const int64_t *input_widths,
                                int64_t input_count,
                                const int64_t *output_widths,
                                int64_t output_count,
                                gs_layer *layer);

/**
 * Creates a graph layer from those layers of `repository` that the connections name. Every port must have exactly one
 * connection. If `prefixed` is not 0 the repository is a template: the graph has copies called `id.name`, with parameters
 * of their own apart from those made by `gs_parameter_create`.
 */
gs_status gs_layer_create_graph(const char *id,
                                gs_repository repository,
                                const int64_t *input_widths,
                                int64_t input_count,
                                const int64_t *output_widths,
                                int64_t output_count,
                                const struct gs_connection *connections,
                                int64_t connection_count,
                                int32_t prefixed,
                                gs_layer *layer);

/**
 * Creates a copy of a graph layer, with the same parameters, whose own connections have their times negated.
 */
gs_status gs_layer_reversed(gs_layer layer, gs_layer *copy);

/**
 * Creates a copy that is called `prefix.id`, like every layer under it. It has new parameters, named likewise, apart
 * from those made by `gs_parameter_create`.
 */
gs_status gs_layer_prefixed(gs_layer layer, const char *prefix, gs_layer *copy);

/**
 * Creates a copy in which `parameter` takes the place of the one called `id`.
 */
gs_status gs_layer_sharing(gs_layer layer, const char *id, gs_parameter parameter, gs_layer *copy);

/**
 * Destroys a layer's id.
 */
gs_status gs_layer_destroy(gs_layer layer);

/**
 * Gives the text by which connections know a layer.
 */
gs_status gs_layer_id(gs_layer layer, char *buffer, int64_t capacity, int64_t *length);

/**
 * Lists the widths of a layer's inputs.
 */
gs_status gs_layer_inputs(gs_layer layer, int64_t *buffer, int64_t capacity, int64_t *length);

/**
 * Lists the widths of a layer's outputs.
 */
gs_status gs_layer_outputs(gs_layer layer, int64_t *buffer, int64_t capacity, int64_t *length);

/**
 * Gives the direct child of a graph layer that is called `id`: the layer itself, not a copy.
 */
gs_status gs_layer_sublayer(gs_layer layer, const char *id, gs_layer *sublayer);

/**
 * Lists the ids of a layer's direct children.
 */
gs_status gs_layer_sublayers(gs_layer layer, char *buffer, int64_t capacity, int64_t *length);

/**
 * Sets each of `attrs` on a layer and on every layer under it. Dropout layers read the float `dropout_rate`.
 */
gs_status gs_layer_set_attrs(gs_layer layer, gs_attrs attrs);

/**
 * Gives an attribute of a layer that is a float, an integer or a flag.
 */
gs_status gs_layer_attr(gs_layer layer, const char *name, double *value);

/**
 * Lists the ids of the parameters of a layer and of all under it. Two different ones of one id are an error.
 */
gs_status gs_layer_parameters(gs_layer layer, char *buffer, int64_t capacity, int64_t *length);

/**
 * Gives the one of those parameters that is called `id`, for the caller to destroy.
 */
gs_status gs_layer_parameter(gs_layer layer, const char *id, gs_parameter *parameter);

/**
 * Creates a parameter that starts as `value`, for `gs_layer_sharing`. It keeps its id under every prefix.
 */
gs_status gs_parameter_create(const char *id, const struct gs_view *value, gs_parameter *parameter);

/**
 * Destroys a parameter's id. The layers that have the parameter keep it.
 */
gs_status gs_parameter_destroy(gs_parameter parameter);

/**
 * Creates an empty repository.
 */
gs_status gs_repository_create(gs_repository *repository);

/**
 * Destroys a repository. The graph layers that were made from it keep their layers.
 */
gs_status gs_repository_destroy(gs_repository repository);

/**
 * Adds a layer to a repository, which must have none of its id.
 */
gs_status gs_repository_add(gs_repository repository, gs_layer layer);

/**
 * Gives the layer of a repository that is called `id`.
 */
gs_status gs_repository_get(gs_repository repository, const char *id, gs_layer *layer);

/**
 * Lists the ids of a repository's layers.
 */
gs_status gs_repository_layers(gs_repository repository, char *buffer, int64_t capacity, int64_t *length);

/**
 * Adds the nodes that run a layer to a state's graph, and initialises those of its variables that have no value.
 *
 * It reads `inputs`, or with a count of 0 the new placeholders `name/input1`, `name/input2`..., and gives `name/output1`
 * and so on. Each is `[steps, rows, width]`, where a row is a sequence. These inputs need not be fed: `name/lengths`,
 * int32 `[rows]`, the valid steps of each row; `name/restarts`, bool `[rows]`, the rows of a stream that start anew; and
 * `name/training`, a bool that turns dropout on.
 *
 * `attrs` may have a type `dtype`, a float `default_activation`, and a flag `stream`, with which each chunk continues
 * the one before. A negative shift cannot stream.
 */
gs_status gs_network_add(gs_state state,
                         const char *name,
                         gs_layer layer,
                         const gs_tensor *inputs,
                         int64_t input_count,
                         gs_attrs attrs);

/**
 * Sets one of the `GS_LIMIT_` limits. A later import, edit or run that would pass it fails with `GS_ERROR_LIMIT`.
 */
gs_status gs_state_set_limit(gs_state state, int32_t limit, int64_t value);

/**
 * Gives the value of one of the `GS_LIMIT_` limits. A fork starts with its parent's.
 */
gs_status gs_state_limit(gs_state state, int32_t limit, int64_t *value);

/**
 * Gives the bytes that count against `GS_LIMIT_MEMORY` now. What forks share counts for the one that made it.
 */
gs_status gs_state_memory_used(gs_state state, int64_t *bytes);

/**
 * Gives what is known of a tensor, or of a variable's value, before a run. The shape comes back as a list whose length
 * is the rank. A size that is unknown is -1, and so is an unknown rank. The dtype is 0 if it depends on an op that the
 * library lacks.
 */
gs_status gs_tensor_type(gs_state state,
                         gs_tensor tensor,
                         int32_t *dtype,
                         int64_t *sizes,
                         int64_t capacity,
                         int64_t *rank);

/**
 * Gives a tensor's name, as `node:index`.
 */
gs_status gs_tensor_name(gs_state state, gs_tensor tensor, char *buffer, int64_t capacity, int64_t *length);

/**
 * Gives the name of a tensor's node.
 */
gs_status gs_node_name(gs_state state, gs_tensor node, char *buffer, int64_t capacity, int64_t *length);

/**
 * Gives the name of a node's op.
 */
gs_status gs_node_op(gs_state state, gs_tensor node, char *buffer, int64_t capacity, int64_t *length);

/**
 * Lists a node's inputs.
 */
gs_status gs_node_inputs(gs_state state, gs_tensor node, gs_tensor *buffer, int64_t capacity, int64_t *length);

/**
 * Lists the nodes that a node waits for.
 */
gs_status gs_node_controls(gs_state state, gs_tensor node, gs_tensor *buffer, int64_t capacity, int64_t *length);

/**
 * Lists a node's outputs.
 */
gs_status gs_node_outputs(gs_state state, gs_tensor node, gs_tensor *buffer, int64_t capacity, int64_t *length);

/**
 * Lists the names of the attributes that are set on a node.
 */
gs_status gs_node_attr_list(gs_state state, gs_tensor node, char *buffer, int64_t capacity, int64_t *length);

/**
 * Gives the kind of an attribute, as a `GS_ATTR_` number, and its count of values. Here and below, one that is not set
 * has its op's default.
 */
gs_status gs_node_attr_kind(gs_state state, gs_tensor node, const char *name, int32_t *kind, int64_t *count);

/**
 * Lists the values of an attribute that holds one or more integers, flags or dtypes.
 */
gs_status gs_node_attr_ints(gs_state state,
                            gs_tensor node,
                            const char *name,
                            int64_t *buffer,
                            int64_t capacity,
                            int64_t *length);

/**
 * Lists the values of an attribute that holds one or more floats.
 */
gs_status gs_node_attr_floats(gs_state state,
                              gs_tensor node,
                              const char *name,
                              float *buffer,
                              int64_t capacity,
                              int64_t *length);

/**
 * Gives the text of an attribute, or a function's name. `index` chooses in a list, and is 0 otherwise.
 */
gs_status gs_node_attr_string(gs_state state,
                              gs_tensor node,
                              const char *name,
                              int64_t index,
                              char *buffer,
                              int64_t capacity,
                              int64_t *length);

/**
 * Gives the shape that an attribute holds, as `gs_tensor_type` does. `index` chooses in a list, and is 0 otherwise.
 */
gs_status gs_node_attr_shape(gs_state state,
                             gs_tensor node,
                             const char *name,
                             int64_t index,
                             int64_t *sizes,
                             int64_t capacity,
                             int64_t *rank);

/**
 * Draws the tensors or nodes named in `fetches` and all that they need. With none, it draws the whole named graph.
 */
gs_status gs_picture_of_graph(gs_state state, const char *const *fetches, int64_t fetch_count, gs_picture *picture);

/**
 * Draws what a plan of any kind computes from `input_count` inputs.
 */
gs_status gs_picture_of_plan(gs_plan plan, int64_t input_count, gs_picture *picture);

/**
 * As `gs_picture_of_plan`, with the values that a run on `inputs` gives the tensors outside loops and branches. That
 * run is not the plan's own: it changes no variable and no lent output, and neither a budget nor a cancel ends it.
 */
gs_status gs_picture_of_run(gs_plan plan, const struct gs_view *inputs, int64_t input_count, gs_picture *picture);

/**
 * Makes another picture, in which `depth` levels of groups are open and each group below them is one box.
 */
gs_status gs_picture_cut(gs_picture picture, int64_t depth, gs_picture *cut);

/**
 * Writes a picture in a `GS_PICTURE_` format, and replaces the file in one step.
 */
gs_status gs_picture_write_file(gs_picture picture, int32_t format, const char *path);

/**
 * A picture as text in a `GS_PICTURE_` format.
 */
gs_status gs_picture_text(gs_picture picture, int32_t format, char *buffer, int64_t capacity, int64_t *length);

/**
 * Destroys a picture.
 */
gs_status gs_picture_destroy(gs_picture picture);

/**
 * Creates a plan on the named graph of `state`. Then name its feeds, fetches and targets.
 */
gs_status gs_plan_create(gs_state state, gs_plan *plan);

/**
 * Makes the names of later feeds and fetches the keys of a SavedModel's signature, such as `serving_default`.
 */
gs_status gs_plan_use_signature(gs_plan plan, const char *name);

/**
 * Adds an input: `node` or `node:index`. Any tensor can be fed, also one inside a call.
 */
gs_status gs_plan_feed(gs_plan plan, const char *name);

/**
 * As `gs_plan_feed`, for a tensor's id.
 */
gs_status gs_plan_feed_tensor(gs_plan plan, gs_tensor tensor);

/**
 * As `gs_plan_fetch`, for a tensor's id. A variable gives its value at the end of the run.
 */
gs_status gs_plan_fetch_tensor(gs_plan plan, gs_tensor tensor);

/**
 * As `gs_plan_target`, for a node's id.
 */
gs_status gs_plan_target_node(gs_plan plan, gs_tensor node);

/**
 * Adds an output: `node` or `node:index`. The node may lie inside a call.
 */
gs_status gs_plan_fetch(gs_plan plan, const char *name);

/**
 * Adds a node that runs for its effect, such as an assignment or a training step.
 */
gs_status gs_plan_target(gs_plan plan, const char *name);

/**
 * Lets large steps use up to `count` threads, from 1 to 256, the caller's among them. It is 1 unless set. The others
 * come from a pool that all plans share, which ends with the last plan that has used it.
 */
gs_status gs_plan_set_threads(gs_plan plan, int32_t count);

/**
 * Stores the large float32 weights of a plan's products and convolutions as `GS_FLOAT16`, `GS_BFLOAT16` or `GS_INT8`,
 * which is faster and not exact. With `GS_INT8`, matrix products also round each row of their input to 8 bits. It is
 * `GS_FLOAT32` unless set. The state's own values do not change.
 */
gs_status gs_plan_set_weights(gs_plan plan, int32_t dtype);

/**
 * Bounds each later run of a plan: the trips of all its loops together, and the microseconds from the call on, compiling
 * included. 0 means no bound. A run that passes one ends with `GS_ERROR_LIMIT`, and the plan can run again.
 */
gs_status gs_plan_set_budget(gs_plan plan,
                             int64_t trips,
                             int64_t microseconds);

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
 * buffer with the dtype and the shape that its result must have. A buffer may also be an input. A buffer of
 * strings gets a `gs_string` for each, whose bytes are lent until the plan's next run or its end.
 *
 * If a result does not fit, the run fails: no buffer is written, and no variable changes.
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
 * Starts timing each step of the plan's runs, from zero, or with 0 stops that. The next run compiles anew. Timed runs
 * are slower; a plan that is not timed pays nothing.
 */
gs_status gs_plan_set_profiled(gs_plan plan, int32_t profiled);

/**
 * Takes a copy of the plan's times so far. Destroy it with `gs_profile_destroy`.
 */
gs_status gs_profile_create(gs_plan plan, gs_profile *profile);

/**
 * Gives the count of a profile's entries.
 */
gs_status gs_profile_size(gs_profile profile, int64_t *size);

/**
 * Gives one entry's time, and how often its steps ran. The slowest is first. The time of a loop or a branch leaves out
 * the steps inside it.
 */
gs_status gs_profile_entry(gs_profile profile, int64_t index, int64_t *nanoseconds, int64_t *calls);

/**
 * Lists the names of an entry's nodes. Several were fused; none means copies that the library adds.
 */
gs_status gs_profile_nodes(gs_profile profile, int64_t index, char *buffer, int64_t capacity, int64_t *length);

/**
 * The profile as a table for people.
 */
gs_status gs_profile_text(gs_profile profile, char *buffer, int64_t capacity, int64_t *length);

/**
 * Destroys a profile.
 */
gs_status gs_profile_destroy(gs_profile profile);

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
gs_status gs_scope_list(gs_state state, int32_t *buffer, int64_t capacity, int64_t *length);

/**
 * Lists the ids of a scope's nodes, in the order that they run.
 */
gs_status gs_scope_nodes(gs_state state, int32_t scope, int32_t *buffer, int64_t capacity, int64_t *length);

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
 * Destroys a state and its plans. Their runs in progress, and its eager ops, end with `GS_ERROR_CANCELLED`. Its forks
 * are not affected.
 */
gs_status gs_state_destroy(gs_state state);

/**
 * Does all the compiling and allocating for inputs of the dtypes and shapes in `inputs`, whose `data` is ignored, and
 * changes no value. `bytes` gets the memory that the plan and its stream have for themselves.
 *
 * `allocation_free` gets 1 if runs on these shapes will not allocate, not even the first; on one thread they then make
 * no system call and do not wait. It gets 0 if a size depends on the data, or grows without a bound.
 *
 * Call it once for each set of shapes. It lasts until the graph or the plan is changed, the state is forked, or
 * another plan writes a variable that this one uses. The outputs that the plan has lent are gone.
 */
gs_status gs_plan_prepare(gs_plan plan,
                          const struct gs_view *inputs,
                          int64_t input_count,
                          int64_t *bytes,
                          int32_t *allocation_free);

/**
 * As `gs_plan_prepare`, for every shape whose open sizes are at most those of `inputs`. A size is open unless the
 * input's declared shape fixes it. If feeds are streamed, just their time axes are open.
 */
gs_status gs_plan_prepare_up_to(gs_plan plan,
                                const struct gs_view *inputs,
                                int64_t input_count,
                                int64_t *bytes,
                                int32_t *allocation_free);

/**
 * Gives the greatest shape of a value of the stream state that grows, such as a cache that is fed back, for the next
 * prepare. A run that finds the value larger still succeeds, but may allocate.
 */
gs_status gs_plan_set_greatest_shape(gs_plan plan, const char *name, const int64_t *shape, int32_t rank);

/**
 * Has a feed arrive in chunks along `axis`, which counts from the end if it is negative. Call it after `gs_plan_feed`,
 * once for each such feed. However the input is cut, the outputs of the runs and of `gs_stream_finish`, joined along
 * time, are those of the whole sequence. A model that cannot be streamed is refused when the plan is prepared or run.
 */
gs_status gs_plan_stream(gs_plan plan, const char *feed, int32_t axis);

/**
 * Ends the sequence: lends the frames that were waiting for its end, as `gs_plan_run` lends its outputs, and the final
 * value of each output without a time axis. The next run starts a new sequence.
 */
gs_status gs_stream_finish(gs_plan plan, struct gs_view *outputs, int64_t output_count);

/**
 * Tells how an output of a streamed plan that was prepared or has run follows the feeds. It has `frames` frames along
 * `axis` for every `fed` that are fed, and lags behind that rate by at most `latency` of its own frames, which is what an
 * audio host must be told. For an output without a time axis, `axis` gets -1 and the others 0.
 */
gs_status gs_stream_timing(gs_plan plan,
                           int64_t output,
                           int32_t *axis,
                           int64_t *frames,
                           int64_t *fed,
                           int64_t *latency);

/**
 * Makes each run's `output` the next run's `input`, for a model that passes its state explicitly. Neither counts among
 * the feeds or the fetches. The first run gets `start`, or zeros of the input's shape if that is null. The value belongs
 * to the state, so each fork has its own.
 */
gs_status gs_plan_feed_back(gs_plan plan,
                            const char *output,
                            const char *input,
                            const struct gs_view *start);

/**
 * Lists the outputs that seem to be the next values of inputs, such as `hn` of `h`: an output's name, then its input's,
 * and so on. They are keys of `signature`, or names of the graph's own ends if that is empty. It only proposes, by names
 * and shapes; `gs_plan_feed_back` wires a pair.
 */
gs_status gs_graph_state_pairs(gs_state state,
                               const char *signature,
                               char *buffer,
                               int64_t capacity,
                               int64_t *length);

/**
 * Takes a stream back to its start. A plan's stream state is the variables that it both reads and writes, and the inputs
 * that are fed back. Each gets the value that it had when the state was forked, or when it was last imported, restored
 * or put. What a plan trains is left alone: the weights, and the optimiser's slots and counters. A prepared plan does this without allocating.
 */
gs_status gs_stream_reset(gs_plan plan);

/**
 * Lists the names in the stream state of a plan that was prepared or has run.
 */
gs_status gs_stream_list(gs_plan plan, char *buffer, int64_t capacity, int64_t *length);

/**
 * As `gs_variable_info`, for a value of a plan's stream state.
 */
gs_status gs_stream_info(gs_plan plan,
                         const char *name,
                         int32_t *dtype,
                         int64_t *bytes,
                         int64_t *sizes,
                         int64_t capacity,
                         int64_t *rank);

/**
 * Copies a value of a plan's stream state to `buffer`, which has room for `bytes`.
 */
gs_status gs_stream_copy(gs_plan plan, const char *name, void *buffer, int64_t bytes);

/**
 * Overwrites a value of a plan's stream state, in place. The stream's start stays as it is.
 */
gs_status gs_stream_put(gs_plan plan, const char *name, const struct gs_view *value);

/**
 * Adds the gradient of the sum of all the elements of `ys` with respect to each of `xs`, which are tensors or
 * variables, and writes `x_count` tensors to `gradients`. One that `ys` do not depend on gets zeros. `weights` is null,
 * or has a tensor for each of `ys`, of its shape, by which its elements count in the sum.
 */
gs_status gs_gradients(gs_state state,
                       const gs_tensor *ys,
                       const gs_tensor *weights,
                       int64_t y_count,
                       const gs_tensor *xs,
                       int64_t x_count,
                       gs_tensor *gradients);

/**
 * Fills `optimiser` with a kind, a learning rate and TensorFlow's defaults. The momentum of descent with momentum,
 * Nesterov's too, is 0.9.
 */
gs_status gs_optimiser_init(int32_t kind, gs_tensor rate, struct gs_optimiser *optimiser);

/**
 * Adds a node that moves `variables` one step towards a lower sum of `loss`. With a count of 0 they are the trainable
 * variables, which is an error where an imported file does not say which those are. What the optimiser remembers is
 * kept in new variables, which are initialised here.
 */
gs_status gs_minimise(gs_state state,
                      const struct gs_optimiser *optimiser,
                      gs_tensor loss,
                      const gs_tensor *variables,
                      int64_t count,
                      gs_tensor *node);

/**
 * Adds a node that applies each of `gradients` to its variable. All are computed before any variable changes.
 */
gs_status gs_apply_gradients(gs_state state,
                             const struct gs_optimiser *optimiser,
                             const gs_tensor *gradients,
                             const gs_tensor *variables,
                             int64_t count,
                             gs_tensor *node);

/**
 * Brings `count` tensors within a limit, in the way of one of the `GS_CLIP_` numbers, and writes them to `clipped`.
 */
gs_status gs_clip(gs_state state,
                  int32_t kind,
                  double limit,
                  const gs_tensor *tensors,
                  int64_t count,
                  gs_tensor *clipped);

/**
 * Adds `rate * factor ^ (step / steps)`. If `staircase` is not zero, the exponent is rounded down.
 */
gs_status gs_exponential_decay(gs_state state,
                               gs_tensor rate,
                               gs_tensor step,
                               int64_t steps,
                               double factor,
                               int32_t staircase,
                               gs_tensor *tensor);

/**
 * Gives the variable `global_step`. If there is none, it is made: an int64 scalar that is 0 from now on.
 */
gs_status gs_global_step(gs_state state, gs_tensor *tensor);

/**
 * Gives an entry of the variable space a copy of `value`, of any dtype and shape. Scopes read the entries of negative id,
 * and their ops can assign to them. It waits for a run that is updating the entry.
 */
gs_status gs_variable_put(gs_state state,
                          int32_t id,
                          int32_t index,
                          const struct gs_view *value);

/**
 * As `gs_variable_put`, by name: that of an external variable, or of a variable of the graph. The latter is its
 * `shared_name` or else its node's name, after `container::` if it has a container; the name of its node or its tensor
 * also finds it. A variable of the graph takes only the dtype and the shape that it was declared with.
 */
gs_status gs_variable_put_named(gs_state state, const char *name, const struct gs_view *value);

/**
 * Copies an entry's elements to `buffer`, which has room for `bytes`. After a scope plan's run, (0, e) is variable e, and
 * (node, index) is the last value of a node that `gs_scope_keep` named. The text of strings is copied too, after their
 * elements, which point to it.
 */
gs_status gs_variable_copy(gs_state state,
                           int32_t id,
                           int32_t index,
                           void *buffer,
                           int64_t bytes);

/**
 * As `gs_variable_copy`, by a name as `gs_variable_put_named` takes it.
 */
gs_status gs_variable_copy_named(gs_state state, const char *name, void *buffer, int64_t bytes);

/**
 * Gives an entry's dtype, the bytes that a copy of it needs, and its shape as a list of `rank` sizes, which are at most 32.
 */
gs_status gs_variable_info(gs_state state,
                           int32_t id,
                           int32_t index,
                           int32_t *dtype,
                           int64_t *bytes,
                           int64_t *sizes,
                           int64_t capacity,
                           int64_t *rank);

/**
 * As `gs_variable_info`, by a name as `gs_variable_put_named` takes it.
 */
gs_status gs_variable_info_named(gs_state state,
                                 const char *name,
                                 int32_t *dtype,
                                 int64_t *bytes,
                                 int64_t *sizes,
                                 int64_t capacity,
                                 int64_t *rank);

/**
 * Sets `has` to 1 if an entry has a value, and to 0 if not.
 */
gs_status gs_variable_has(gs_state state, int32_t id, int32_t index, int32_t *has);

/**
 * As `gs_variable_has`, by a name as `gs_variable_put_named` takes it.
 */
gs_status gs_variable_has_named(gs_state state, const char *name, int32_t *has);

/**
 * Drops an entry's value, which must exist. An external variable keeps its name.
 */
gs_status gs_variable_drop(gs_state state, int32_t id, int32_t index);

/**
 * As `gs_variable_drop`, by a name as `gs_variable_put_named` takes it.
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
gs_status gs_variable_list(gs_state state, struct gs_arg *buffer, int64_t capacity, int64_t *length);

/**
 * Lists the names of the entries that have a name and a value, in ascending order. That of a variable which has a
 * container starts with `container::`.
 */
gs_status gs_variable_list_named(gs_state state, char *buffer, int64_t capacity, int64_t *length);

/**
 * Gives the count of the entries that have a value, and the bytes of their elements.
 */
gs_status gs_variable_totals(gs_state state, int64_t *entries, int64_t *bytes);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GRAPHSTATE_H */
