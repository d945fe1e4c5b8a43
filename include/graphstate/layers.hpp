// Wired layers.
#ifndef GRAPHSTATE_LAYERS_HPP
#define GRAPHSTATE_LAYERS_HPP

#include "scope.hpp"

namespace gs {

using Widths = std::vector<int64_t>;

/// A parameter, which layers can share. In a state it is the variable of its name.
class Parameter : public detail::Handle<gs_parameter_destroy> {
public:
    using Handle::Handle;
    Parameter(const std::string &name, const gs_view &value)
        : Handle(detail::result(gs_parameter_create, name.c_str(), &value)) {}
};

/// A layer, which belongs to no state. Whatever was made with it keeps it alive.
class Layer : public detail::Handle<gs_layer_destroy> {
public:
    using Handle::Handle;
    /// One of the kinds that the library has, such as affine or lstm.
    Layer(const std::string &name, const char *kind, const Widths &in, const Widths &out, const Attrs &attrs = Attrs())
        : Handle(detail::result(gs_layer_create, name.c_str(), kind, in.data(), detail::count(in), out.data(),
                                detail::count(out), attrs.id())) {}
    /// It runs a scope, as that is now, at each step.
    Layer(const std::string &name, Scope scope, const Widths &in, const Widths &out)
        : Handle(detail::result(gs_layer_create_scope, name.c_str(), scope.state(), scope.id(), in.data(),
                                detail::count(in), out.data(), detail::count(out))) {}

    /// The text by which connections know it.
    std::string name() const { return detail::list<std::string>(gs_layer_id, id()); }
    Widths inputs() const { return detail::list<Widths>(gs_layer_inputs, id()); }
    Widths outputs() const { return detail::list<Widths>(gs_layer_outputs, id()); }
    Names sublayers() const { return detail::names(gs_layer_sublayers, id()); }
    Layer sublayer(const std::string &name) const { return made(gs_layer_sublayer, name.c_str()); }
    Names parameters() const { return detail::names(gs_layer_parameters, id()); }
    Parameter parameter(const std::string &name) const {
        return Parameter(detail::result(gs_layer_parameter, id(), name.c_str()));
    }
    double attr(const char *name) const { return detail::result<double>(gs_layer_attr, id(), name); }
    /// On this layer and on every layer under it.
    void set_attrs(const Attrs &attrs) { check(gs_layer_set_attrs(id(), attrs.id())); }

    /// Copies: with its connections' times negated; called prefix.name; with another parameter for the one named.
    Layer reversed() const { return made(gs_layer_reversed); }
    Layer prefixed(const std::string &prefix) const { return made(gs_layer_prefixed, prefix.c_str()); }
    Layer sharing(const std::string &name, const Parameter &parameter) const {
        return made(gs_layer_sharing, name.c_str(), parameter.id());
    }

private:
    template <class Function, class... Args> Layer made(Function function, Args... args) const {
        return Layer(detail::result(function, id(), args...));
    }
};

/// Layers by their names, to be wired into graph layers.
class Repository : public detail::Handle<gs_repository_destroy> {
public:
    Repository() : Handle(detail::result(gs_repository_create)) {}
    Repository &add(const Layer &layer) { return check(gs_repository_add(id(), layer.id())), *this; }
    Layer get(const std::string &name) const { return Layer(detail::result(gs_repository_get, id(), name.c_str())); }
    Names layers() const { return detail::names(gs_repository_layers, id()); }
    /// A graph layer of those that the connections name; if `prefixed`, of copies with parameters of their own.
    Layer wire(const std::string &name, const Widths &in, const Widths &out,
               const std::vector<gs_connection> &connections, bool prefixed = false) const {
        return Layer(detail::result(gs_layer_create_graph, name.c_str(), id(), in.data(), detail::count(in), out.data(),
                                    detail::count(out), connections.data(), detail::count(connections), prefixed));
    }
};

} // namespace gs

#endif
