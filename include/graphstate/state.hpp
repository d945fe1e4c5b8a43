// States: their files, variables, named graph and plans.
#ifndef GRAPHSTATE_STATE_HPP
#define GRAPHSTATE_STATE_HPP

#include <map>

#include "layers.hpp"
#include "plan.hpp"

namespace gs {

/// An input or an output of a signature, with the type that the signature declares.
struct Port {
    std::string key;
    Tensor tensor;
    TensorType type;
};

/// Each side is in order of key.
struct Signature {
    std::vector<Port> inputs, outputs;
};

/// An output that seems to be the next value of an input.
struct StatePair {
    std::string output, input;
};

/// The count of the variable space's entries that have a value, and the bytes of their elements.
struct Totals {
    int64_t entries, bytes;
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
    int64_t limit(int32_t limit) const { return detail::result(gs_state_limit, id(), limit); }
    int64_t memory_used() const { return detail::result(gs_state_memory_used, id()); }

    /// Adds a model. Tags choose a SavedModel's meta graph. A prefix and / go before every name.
    void import_file(const std::string &path, const Names &tags = {}, const std::string &prefix = "") {
        std::vector<const char *> list = detail::texts(tags);
        check(prefix.empty()
                  ? gs_import_file_tagged(id(), path.c_str(), list.data(), detail::count(list))
                  : gs_import_file_prefixed(id(), path.c_str(), prefix.c_str(), list.data(), detail::count(list)));
    }
    /// Adds an ONNX model or a GraphDef from its bytes.
    void import_memory(std::string_view model, const std::string &prefix = "") {
        check(prefix.empty() ? gs_import_memory(id(), model.data(), detail::count(model))
                             : gs_import_memory_prefixed(id(), model.data(), detail::count(model), prefix.c_str()));
    }
    /// Adds a SavedModel, or an ONNX model with external data, from its files' names within its folder and their bytes.
    void import_files(const std::map<std::string, std::string_view> &files, const Names &tags = {}) {
        std::vector<const char *> names;
        std::vector<const void *> data;
        std::vector<int64_t> sizes;
        for (const auto &[name, bytes] : files) {
            names.push_back(name.c_str());
            data.push_back(bytes.data());
            sizes.push_back(detail::count(bytes));
        }
        check(gs_import_memory_files(id(), names.data(), data.data(), sizes.data(), detail::count(files),
                                     detail::texts(tags).data(), detail::count(tags)));
    }
    /// A GraphDef of what `fetches` need, or of every node. `flags` is a sum of GS_EXPORT_ flags.
    void export_file(const std::string &path, int32_t flags = 0, const Names &fetches = {}) const {
        check(gs_export_file(id(), flags, detail::texts(fetches).data(), detail::count(fetches), path.c_str()));
    }
    std::string export_memory(int32_t flags = 0, const Names &fetches = {}) const {
        return detail::list<std::string>(gs_export_memory, id(), flags, detail::texts(fetches).data(),
                                         detail::count(fetches));
    }
    void save_model(const std::string &folder) const { check(gs_save_model(id(), folder.c_str())); }
    void save_checkpoint(const std::string &prefix) const { check(gs_save_checkpoint(id(), prefix.c_str())); }
    void restore_checkpoint(const std::string &prefix) { check(gs_restore_checkpoint(id(), prefix.c_str())); }

    /// A plan on the named graph, to be given names.
    Plan plan() { return Plan(detail::result(gs_plan_create, id())); }
    Plan plan(const Tensors &feeds, const Tensors &fetches, const Tensors &targets = {}) {
        Plan made = plan();
        for (Tensor feed : feeds) made.feed(feed);
        for (Tensor fetch : fetches) made.fetch(fetch);
        for (Tensor target : targets) made.target(target);
        return made;
    }

