// The attributes of an op or a layer.
#ifndef GRAPHSTATE_ATTRS_HPP
#define GRAPHSTATE_ATTRS_HPP

#include "detail.hpp"

namespace gs {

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
    Attrs &set(const char *name, std::initializer_list<int64_t> values) { return set_ints(name, values); }
    Attrs &set_ints(const char *name, const std::vector<int64_t> &values) {
        return done(gs_attrs_set_ints(id(), name, values.data(), detail::count(values)));
    }
    Attrs &set_floats(const char *name, const std::vector<float> &values) {
        return done(gs_attrs_set_floats(id(), name, values.data(), detail::count(values)));
    }
    Attrs &set_bools(const char *name, const std::vector<bool> &values) {
        std::vector<int32_t> flags(values.begin(), values.end());
        return done(gs_attrs_set_bools(id(), name, flags.data(), detail::count(flags)));
    }
    Attrs &set_strings(const char *name, const Names &values) {
        return done(gs_attrs_set_strings(id(), name, detail::texts(values).data(), detail::count(values)));
    }
    Attrs &set_types(const char *name, const std::vector<int32_t> &dtypes) {
        return done(gs_attrs_set_types(id(), name, dtypes.data(), detail::count(dtypes)));
    }
    Attrs &set_shapes(const char *name, const std::vector<Shape> &shapes) {
        std::vector<int64_t> sizes;
        std::vector<int32_t> ranks;
        for (const Shape &shape : shapes) {
            sizes.insert(sizes.end(), shape.begin(), shape.end());
            ranks.push_back(shape.rank());
        }
        return done(gs_attrs_set_shapes(id(), name, sizes.data(), ranks.data(), detail::count(ranks)));
    }
    Attrs &set_tensors(const char *name, std::initializer_list<gs_view> values) {
        return done(gs_attrs_set_tensors(id(), name, values.begin(), detail::count(values)));
    }
    Attrs &set_type(const char *name, int32_t dtype) { return done(gs_attrs_set_type(id(), name, dtype)); }
    Attrs &set_shape(const char *name, const Shape &shape) {
        return done(gs_attrs_set_shape(id(), name, shape.begin(), shape.rank()));
    }
    Attrs &set_tensor(const char *name, const gs_view &value) { return done(gs_attrs_set_tensor(id(), name, &value)); }

private:
    Attrs &done(gs_status status) { return check(status), *this; }
};

} // namespace gs

#endif
