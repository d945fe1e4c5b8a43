// libgraphstate for C++17: owning handles, exceptions, typed views, and operators that build graphs. It is a thin layer
// over graphstate.h, whose rules hold here too, and each handle's id() can be passed to any C function.
#ifndef GRAPHSTATE_HPP
#define GRAPHSTATE_HPP

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <iterator>
#include <numeric>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "graphstate.h"

namespace gs {

/// What every failed call throws.
class Error : public std::runtime_error {
public:
    Error(gs_status status, const std::string &cause) : std::runtime_error(cause), status_(status) {}
    /// One of the GS_ERROR_ numbers.
    gs_status status() const noexcept { return status_; }

private:
    gs_status status_;
};

/// Throws unless a C call succeeded.
inline void check(gs_status status) {
    if (status != GS_OK) throw Error(status, gs_last_error());
}

/// The dtype number of an element type.
template <class T> constexpr int32_t dtype_of() {
    using U = std::remove_cv_t<T>;
    constexpr int32_t of_signed[] = {GS_INT8, GS_INT16, GS_INT32, GS_INT64};
    constexpr int32_t of_unsigned[] = {GS_UINT8, GS_UINT16, GS_UINT32, GS_UINT64};
    if constexpr (std::is_same_v<U, bool>) return GS_BOOL;
    else if constexpr (std::is_same_v<U, gs_string> || std::is_same_v<U, std::string>) return GS_STRING;
    else if constexpr (std::is_same_v<U, float>) return GS_FLOAT32;
    else if constexpr (std::is_same_v<U, double>) return GS_FLOAT64;
    else if constexpr (std::is_same_v<U, std::complex<float>>) return GS_COMPLEX64;
    else if constexpr (std::is_same_v<U, std::complex<double>>) return GS_COMPLEX128;
    else {
        static_assert(std::is_integral_v<U> && sizeof(U) <= 8, "no dtype holds this type");
        constexpr int width = sizeof(U) == 8 ? 3 : sizeof(U) / 2;
        return std::is_signed<U>::value ? of_signed[width] : of_unsigned[width];
    }
}

/// The size of each axis, held without allocating. In a graph's types, -1 is a size that is not known.
class Shape {
public:
    // Only the first `rank_` sizes are ever read.
    // cppcheck-suppress uninitMemberVar
    Shape() noexcept : rank_(0) {}
    Shape(std::initializer_list<int64_t> sizes) : Shape(sizes.begin(), static_cast<int64_t>(sizes.size())) {}
    explicit Shape(const int64_t *sizes, int64_t rank) : rank_(static_cast<int32_t>(rank)) {
        if (rank < 0 || rank > GS_MAX_RANK) throw Error(GS_ERROR_SHAPE, "the rank is unknown, or too large");
        std::copy_n(sizes, rank, sizes_);
    }
    Shape(const Shape &other) noexcept { *this = other; }
    Shape &operator=(const Shape &other) noexcept {
        rank_ = other.rank_;
        for (int32_t axis = 0; axis < rank_; axis++) sizes_[axis] = other.sizes_[axis];
        return *this;
    }

