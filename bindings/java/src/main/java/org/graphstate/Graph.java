package org.graphstate;

import java.lang.ref.Reference;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.function.ToIntFunction;
import java.util.function.UnaryOperator;
import java.util.stream.Collectors;
import org.graphstate.c.CApi;

/**
 * A state's named graph, built or imported: what it has, and ways to add to it. A name that is taken gets a suffix.
 * Open scopes, loops and branches belong to the thread that opened them.
 */
public final class Graph {
    private final State state;
    private final long id;

    Graph(State state) {
        this.state = state;
        id = state.id;
    }

    /** The count of nodes. */
    public long size() {
        return Results.number(state, size -> CApi.gs_graph_size(id, size));
    }

    /** Whether a tensor is called {@code node} or {@code node:index}. */
    public boolean has(String name) {
        return Results.flag(state, has -> CApi.gs_graph_has(id, Native.text(name), has));
    }

    /** The tensor of that name. */
    public Output find(String name) {
        return add(made -> CApi.gs_graph_find(id, Native.text(name), made));
    }

    /** Every node, in the order that they were added. */
    public List<Output> nodes() {
        return Output.list(state, (ids, room, length) -> CApi.gs_graph_nodes(id, ids, room, length));
    }

    /** The placeholders. */
    public List<Output> inputs() {
        return Output.list(state, (ids, room, length) -> CApi.gs_graph_inputs(id, ids, room, length));
    }

    /** The tensors that the graph ends in. */
    public List<Output> outputs() {
        return Output.list(state, (ids, room, length) -> CApi.gs_graph_outputs(id, ids, room, length));
    }

    /** The variables. */
    public List<Output> variables() {
        return Output.list(state, (ids, room, length) -> CApi.gs_graph_variables(id, ids, room, length));
    }

    /** The names of the signatures, in ascending order. */
    public List<String> signatureNames() {
        return Results.names(state, (text, room, length) -> CApi.gs_signature_list(id, text, room, length));
    }

    /** A signature, such as {@code serving_default}. */
    public Signature signature(String name) {
        return new Signature(state, Native.text(name));
    }

    /** Names a set of inputs and outputs, for plans and for {@link State#saveModel}. */
    public void defineSignature(String name, Map<String, Output> inputs, Map<String, Output> outputs) {
        Map<String, Output> in = Map.copyOf(inputs);
        Map<String, Output> out = Map.copyOf(outputs);
        try (Scratch scratch = new Scratch()) {
            state.check(CApi.gs_signature_define(id, Native.text(name),
                    scratch.texts(in.keySet()), scratch.texts(names(in.values())), in.size(),
                    scratch.texts(out.keySet()), scratch.texts(names(out.values())), out.size()));
        }
    }

    /**
     * The outputs that seem to be the next values of inputs, with those inputs, for {@link Plan#feedBack}. They are
     * keys of the signature; or, if its name is empty, among the graph's own ends.
     */
    public Map<String, String> statePairs(String signature) {
        List<String> names = Results.names(state, (text, room, length) ->
                CApi.gs_graph_state_pairs(id, Native.text(signature), text, room, length));
        Map<String, String> pairs = new LinkedHashMap<>();
        for (int at = 0; at < names.size(); at += 2) pairs.put(names.get(at), names.get(at + 1));
        return pairs;
    }

    /** The names of the collections, in ascending order. */
    public List<String> collectionNames() {
        return Results.names(state, (text, room, length) -> CApi.gs_collection_list(id, text, room, length));
    }

    /** The members of a collection, such as {@code trainable_variables}. */
    public List<Output> collection(String name) {
        return Output.list(
                state, (ids, room, length) -> CApi.gs_collection_tensors(id, Native.text(name), ids, room, length));
    }

    /** Appends a tensor to a collection. */
    public void collect(String name, Output tensor) {
        state.check(CApi.gs_collection_add(id, Native.text(name), tensor.id));
    }

    /** Draws these tensors and all that they need, or the whole graph. */
    public Picture picture(String... fetches) {
        try (Scratch scratch = new Scratch()) {
            return new Picture(state, created -> scratch.receive(
                    created, it -> CApi.gs_picture_of_graph(id, scratch.texts(fetches), fetches.length, it)));
        }
    }

    /** Adds one of TensorFlow's ops, and gives its first output. */
    public Output op(String op, Output... inputs) {
        return op("", op, 0, inputs);
    }

    /** The same with a name, or the op's if that is empty, and with attributes. */
    public Output op(String name, String op, Attrs attrs, Output... inputs) {
        Output output = op(name, op, attrs.id, inputs);
        Reference.reachabilityFence(attrs);
        return output;
    }

    /** Adds a constant that holds a copy of the value. */
    public Output constant(Tensor value) {
        return add(made -> Views.lend(value, view -> CApi.gs_constant(id, "", view, made)));
    }