    /// Registers an empty scope.
    Scope scope(int32_t scope) { return check(gs_scope_register(id(), scope)), Scope(id(), scope); }
    bool has_scope(int32_t scope) const { return detail::flag(gs_scope_has, id(), scope); }
    std::vector<Scope> scopes() const {
        std::vector<Scope> scopes;
        for (int32_t scope : detail::list<std::vector<int32_t>>(gs_scope_list, id())) scopes.emplace_back(id(), scope);
        return scopes;
    }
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
    TensorType type_of(gs_arg key) const { return detail::info(gs_variable_info, id(), key.id, key.index); }
    TensorType type_of(const std::string &name) const {
        return detail::info(gs_variable_info_named, id(), name.c_str());
    }
    bool has(gs_arg key) const { return detail::flag(gs_variable_has, id(), key.id, key.index); }
    bool has(const std::string &name) const { return detail::flag(gs_variable_has_named, id(), name.c_str()); }
    void drop(gs_arg key) { check(gs_variable_drop(id(), key.id, key.index)); }
    void drop(const std::string &name) { check(gs_variable_drop_named(id(), name.c_str())); }
    /// Makes an external variable and a name one entry.
    void set_name(gs_arg key, const std::string &name) {
        check(gs_variable_set_name(id(), key.id, key.index, name.c_str()));
    }
    std::string name_of(gs_arg key) const {
        return detail::list<std::string>(gs_variable_name, id(), key.id, key.index);
    }
    /// The entries that have a value, by key and by name.
    std::vector<gs_arg> variable_keys() const { return detail::list<std::vector<gs_arg>>(gs_variable_list, id()); }
    Names variable_names() const { return detail::names(gs_variable_list_named, id()); }
    Totals totals() const {
        Totals totals{};
        check(gs_variable_totals(id(), &totals.entries, &totals.bytes));
        return totals;
    }

    /// What the named graph has. Its inputs are its placeholders, and its outputs the tensors that it ends in.
    int64_t size() const { return detail::result(gs_graph_size, id()); }
    bool has_tensor(const std::string &name) const { return detail::flag(gs_graph_has, id(), name.c_str()); }
    Tensor find(const std::string &name) const { return made(gs_graph_find, name.c_str()); }
    Tensors nodes() const { return Tensor::listed(id(), gs_graph_nodes); }
    Tensors inputs() const { return Tensor::listed(id(), gs_graph_inputs); }
    Tensors outputs() const { return Tensor::listed(id(), gs_graph_outputs); }
    Tensors variables() const { return Tensor::listed(id(), gs_graph_variables); }
    Names collection_names() const { return detail::names(gs_collection_list, id()); }
    Tensors collection(const std::string &name) const {
        return Tensor::listed(id(), gs_collection_tensors, name.c_str());
    }
    Names signature_names() const { return detail::names(gs_signature_list, id()); }
    Signature signature(const std::string &name = "serving_default") const {
        return {ports(name.c_str(), GS_SIGNATURE_INPUTS), ports(name.c_str(), GS_SIGNATURE_OUTPUTS)};
    }
    /// Proposals for Plan::feed_back, as keys of a signature; or, if its name is empty, among the graph's own ends.
    std::vector<StatePair> state_pairs(const std::string &signature = "serving_default") const {
        Names names = detail::names(gs_graph_state_pairs, id(), signature.c_str());
        std::vector<StatePair> pairs;
        for (std::size_t at = 0; at < names.size(); at += 2) pairs.push_back({names[at], names[at + 1]});
        return pairs;
    }
    /// These tensors and all that they need, or the whole graph.
    Picture picture(const Names &fetches = {}) const {
        return Picture(
            detail::result(gs_picture_of_graph, id(), detail::texts(fetches).data(), detail::count(fetches)));
    }