    int32_t rank() const noexcept { return rank_; }
    const int64_t *begin() const noexcept { return sizes_; }
    const int64_t *end() const noexcept { return sizes_ + rank_; }
    int64_t operator[](int32_t axis) const noexcept { return sizes_[axis]; }
    /// The count of elements, if every size is known.
    std::size_t size() const noexcept {
        return std::accumulate(begin(), end(), std::size_t{1}, std::multiplies<std::size_t>());
    }
    friend bool operator==(const Shape &a, const Shape &b) {
        return std::equal(a.begin(), a.end(), b.begin(), b.end());
    }
    friend bool operator!=(const Shape &a, const Shape &b) { return !(a == b); }

private:
    int32_t rank_;
    int64_t sizes_[GS_MAX_RANK];
};

/// A dense row-major tensor in memory that the view does not own. T is const unless the elements may be written.
template <class T> class View {
    static_assert(!std::is_same_v<std::remove_cv_t<T>, std::string>, "a view holds gs_string: use gs::strings");

public:
    View(T *data, const Shape &shape) noexcept : data_(data), shape_(shape) {}
    /// Throws unless the dtype is T's.
    explicit View(const gs_view &view) : data_(static_cast<T *>(view.data)), shape_(view.shape, view.rank) {
        if (view.dtype != dtype_of<T>()) {
            throw Error(GS_ERROR_DTYPE, "the tensor has dtype number " + std::to_string(view.dtype) + ", not " +
                                            std::to_string(dtype_of<T>()));
        }
    }
    /// The result points into this object for its shape.
    operator gs_view() const noexcept { return {data_, shape_.begin(), shape_.rank(), dtype_of<T>()}; }

    const Shape &shape() const noexcept { return shape_; }
    std::size_t size() const noexcept { return shape_.size(); }
    T *data() const noexcept { return data_; }
    T *begin() const noexcept { return data_; }
    T *end() const noexcept { return data_ + size(); }
    /// An element, by its row-major position.
    T &operator[](std::size_t position) const noexcept { return data_[position]; }

private:
    T *data_;
    Shape shape_;
};

/// A view of an array or a vector, whose elements must be as many as the shape holds.
template <class Values> auto view(Values &&values, const Shape &shape) {
    if (shape.size() != std::size(values)) throw Error(GS_ERROR_SHAPE, "the values do not fill the shape");
    return View(std::data(values), shape);
}

/// The same, of rank 1.
template <class Values> auto view(Values &&values) { return view(values, {static_cast<int64_t>(std::size(values))}); }

/// A view of one value, of rank 0. That of a temporary lasts to the end of the statement.
template <class T> auto scalar(T &&value) { return View(&value, Shape()); }

/// A view without elements, for preparing a plan.
template <class T> View<const T> type(const Shape &shape) noexcept { return {nullptr, shape}; }

/// An element of a tensor of strings, which points to `text`.
inline gs_string string(std::string_view text) noexcept { return {text.data(), static_cast<int64_t>(text.size())}; }

/// The elements for a view of strings. They point to `texts`, which are any that a std::string_view can show.
template <class Texts> std::vector<gs_string> strings(const Texts &texts) {
    std::vector<gs_string> elements;
    for (const auto &text : texts) elements.push_back(string(text));
    return elements;
}

/// The bytes of an element.
inline std::string_view text(gs_string element) noexcept {
    return {element.data, static_cast<std::size_t>(element.length)};
}

namespace detail {

/// Owns an id. It can be moved, but not copied.
template <gs_status (*destroy)(int64_t)> class Handle {
public:
    explicit Handle(int64_t id) noexcept : id_(id) {}
    Handle(Handle &&other) noexcept : id_(other.release()) {}
    Handle &operator=(Handle &&other) noexcept {
        Handle old(std::exchange(id_, other.release()));
        return *this;
    }
    ~Handle() {
        if (id_ != 0) destroy(id_);
    }
    int64_t id() const noexcept { return id_; }
    /// Gives the id to the caller to destroy.
    int64_t release() noexcept { return std::exchange(id_, 0); }

private:
    int64_t id_;
};

/// What a C function writes through its last parameter.
template <class T = int64_t, class Function, class... Args> T result(Function function, Args... args) {
    T value{};
    check(function(args..., &value));
    return value;
}

/// The list that a C function writes through (buffer, capacity, length), with room for the NUL after text.
template <class List, class Function, class... Args> List list(Function function, Args... args) {
    int64_t capacity = result(function, args..., nullptr, int64_t{0}) + 1;
    List values(static_cast<std::size_t>(capacity), {});
    values.resize(static_cast<std::size_t>(result(function, args..., values.data(), capacity)));
    return values;
}

template <class Values> int64_t count(const Values &values) { return static_cast<int64_t>(std::size(values)); }

/// The elements of a value that one C function describes and another copies.
template <class T, class Info, class Copy, class... Key> std::vector<T> copy(Info info, Copy copy, Key... key) {
    static_assert(!std::is_same_v<T, gs_string>, "a copy of strings holds std::string");
    int32_t dtype;
    int64_t bytes, sizes[GS_MAX_RANK];
    int64_t rank = result(info, key..., &dtype, &bytes, sizes, GS_MAX_RANK);
    if (dtype != dtype_of<T>()) throw Error(GS_ERROR_DTYPE, "the value has dtype number " + std::to_string(dtype));
    // A vector of bool has no array of elements to copy to, and the text of strings follows their elements.
    using Plain = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
    using Element = std::conditional_t<std::is_same_v<T, std::string>, gs_string, Plain>;
    std::vector<Element> buffer((static_cast<std::size_t>(bytes) + sizeof(Element) - 1) / sizeof(Element));
    check(copy(key..., buffer.data(), bytes));
    if constexpr (std::is_same_v<T, std::string>) {
        std::vector<std::string> texts;
        std::size_t count = Shape(sizes, rank).size();
        // Another thread may have put fewer strings since. Their text starts where their elements end.
        const char *end = count > 0 ? buffer[0].data : nullptr;
        for (std::size_t i = 0; i < count && reinterpret_cast<const char *>(&buffer[i]) != end; i++)
            texts.emplace_back(text(buffer[i]));
        return texts;
    } else if constexpr (std::is_same_v<T, bool>) return std::vector<bool>(buffer.begin(), buffer.end());
    else return buffer;
}

} // namespace detail

/// An op's attributes: Attrs().set("keep_dims", true).set("strides", {1, 2, 2, 1}).
class Attrs : public detail::Handle<gs_attrs_destroy> {
public:
    Attrs() : Handle(detail::result(gs_attrs_create)) {}