    /** Adds a constant of rank 0: the value of the type that is nearest. */
    public Output scalar(DataType type, double value) {
        return add(made -> CApi.gs_scalar(id, type.code, value, made));
    }

    /** Adds an input. A size of -1 is unknown, and so is the rank of a null shape. */
    public Output placeholder(String name, DataType type, long... shape) {
        int rank = shape == null ? -1 : shape.length;
        return add(made -> CApi.gs_placeholder(id, Native.text(name), type.code, shape, rank, made));
    }

    /** Adds a tensor of zeros. */
    public Output zeros(DataType type, long... shape) {
        return add(made -> CApi.gs_zeros(id, type.code, shape, shape.length, made));
    }

    /** Adds a tensor of ones. */
    public Output ones(DataType type, long... shape) {
        return add(made -> CApi.gs_ones(id, type.code, shape, shape.length, made));
    }

    /** Adds a matrix with ones on its diagonal. */
    public Output eye(DataType type, long rows, long columns) {
        return add(made -> CApi.gs_eye(id, type.code, rows, columns, made));
    }

    /** Gives a tensor in another type. */
    public Output cast(Output x, DataType type) {
        return add(made -> CApi.gs_cast(id, x.id, type.code, made));
    }

    /** Adds a node that only waits for others. */
    public Output group(Output... nodes) {
        return add(made -> CApi.gs_group(id, Output.ids(List.of(nodes)), nodes.length, made));
    }

    /** Sets each element to 0 with that probability, and scales the others up. A seed of 0 means the graph's. */
    public Output dropout(Output x, Output rate, long seed) {
        return add(made -> CApi.gs_dropout(id, x.id, rate.id, seed, made));
    }

    /** Gives the rows of a table that the ids name. */
    public Output embeddingLookup(Output table, Output ids) {
        return add(made -> CApi.gs_embedding_lookup(id, table.id, ids.id, made));
    }

    /** Adds a variable, which gets a copy of the value when it is initialised. */
    public Output variable(String name, Tensor value, boolean trainable) {
        return add(made -> Views.lend(
                value, view -> CApi.gs_variable_create_from(id, Native.text(name), view, trainable ? 1 : 0, made)));
    }

    /** Adds a variable. A null initialiser means its variable scope's, or else Glorot's for floats and zeros. */
    public Output variable(String name, DataType type, long[] shape, Initialiser initialiser, boolean trainable) {
        return add(made -> Initialiser.lend(initialiser, it -> CApi.gs_variable_create(
                id, Native.text(name), type.code, shape, shape.length, it, trainable ? 1 : 0, made)));
    }

    /** Adds a node that writes to a variable, and gives the new value. */
    public Output assign(Output variable, Output x) {
        return add(made -> CApi.gs_assign(id, variable.id, x.id, made));
    }

    /** Adds a node that adds to a variable, and gives the new value. */
    public Output assignAdd(Output variable, Output x) {
        return add(made -> CApi.gs_assign_add(id, variable.id, x.id, made));
    }

    /** Adds a node that subtracts from a variable, and gives the new value. */
    public Output assignSub(Output variable, Output x) {
        return add(made -> CApi.gs_assign_sub(id, variable.id, x.id, made));
    }

    /** Calls {@code build}, whose nodes are called {@code name/...}. */
    public <T> T nameScope(String name, Supplier<T> build) {
        return scoped(CApi.gs_push_name_scope(id, Native.text(name)), build);
    }

    /** The same for variables too. With reuse, one that exists is given back. The initialiser may be null. */
    public <T> T variableScope(String name, boolean reuse, Initialiser initialiser, Supplier<T> build) {
        int pushed = Initialiser.lend(
                initialiser, it -> CApi.gs_push_variable_scope(id, Native.text(name), reuse ? 1 : 0, it));
        return scoped(pushed, build);
    }

    /** Calls {@code build}, whose nodes run after these. */
    public <T> T after(List<Output> nodes, Supplier<T> build) {
        long[] ids = Output.ids(nodes);
        return scoped(CApi.gs_push_dependencies(id, ids, ids.length), build);
    }

    /** Adds a loop. Each function is called once, on the loop's variables, and may use outer tensors. */
    public List<Output> whileLoop(
            List<Output> initial, Function<List<Output>, Output> condition, UnaryOperator<List<Output>> body) {
        long[] ids = Output.ids(initial);
        List<Output> variables = addSeveral(ids.length, made -> CApi.gs_while_begin(id, ids, ids.length, made));
        return endBlock(() -> {
            state.check(CApi.gs_while_condition(id, condition.apply(variables).id));
            return body.apply(variables);
        });
    }

    /** Adds a branch. Each function is called once, and a run computes only what the chosen one added. */
    public List<Output> cond(Output condition, Supplier<List<Output>> then, Supplier<List<Output>> otherwise) {
        List<Supplier<List<Output>>> branches = List.of(then, otherwise);
        state.check(CApi.gs_cond_begin(id, condition.id));
        return endBranches(branches);
    }