    /// Adding to the named graph. A name that is empty is the op's, and one that is taken gets a suffix.
    Tensor op(const char *op, const Tensors &inputs, const Attrs &attrs = Attrs(), const std::string &name = "") {
        return made(gs_op_named, name.c_str(), op, detail::ids(inputs).data(), detail::count(inputs), attrs.id());
    }
    Tensor constant(const gs_view &value, const std::string &name = "") {
        return made(gs_constant, name.c_str(), &value);
    }
    template <class T> Tensor placeholder(const std::string &name, const Shape &shape = {}) {
        return made(gs_placeholder, name.c_str(), dtype_of<T>(), shape.begin(), shape.rank());
    }
    template <class T> Tensor zeros(const Shape &shape) {
        return made(gs_zeros, dtype_of<T>(), shape.begin(), shape.rank());
    }
    template <class T> Tensor ones(const Shape &shape) {
        return made(gs_ones, dtype_of<T>(), shape.begin(), shape.rank());
    }
    template <class T> Tensor eye(int64_t rows, int64_t columns) {
        return made(gs_eye, dtype_of<T>(), rows, columns);
    }
    /// A node that only waits for others.
    Tensor group(const Tensors &nodes) { return made(gs_group, detail::ids(nodes).data(), detail::count(nodes)); }
    void collect(const std::string &collection, Tensor tensor) {
        check(gs_collection_add(id(), collection.c_str(), tensor.id()));
    }
    void define_signature(const std::string &name, const std::map<std::string, Tensor> &inputs,
                          const std::map<std::string, Tensor> &outputs) {
        Names in_keys, in, out_keys, out;
        for (const auto &[key, tensor] : inputs) in_keys.push_back(key), in.push_back(tensor.name());
        for (const auto &[key, tensor] : outputs) out_keys.push_back(key), out.push_back(tensor.name());
        using detail::count, detail::texts;
        check(gs_signature_define(id(), name.c_str(), texts(in_keys).data(), texts(in).data(), count(in),
                                  texts(out_keys).data(), texts(out).data(), count(out)));
    }
    /// Adds the nodes that run a layer, on `inputs` or on new placeholders, as gs_network_add does.
    void add_network(const std::string &name, const Layer &layer, const Tensors &inputs = {},
                     const Attrs &attrs = Attrs()) {
        std::vector<gs_tensor> ids = detail::ids(inputs);
        check(gs_network_add(id(), name.c_str(), layer.id(), ids.data(), detail::count(ids), attrs.id()));
    }
    /// Makes the random ops and initialisers that are added from now on repeatable.
    void set_seed(int64_t seed) { check(gs_graph_set_seed(id(), seed)); }
    /// While it is on, each op is computed as it is added, for Tensor::value.
    void set_eager(bool on = true) { check(gs_graph_set_eager(id(), on)); }
    bool is_eager() const { return detail::flag(gs_graph_is_eager, id()); }
    /// Drops all but the first `size` nodes; or all, with the collections and signatures.
    void rewind(int64_t size) { check(gs_graph_rewind(id(), size)); }
    void reset_graph() { check(gs_graph_reset(id())); }

    /// A variable, which gets `value` from initialise().
    Tensor variable(const std::string &name, const gs_view &value, bool trainable = true) {
        return made(gs_variable_create_from, name.c_str(), &value, trainable);
    }
    /// One that gets its value from an initialiser: this one, else its variable scope's, else Glorot's or zeros.
    template <class T>
    Tensor variable(const std::string &name, const Shape &shape, std::optional<gs_initialiser> initialiser = {},
                    bool trainable = true) {
        return made(gs_variable_create, name.c_str(), dtype_of<T>(), shape.begin(), shape.rank(),
                    initialiser ? &*initialiser : nullptr, trainable);
    }
    Tensor global_step() { return made(gs_global_step); }
    /// Gives its first value to each variable that has none; to these; or to all.
    void initialise() { check(gs_initialise_missing(id())); }
    void initialise(const Tensors &variables) {
        check(gs_initialise(id(), detail::ids(variables).data(), detail::count(variables)));
    }
    void initialise_all() { check(gs_initialise_all(id())); }