    /// A flag, an integer or a float.
    template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>> Attrs &set(const char *name, T value) {
        if constexpr (std::is_same_v<T, bool>) return done(gs_attrs_set_bool(id(), name, value));
        else if constexpr (std::is_integral_v<T>)
            return done(gs_attrs_set_int(id(), name, static_cast<int64_t>(value)));
        else return done(gs_attrs_set_float(id(), name, static_cast<float>(value)));
    }
    Attrs &set(const char *name, const char *text) { return done(gs_attrs_set_string(id(), name, text)); }
    Attrs &set(const char *name, std::initializer_list<int64_t> values) {
        return done(gs_attrs_set_ints(id(), name, values.begin(), detail::count(values)));
    }
    Attrs &set_type(const char *name, int32_t dtype) { return done(gs_attrs_set_type(id(), name, dtype)); }
    Attrs &set_shape(const char *name, const Shape &shape) {
        return done(gs_attrs_set_shape(id(), name, shape.begin(), shape.rank()));
    }
    Attrs &set_tensor(const char *name, const gs_view &value) { return done(gs_attrs_set_tensor(id(), name, &value)); }

private:
    Attrs &done(gs_status status) { return check(status), *this; }
};

/// A tensor of a state's named graph, or the node that gives it. It owns nothing, and is cheap to copy.
class Tensor {
public:
    explicit Tensor(gs_state state, gs_tensor id) noexcept : state_(state), id_(id) {}
    gs_state state() const noexcept { return state_; }
    gs_tensor id() const noexcept { return id_; }
    /// As node:index.
    std::string name() const { return detail::list<std::string>(gs_tensor_name, state_, id_); }
    int32_t dtype() const {
        int32_t dtype;
        detail::result(gs_tensor_type, state_, id_, &dtype, nullptr, 0);
        return dtype;
    }
    /// Throws if the rank is not known.
    Shape shape() const {
        int32_t dtype;
        int64_t sizes[GS_MAX_RANK];
        return Shape(sizes, detail::result(gs_tensor_type, state_, id_, &dtype, sizes, GS_MAX_RANK));
    }
    /// Another output of the same node.
    Tensor output(std::size_t index) const {
        return Tensor(state_, detail::list<std::vector<gs_tensor>>(gs_node_outputs, state_, id_).at(index));
    }
    /// A scalar constant of this tensor's dtype. A fraction does not become an integer: that throws.
    Tensor like(double value) const {
        int32_t own = dtype();
        bool has_fractions = own == GS_FLOAT16 || own == GS_BFLOAT16 || own == GS_FLOAT32 || own == GS_FLOAT64 ||
                             own == GS_COMPLEX64 || own == GS_COMPLEX128;
        if (!has_fractions && value != std::floor(value)) {
            throw Error(GS_ERROR_DTYPE, name() + " cannot hold " + std::to_string(value) + "; cast it first");
        }
        return made(gs_scalar, own, value);
    }
    Tensor cast(int32_t dtype) const { return made(gs_cast, id_, dtype); }
    /// An op of this tensor, or of it and another, without attributes.
    Tensor apply(const char *op) const { return made(gs_op1, op, id_); }
    Tensor apply(const char *op, Tensor other) const { return made(gs_op2, op, id_, other.id_); }
    /// For a variable: nodes that change it, and give its new value.
    Tensor assign(Tensor value) const { return made(gs_assign, id_, value.id_); }
    Tensor assign_add(Tensor value) const { return made(gs_assign_add, id_, value.id_); }
    Tensor assign_sub(Tensor value) const { return made(gs_assign_sub, id_, value.id_); }

private:
    template <class Function, class... Args> Tensor made(Function function, Args... args) const {
        return Tensor(state_, detail::result(function, state_, args...));
    }

