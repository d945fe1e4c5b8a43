// Tensors of the named graph, and the operators that add to it.
#ifndef GRAPHSTATE_TENSOR_HPP
#define GRAPHSTATE_TENSOR_HPP

#include <cmath>

#include "detail.hpp"

namespace gs {

class Tensor;
using Tensors = std::vector<Tensor>;

/// One of the GS_ATTR_ kinds, and the count of values.
struct AttrKind {
    int32_t kind;
    int64_t count;
};

/// A tensor of a state's named graph, or the node that gives it. It owns nothing, and is cheap to copy.
class Tensor {
public:
    explicit Tensor(gs_state state, gs_tensor id) noexcept : state_(state), id_(id) {}
    gs_state state() const noexcept { return state_; }
    gs_tensor id() const noexcept { return id_; }
    /// As node:index.
    std::string name() const { return detail::list<std::string>(gs_tensor_name, state_, id_); }
    TensorType type() const { return detail::type(gs_tensor_type, state_, id_); }
    int32_t dtype() const { return type().dtype; }
    /// Throws if the rank is not known.
    Shape shape() const {
        if (std::optional<Shape> known = type().shape) return *known;
        throw Error(GS_ERROR_SHAPE, "the rank of " + name() + " is not known");
    }
    /// The numbers of a tensor that was computed eagerly, of a constant, or of one that needs no placeholder. Its shape
    /// must be known.
    template <class T> std::vector<T> value() const {
        static_assert(dtype_of<T>() != GS_STRING, "fetch strings with a plan");
        Shape known = shape();
        if (dtype() != dtype_of<T>()) throw Error(GS_ERROR_DTYPE, name() + " has another dtype");
        if (std::count(known.begin(), known.end(), -1)) throw Error(GS_ERROR_SHAPE, name() + " has an unknown size");
        std::vector<std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>> values(known.size());
        check(gs_tensor_copy(state_, id_, values.data(), static_cast<int64_t>(values.size() * sizeof values[0])));
        return std::vector<T>(values.begin(), values.end());
    }

    /// Its node's name and op, inputs and outputs, and the nodes that it waits for.
    std::string node_name() const { return detail::list<std::string>(gs_node_name, state_, id_); }
    std::string op() const { return detail::list<std::string>(gs_node_op, state_, id_); }
    Tensors inputs() const { return listed(state_, gs_node_inputs, id_); }
    Tensors outputs() const { return listed(state_, gs_node_outputs, id_); }
    Tensors controls() const { return listed(state_, gs_node_controls, id_); }
    Tensor output(std::size_t index) const { return outputs().at(index); }

    /// The attributes that are set on its node. The others have their op's defaults. `index` chooses in a list.
    Names attr_names() const { return detail::names(gs_node_attr_list, state_, id_); }
    AttrKind attr_kind(const char *name) const {
        AttrKind kind{};
        check(gs_node_attr_kind(state_, id_, name, &kind.kind, &kind.count));
        return kind;
    }
    /// Integers, flags or dtypes.
    std::vector<int64_t> attr_ints(const char *name) const {
        return detail::list<std::vector<int64_t>>(gs_node_attr_ints, state_, id_, name);
    }
    std::vector<float> attr_floats(const char *name) const {
        return detail::list<std::vector<float>>(gs_node_attr_floats, state_, id_, name);
    }
    std::string attr_string(const char *name, int64_t index = 0) const {
        return detail::list<std::string>(gs_node_attr_string, state_, id_, name, index);
    }
    std::optional<Shape> attr_shape(const char *name, int64_t index = 0) const {
        return detail::shape(gs_node_attr_shape, state_, id_, name, index);
    }

    /// Gives its node exactly this name. A node that has it gets a suffix.
    Tensor rename(const std::string &name) const { return check(gs_graph_put(state_, name.c_str(), id_)), *this; }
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

    /// Tensors of a state, from the C API's ids, or from a C function that lists some.
    static Tensors of(gs_state state, const std::vector<gs_tensor> &ids) {
        Tensors tensors;
        for (gs_tensor id : ids) tensors.emplace_back(state, id);
        return tensors;
    }
    template <class Function, class... Args> static Tensors listed(gs_state state, Function function, Args... args) {
        return of(state, detail::list<std::vector<gs_tensor>>(function, state, args...));
    }

private:
    template <class Function, class... Args> Tensor made(Function function, Args... args) const {
        return Tensor(state_, detail::result(function, state_, args...));
    }

    gs_state state_;
    gs_tensor id_;
};

namespace detail {

inline std::vector<gs_tensor> ids(const Tensors &tensors) {
    std::vector<gs_tensor> ids;
    for (Tensor tensor : tensors) ids.push_back(tensor.id());
    return ids;
}

} // namespace detail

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


/// Sets each element to 0 with probability `rate`, and scales the others up. A seed of 0 means the graph's.
inline Tensor dropout(Tensor x, Tensor rate, int64_t seed = 0) {
    return Tensor(x.state(), detail::result(gs_dropout, x.state(), x.id(), rate.id(), seed));
}

/// The rows of `table` that `rows` name.
inline Tensor embedding_lookup(Tensor table, Tensor rows) {
    return Tensor(table.state(), detail::result(gs_embedding_lookup, table.state(), table.id(), rows.id()));
}

} // namespace gs

#endif