    /// Adds a loop. Each function is called once, on the loop's variables, and may use outer tensors.
    Tensors while_loop(const Tensors &initial, const std::function<Tensor(const Tensors &)> &cond,
                       const std::function<Tensors(const Tensors &)> &body) {
        std::vector<gs_tensor> variables(initial.size());
        check(gs_while_begin(id(), detail::ids(initial).data(), detail::count(initial), variables.data()));
        return end_block([&] {
            check(gs_while_condition(id(), cond(Tensor::of(id(), variables)).id()));
            return body(Tensor::of(id(), variables));
        });
    }
    /// Adds a branch. Each function is called once, and a run computes only what the chosen one added.
    Tensors cond(Tensor condition, const std::function<Tensors()> &then, const std::function<Tensors()> &otherwise) {
        check(gs_cond_begin(id(), condition.id()));
        return end_branches({then, otherwise});
    }
    /// The same by an int32. One that is out of range chooses the last.
    Tensors switch_case(Tensor index, const std::vector<std::function<Tensors()>> &branches) {
        if (branches.empty()) throw Error(GS_ERROR_INVALID_ARGUMENT, "there are no branches");
        check(gs_case_begin(id(), index.id()));
        return end_branches(branches);
    }

private:
    template <class Function, class... Args> Tensor made(Function function, Args... args) const {
        return Tensor(id(), detail::result(function, id(), args...));
    }
    std::vector<Port> ports(const char *signature, int32_t side) const {
        Names keys = detail::names(gs_signature_keys, id(), signature, side);
        std::vector<Port> ports;
        for (Tensor tensor : Tensor::listed(id(), gs_signature_tensors, signature, side)) {
            TensorType type = detail::type(gs_signature_type, id(), signature, side, detail::count(ports));
            ports.push_back({keys.at(ports.size()), tensor, type});
        }
        return ports;
    }
    Tensors end_branches(const std::vector<std::function<Tensors()>> &branches) {
        return end_block([&] {
            for (std::size_t branch = 0; branch + 1 < branches.size(); branch++) {
                Tensors results = branches[branch]();
                check(gs_branch_next(id(), detail::ids(results).data(), detail::count(results)));
            }
            return branches.back()();
        });
    }
    /// Ends the open block with what `build` gives, or drops it if anything throws.
    Tensors end_block(const std::function<Tensors()> &build) {
        try {
            std::vector<gs_tensor> results = detail::ids(build()), outputs(results.size());
            check(gs_block_end(id(), "", results.data(), detail::count(results), outputs.data(), nullptr));
            return Tensor::of(id(), outputs);
        } catch (...) {
            gs_block_abandon(id());
            throw;
        }
    }
};

namespace detail {

/// Pops the scope that a C call has just pushed.
class OpenScope {
public:
    OpenScope(const State &state, gs_status pushed) : state_(state.id()) { check(pushed); }
    OpenScope(const OpenScope &) = delete;
    OpenScope &operator=(const OpenScope &) = delete;
    ~OpenScope() { gs_pop_scope(state_); }

private:
    gs_state state_;
};

} // namespace detail

/// While it lives, the nodes that this thread adds are called name/...
struct NameScope : private detail::OpenScope {
    NameScope(const State &state, const std::string &name)
        : OpenScope(state, gs_push_name_scope(state.id(), name.c_str())) {}
};

/// The same for variables too. With `reuse`, a variable that exists is given back.
struct VariableScope : private detail::OpenScope {
    VariableScope(const State &state, const std::string &name, bool reuse = false,
                  std::optional<gs_initialiser> initialiser = {})
        : OpenScope(state,
                    gs_push_variable_scope(state.id(), name.c_str(), reuse, initialiser ? &*initialiser : nullptr)) {}
};

/// While it lives, the nodes that this thread adds run after these.
struct Dependencies : private detail::OpenScope {
    Dependencies(const State &state, const Tensors &nodes)
        : OpenScope(state, gs_push_dependencies(state.id(), detail::ids(nodes).data(), detail::count(nodes))) {}
};

} // namespace gs

#endif