    gs_state state_;
    gs_tensor id_;
};

using Tensors = std::vector<Tensor>;

// Each of these adds a node. A number stands for a constant of the other operand's dtype.
#define GS_BINARY(function, op)                                                                                        \
    inline Tensor function(Tensor x, Tensor y) { return x.apply(op, y); }                                              \
    inline Tensor function(Tensor x, double y) { return x.apply(op, x.like(y)); }                                      \
    inline Tensor function(double x, Tensor y) { return y.like(x).apply(op, y); }
GS_BINARY(operator+, "AddV2")
GS_BINARY(operator-, "Sub")
GS_BINARY(operator*, "Mul")
GS_BINARY(operator/, "Div")
GS_BINARY(operator%, "TruncateMod")
GS_BINARY(operator<, "Less")
GS_BINARY(operator<=, "LessEqual")
GS_BINARY(operator>, "Greater")
GS_BINARY(operator>=, "GreaterEqual")
GS_BINARY(operator==, "Equal")
GS_BINARY(operator!=, "NotEqual")
GS_BINARY(minimum, "Minimum")
GS_BINARY(maximum, "Maximum")
GS_BINARY(pow, "Pow")
#undef GS_BINARY
inline Tensor operator&&(Tensor x, Tensor y) { return x.apply("LogicalAnd", y); }
inline Tensor operator||(Tensor x, Tensor y) { return x.apply("LogicalOr", y); }
inline Tensor matmul(Tensor x, Tensor y) { return x.apply("MatMul", y); }
inline Tensor operator!(Tensor x) { return x.apply("LogicalNot"); }
inline Tensor operator-(Tensor x) { return x.apply("Neg"); }
inline Tensor abs(Tensor x) { return x.apply("Abs"); }
inline Tensor sqrt(Tensor x) { return x.apply("Sqrt"); }
inline Tensor exp(Tensor x) { return x.apply("Exp"); }
inline Tensor log(Tensor x) { return x.apply("Log"); }
inline Tensor tanh(Tensor x) { return x.apply("Tanh"); }
inline Tensor sigmoid(Tensor x) { return x.apply("Sigmoid"); }
inline Tensor relu(Tensor x) { return x.apply("Relu"); }
inline Tensor softmax(Tensor x) { return x.apply("Softmax"); }

/// The memory that a prepared plan has for itself, and whether its runs will allocate none.
struct Prepared {
    int64_t bytes;
    bool is_allocation_free;
};

/// An output has `frames` frames along `axis` for every `fed`, and lags by at most `latency` of them. The axis is -1 if
/// the output has none for time.
struct Timing {
    int32_t axis;
    int64_t frames, fed, latency;
};

/// A computation on one state, with the memory to run it in. A warm run allocates nothing.
class Plan : public detail::Handle<gs_plan_destroy> {
public:
    /// Takes over a plan of the C API, whose runs are to give this many outputs.
    explicit Plan(gs_plan id, std::size_t outputs = 0) : Handle(id), outputs_(outputs) {}

    /// Later feeds and fetches are the keys of this signature.
    Plan &use_signature(const std::string &name) { return done(gs_plan_use_signature(id(), name.c_str())); }
    Plan &feed(const std::string &name) { return done(gs_plan_feed(id(), name.c_str())); }
    Plan &fetch(const std::string &name) {
        done(gs_plan_fetch(id(), name.c_str())).outputs_.emplace_back();
        return *this;
    }
    Plan &target(const std::string &name) { return done(gs_plan_target(id(), name.c_str())); }
    Plan &set_threads(int32_t count) { return done(gs_plan_set_threads(id(), count)); }
    /// Stores large float32 weights as GS_FLOAT16, GS_BFLOAT16 or GS_INT8, which is faster and not exact.
    Plan &set_weights(int32_t dtype) { return done(gs_plan_set_weights(id(), dtype)); }
    /// Bounds the loop trips and the microseconds of each run. 0 means no bound.
    Plan &set_budget(int64_t trips, int64_t microseconds = 0) {
        return done(gs_plan_set_budget(id(), trips, microseconds));
    }