    /** The same by an int32. One that is out of range chooses the last. */
    public List<Output> switchCase(Output index, List<Supplier<List<Output>>> branches) {
        state.check(CApi.gs_case_begin(id, index.id));
        return endBranches(branches);
    }

    /** Adds the nodes that run a layer, on these inputs or on new placeholders. */
    public void addNetwork(String name, Layer layer, Attrs attrs, Output... inputs) {
        long[] ids = Output.ids(List.of(inputs));
        state.check(CApi.gs_network_add(id, Native.text(name), layer.id, ids, ids.length, attrs.id));
        Reference.reachabilityFence(layer);
        Reference.reachabilityFence(attrs);
    }

    /** Adds the gradient of the sum of all the elements of {@code ys} with respect to each of {@code xs}. */
    public List<Output> gradients(List<Output> ys, List<Output> xs) {
        return gradients(ys, null, xs);
    }

    /** The same, with a tensor for each of {@code ys} by which its elements count in the sum. */
    public List<Output> gradients(List<Output> ys, List<Output> weights, List<Output> xs) {
        long[] of = Output.ids(ys);
        long[] by = weights == null ? null : Output.ids(weights);
        long[] to = Output.ids(xs);
        if (by != null) expectPairs(of, by, "each of the ys needs one weight");
        return addSeveral(to.length, made -> CApi.gs_gradients(id, of, by, of.length, to, to.length, made));
    }

    /** Brings tensors within a limit. */
    public List<Output> clip(Clip kind, double limit, List<Output> tensors) {
        long[] ids = Output.ids(tensors);
        return addSeveral(ids.length, made -> CApi.gs_clip(id, kind.code, limit, ids, ids.length, made));
    }

    /** Adds {@code rate * factor ^ (step / steps)}. On a staircase, the exponent is rounded down. */
    public Output exponentialDecay(Output rate, Output step, long steps, double factor, boolean staircase) {
        return add(made -> CApi.gs_exponential_decay(id, rate.id, step.id, steps, factor, staircase ? 1 : 0, made));
    }

    /** The int64 variable {@code global_step}, which is made if there is none. */
    public Output globalStep() {
        return add(made -> CApi.gs_global_step(id, made));
    }

    /** Makes the random ops and initialisers that are added from now on repeatable. */
    public void setSeed(long seed) {
        state.check(CApi.gs_graph_set_seed(id, seed));
    }

    /** While it is on, each op is computed as it is added, for {@link Output#value}. */
    public void setEager(boolean on) {
        state.check(CApi.gs_graph_set_eager(id, on ? 1 : 0));
    }

    /** Whether eager mode is on. */
    public boolean isEager() {
        return Results.flag(state, on -> CApi.gs_graph_is_eager(id, on));
    }

    /** Drops all but the first {@code size} nodes. */
    public void rewind(long size) {
        state.check(CApi.gs_graph_rewind(id, size));
    }

    /** Drops every node, collection and signature. */
    public void reset() {
        state.check(CApi.gs_graph_reset(id));
    }

    static void expectPairs(long[] first, long[] second, String rule) {
        if (first.length != second.length) throw new GraphStateException(CApi.GS_ERROR_INVALID_ARGUMENT, rule);
    }

    private static List<String> names(Collection<Output> outputs) {
        return outputs.stream().map(Output::name).collect(Collectors.toList());
    }

    private Output op(String name, String op, long attrs, Output[] inputs) {
        long[] ids = Output.ids(List.of(inputs));
        return add(made -> CApi.gs_op_named(id, Native.text(name), Native.text(op), ids, ids.length, attrs, made));
    }

    private Output add(ToIntFunction<long[]> call) {
        return addSeveral(1, call).get(0);
    }

    private List<Output> addSeveral(int count, ToIntFunction<long[]> call) {
        long[] made = new long[count];
        state.check(call.applyAsInt(made));
        return Output.of(state, made);
    }

    private <T> T scoped(int pushed, Supplier<T> build) {
        state.check(pushed);
        try {
            return build.get();
        } finally {
            CApi.gs_pop_scope(id);
        }
    }

    private List<Output> endBranches(List<Supplier<List<Output>>> branches) {
        return endBlock(() -> {
            for (int branch = 0; branch + 1 < branches.size(); branch++) {
                long[] results = Output.ids(branches.get(branch).get());
                state.check(CApi.gs_branch_next(id, results, results.length));
            }
            return branches.get(branches.size() - 1).get();
        });
    }

    /** Ends the open block with what {@code build} gives, or drops it if anything is thrown. */
    private List<Output> endBlock(Supplier<List<Output>> build) {
        try {
            long[] results = Output.ids(build.get());
            return addSeveral(results.length, made -> CApi.gs_block_end(id, "", results, results.length, made, null));
        } catch (Throwable error) {
            CApi.gs_block_abandon(id);
            throw error;
        }
    }
}
