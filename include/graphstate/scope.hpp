// Numbered scopes.
#ifndef GRAPHSTATE_SCOPE_HPP
#define GRAPHSTATE_SCOPE_HPP

#include "attrs.hpp"

namespace gs {

/// A numbered scope of a state. It owns nothing. Each call that appends a node gives that node's output 0.
class Scope {
public:
    using Args = std::vector<gs_arg>;

    explicit Scope(gs_state state, int32_t id) noexcept : state_(state), id_(id) {}
    gs_state state() const noexcept { return state_; }
    int32_t id() const noexcept { return id_; }
    int64_t size() const { return detail::result(gs_scope_size, state_, id_); }
    /// The ids of its nodes, in the order that they run.
    std::vector<int32_t> nodes() const { return detail::list<std::vector<int32_t>>(gs_scope_nodes, state_, id_); }
    /// A node's op, or while, if, scope or return.
    std::string op_of(int32_t node) const { return detail::list<std::string>(gs_scope_node_op, state_, node); }
    /// Sets whether runs leave the last values of a node in the variable space.
    void keep(int32_t node, bool keep = true) const { check(gs_scope_keep(state_, node, keep)); }
    void forget() const { check(gs_scope_forget(state_, id_)); }

    gs_arg attach(int32_t node, const char *op, const Args &args, const Attrs &attrs = Attrs()) const {
        return check(gs_scope_attach_op(state_, id_, node, op, args.data(), detail::count(args), attrs.id())),
               gs_arg{node, 0};
    }
    /// By libnd4j's op type and number.
    gs_arg attach(int32_t node, int32_t type, int32_t number, const Args &args, const Attrs &attrs = Attrs()) const {
        check(gs_scope_attach_numbered(state_, id_, node, type, number, args.data(), detail::count(args), attrs.id()));
        return {node, 0};
    }
    gs_arg attach_scope(int32_t node, Scope inner, const Args &args) const {
        check(gs_scope_attach_scope(state_, id_, node, inner.id_, args.data(), detail::count(args)));
        return {node, 0};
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

} // namespace gs

#endif