    /// Makes each run's `output` the next run's `input`, which starts as zeros or as `start`.
    Plan &feed_back(const std::string &output, const std::string &input) {
        return done(gs_plan_feed_back(id(), output.c_str(), input.c_str(), nullptr));
    }
    Plan &feed_back(const std::string &output, const std::string &input, const gs_view &start) {
        return done(gs_plan_feed_back(id(), output.c_str(), input.c_str(), &start));
    }
    /// Has a feed arrive in chunks along `axis`.
    Plan &stream(const std::string &feed, int32_t axis) { return done(gs_plan_stream(id(), feed.c_str(), axis)); }
    /// Bounds a value of the stream state that grows, for the next prepare.
    Plan &set_greatest_shape(const std::string &name, const Shape &shape) {
        return done(gs_plan_set_greatest_shape(id(), name.c_str(), shape.begin(), shape.rank()));
    }
    /// Compiles and allocates for inputs of these types, or for all whose open sizes are at most theirs.
    Prepared prepare(std::initializer_list<gs_view> inputs = {}) { return prepared(gs_plan_prepare, inputs); }
    Prepared prepare_up_to(std::initializer_list<gs_view> inputs) { return prepared(gs_plan_prepare_up_to, inputs); }

    /// Runs once. The outputs are lent until the next run, and may be its inputs.
    Plan &run(std::initializer_list<gs_view> inputs = {}) { return run(inputs.begin(), inputs.size()); }
    Plan &run(const gs_view *inputs, std::size_t count) {
        return lent(gs_plan_run(id(), inputs, static_cast<int64_t>(count), outputs_.data(), detail::count(outputs_)));
    }
    /// Runs once, and copies the results into views of writable memory.
    void run_into(std::initializer_list<gs_view> inputs, std::initializer_list<gs_view> outputs) {
        unlent(gs_plan_run_into(id(), inputs.begin(), detail::count(inputs), outputs.begin(), detail::count(outputs)));
    }
    /// Ends a streamed sequence, and lends the frames that were waiting for its end.
    Plan &finish() { return lent(gs_stream_finish(id(), outputs_.data(), detail::count(outputs_))); }
    /// An output of the last run. It throws if that is not of type T, or unless run() or finish() has just lent it.
    template <class T> View<const T> output(std::size_t index = 0) const {
        if (outputs_.at(index).dtype == 0) throw Error(GS_ERROR_INVALID_ARGUMENT, "the plan has lent no outputs");
        return View<const T>(outputs_[index]);
    }
    const std::vector<gs_view> &outputs() const noexcept { return outputs_; }
    /// From any thread: ends the run in progress, which throws.
    void cancel() const { check(gs_plan_cancel(id())); }

    /// How an output follows the streamed feeds, once the plan is prepared or has run.
    Timing timing(int64_t output = 0) const {
        Timing timing{};
        check(gs_stream_timing(id(), output, &timing.axis, &timing.frames, &timing.fed, &timing.latency));
        return timing;
    }
    /// Takes the stream back to its start.
    Plan &reset() { return done(gs_stream_reset(id())); }
    /// The names in the stream state, whose values put() and get() treat as a State's do its variables.
    std::vector<std::string> stream_state() const {
        std::string list = detail::list<std::string>(gs_stream_list, id());
        std::vector<std::string> names;
        for (std::size_t at = 0; at < list.size(); at += names.back().size() + 1) names.emplace_back(&list[at]);
        return names;
    }
    Plan &put(const std::string &name, const gs_view &value) { return done(gs_stream_put(id(), name.c_str(), &value)); }
    template <class T> std::vector<T> get(const std::string &name) const {
        return detail::copy<T>(gs_stream_info, gs_stream_copy, id(), name.c_str());
    }

private:
    Plan &done(gs_status status) { return check(status), *this; }
    /// Ends a call that may have freed what the last run lent. One that finds the plan busy has done nothing.
    Plan &unlent(gs_status status) {
        if (status != GS_ERROR_BUSY) std::fill(outputs_.begin(), outputs_.end(), gs_view{});
        return done(status);
    }
    /// Ends a call that lends outputs if it succeeds.
    Plan &lent(gs_status status) { return status == GS_OK ? *this : unlent(status); }
    Prepared prepared(decltype(gs_plan_prepare) prepare, std::initializer_list<gs_view> inputs) {
        int64_t bytes = 0;
        int32_t allocation_free = 0;
        unlent(prepare(id(), inputs.begin(), detail::count(inputs), &bytes, &allocation_free));
        return {bytes, allocation_free != 0};
    }

    std::vector<gs_view> outputs_;
};

/// A numbered scope of a state. It owns nothing. Each call that appends a node gives that node's output 0.
class Scope {
public:
    using Args = std::vector<gs_arg>;

    explicit Scope(gs_state state, int32_t id) noexcept : state_(state), id_(id) {}
    int32_t id() const noexcept { return id_; }
    int64_t size() const { return detail::result(gs_scope_size, state_, id_); }
    void forget() const { check(gs_scope_forget(state_, id_)); }

    gs_arg attach(int32_t node, const char *op, const Args &args, const Attrs &attrs = Attrs()) const {
        return check(gs_scope_attach_op(state_, id_, node, op, args.data(), detail::count(args), attrs.id())),
               gs_arg{node, 0};
    }
    gs_arg attach_while(int32_t node, Scope cond, Scope body, const Args &args) const {
        check(gs_scope_attach_while(state_, id_, node, cond.id_, body.id_, args.data(), detail::count(args)));
        return {node, 0};
    }
    gs_arg attach_if(int32_t node, Scope cond, Scope then, Scope otherwise, const Args &args) const {
        check(
            gs_scope_attach_if(state_, id_, node, cond.id_, then.id_, otherwise.id_, args.data(), detail::count(args)));
        return {node, 0};
    }
    gs_arg define_return(int32_t node, const Args &args) const {
        return check(gs_scope_define_return(state_, id_, node, args.data(), detail::count(args))), gs_arg{node, 0};
    }

private:
    gs_state state_;
    int32_t id_;
};

/// One graph, its scopes and its variable space. Its plans and tensors throw once it is destroyed.
class State : public detail::Handle<gs_state_destroy> {
public:
    State() : Handle(detail::result(gs_state_create)) {}
    /// Takes over a state of the C API.
    explicit State(gs_state id) noexcept : Handle(id) {}
    /// The same graph, with variables of its own from here on.
    State fork() const { return State(detail::result(gs_state_fork, id())); }
    /// Sets one of the GS_LIMIT_ limits.
    void set_limit(int32_t limit, int64_t value) { check(gs_state_set_limit(id(), limit, value)); }

    void import_file(const std::string &path) { check(gs_import_file(id(), path.c_str())); }
    void save_model(const std::string &folder) const { check(gs_save_model(id(), folder.c_str())); }
    void save_checkpoint(const std::string &prefix) const { check(gs_save_checkpoint(id(), prefix.c_str())); }
    void restore_checkpoint(const std::string &prefix) { check(gs_restore_checkpoint(id(), prefix.c_str())); }

    /// A plan on the named graph, to be given names.
    Plan plan() { return Plan(detail::result(gs_plan_create, id())); }
    Plan plan(const Tensors &feeds, const Tensors &fetches, const Tensors &targets = {}) {
        Plan made = plan();
        for (Tensor feed : feeds) made.feed(feed.name());
        for (Tensor fetch : fetches) made.fetch(fetch.name());
        for (Tensor target : targets) made.target(target.name());
        return made;
    }

    /// Registers an empty scope.
    Scope scope(int32_t scope) { return check(gs_scope_register(id(), scope)), Scope(id(), scope); }
    /// Plans that run scopes, and give back the first `outputs` variables.
    Plan plan_while(Scope cond, Scope body, std::size_t outputs = 1) {
        return Plan(detail::result(gs_plan_create_while, id(), cond.id(), body.id()), outputs);
    }
    Plan plan_if(Scope cond, Scope then, Scope otherwise, std::size_t outputs = 1) {
        return Plan(detail::result(gs_plan_create_if, id(), cond.id(), then.id(), otherwise.id()), outputs);
    }
    Plan plan_scope(Scope scope, std::size_t outputs = 1) {
        return Plan(detail::result(gs_plan_create_scope, id(), scope.id()), outputs);
    }

    /// The variable space. get() copies the elements, and throws unless they are of type T, which for strings is
    /// std::string.
    void put(gs_arg key, const gs_view &value) { check(gs_variable_put(id(), key.id, key.index, &value)); }
    void put(const std::string &name, const gs_view &value) {
        check(gs_variable_put_named(id(), name.c_str(), &value));
    }
    template <class T> std::vector<T> get(gs_arg key) const {
        return detail::copy<T>(gs_variable_info, gs_variable_copy, id(), key.id, key.index);
    }
    template <class T> std::vector<T> get(const std::string &name) const {
        return detail::copy<T>(gs_variable_info_named, gs_variable_copy_named, id(), name.c_str());
    }

    /// The named graph. A name that is empty is the op's, and one that is taken gets a suffix.
    Tensor find(const std::string &name) const { return made(gs_graph_find, name.c_str()); }
    Tensor op(const char *op, const Tensors &inputs, const Attrs &attrs = Attrs(), const std::string &name = "") {
        return made(gs_op_named, name.c_str(), op, ids(inputs).data(), detail::count(inputs), attrs.id());
    }
    Tensor constant(const gs_view &value, const std::string &name = "") {
        return made(gs_constant, name.c_str(), &value);
    }
    template <class T> Tensor placeholder(const std::string &name, const Shape &shape = {}) {
        return made(gs_placeholder, name.c_str(), dtype_of<T>(), shape.begin(), shape.rank());
    }
    /// A variable, which gets `value` from initialise().
    Tensor variable(const std::string &name, const gs_view &value, bool trainable = true) {
        return made(gs_variable_create_from, name.c_str(), &value, trainable);
    }
    /// Gives its first value to each variable that has none.
    void initialise() { check(gs_initialise_missing(id())); }

    /// Adds a loop. Each function is called once, on the loop's variables, and may use outer tensors.
    Tensors while_loop(const Tensors &initial, const std::function<Tensor(const Tensors &)> &cond,
                       const std::function<Tensors(const Tensors &)> &body) {
        std::vector<gs_tensor> variables(initial.size());
        check(gs_while_begin(id(), ids(initial).data(), detail::count(initial), variables.data()));
        return end_block([&] {
            check(gs_while_condition(id(), cond(tensors(variables)).id()));
            return body(tensors(variables));
        });
    }
    /// Adds a branch. Each function is called once, and a run computes only what the chosen one added.
    Tensors cond(Tensor condition, const std::function<Tensors()> &then, const std::function<Tensors()> &otherwise) {
        check(gs_cond_begin(id(), condition.id()));
        return end_block([&] {
            Tensors results = then();
            check(gs_branch_next(id(), ids(results).data(), detail::count(results)));
            return otherwise();
        });
    }

private:
    template <class Function, class... Args> Tensor made(Function function, Args... args) const {
        return Tensor(id(), detail::result(function, id(), args...));
    }
    static std::vector<gs_tensor> ids(const Tensors &tensors) {
        std::vector<gs_tensor> ids;
        for (Tensor tensor : tensors) ids.push_back(tensor.id());
        return ids;
    }
    Tensors tensors(const std::vector<gs_tensor> &ids) const {
        Tensors tensors;
        for (gs_tensor tensor : ids) tensors.emplace_back(id(), tensor);
        return tensors;
    }
    /// Ends the open block with what `build` gives, or drops it if anything throws.
    Tensors end_block(const std::function<Tensors()> &build) {
        try {
            std::vector<gs_tensor> results = ids(build()), outputs(results.size());
            check(gs_block_end(id(), "", results.data(), detail::count(results), outputs.data(), nullptr));
            return tensors(outputs);
        } catch (...) {
            gs_block_abandon(id());
            throw;
        }
    }
};

/// While it lives, the nodes that this thread adds are called name/...
class NameScope {
public:
    NameScope(const State &state, const std::string &name) : state_(state.id()) {
        check(gs_push_name_scope(state_, name.c_str()));
    }
    NameScope(const NameScope &) = delete;
    NameScope &operator=(const NameScope &) = delete;
    ~NameScope() { gs_pop_scope(state_); }

private:
    gs_state state_;
};

} // namespace gs

#endif
