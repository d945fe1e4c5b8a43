package org.graphstate;

import java.lang.ref.Reference;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Set;
import java.util.WeakHashMap;
import java.util.function.ToIntFunction;
import org.bytedeco.javacpp.BytePointer;
import org.bytedeco.javacpp.Pointer;
import org.graphstate.c.CApi;
import org.graphstate.c.gs_arg;

/** A graph, its scopes and its variables. Any thread may call any method. Closing it closes its plans. */
public final class State extends Handle {
    private final Set<Plan> plans = Collections.newSetFromMap(new WeakHashMap<>());

    /** An empty state. */
    public State() {
        this(CApi::gs_state_create);
    }

    private State(ToIntFunction<long[]> create) {
        super(create, CApi::gs_state_destroy);
    }

    /** The native library's version, as {@code major.minor.patch}. */
    public static String version() {
        return CApi.gs_version();
    }

    /** Sets whether the library may make machine code, for the whole process. */
    public static void setJitEnabled(boolean on) {
        GraphStateException.check(CApi.gs_jit_set_enabled(on ? 1 : 0));
    }

    /** Sets one of the {@code GS_LIMIT_} limits of {@link CApi}. */
    public void setLimit(int limit, long value) {
        check(CApi.gs_state_set_limit(id, limit, value));
    }

    /** The value of one of those limits. */
    public long limit(int limit) {
        return Results.number(this, value -> CApi.gs_state_limit(id, limit, value));
    }

    /** The bytes that count against the limit on memory. */
    public long memoryUsed() {
        return Results.number(this, bytes -> CApi.gs_state_memory_used(id, bytes));
    }

    /** The named graph, to read or to add to. */
    public Graph graph() {
        return new Graph(this);
    }

    /** As {@link #importFile(Path, String...)}, with the prefix and {@code /} before every name. */
    public void importFile(String prefix, Path path, String... tags) {
        try (Scratch scratch = new Scratch()) {
            check(CApi.gs_import_file_prefixed(
                    id, path.toString(), Native.text(prefix), scratch.texts(tags), tags.length));
        }
    }

    /** Adds an ONNX model or a GraphDef from memory, with the prefix and {@code /} before every name. */
    public void importBytes(String prefix, byte[] model) {
        try (Scratch scratch = new Scratch()) {
            Pointer data = scratch.arrays(List.of(model)).get(0);
            check(CApi.gs_import_memory_prefixed(id, data, model.length, Native.text(prefix)));
        }
    }

    /** Adds an ONNX model, a GraphDef, a {@code .meta} file or a SavedModel. Any tags choose the meta graph. */
    public void importFile(Path path, String... tags) {
        try (Scratch scratch = new Scratch()) {
            check(CApi.gs_import_file_tagged(id, path.toString(), scratch.texts(tags), tags.length));
        }
    }

    /** Adds a model from the class path, as {@link ModelFiles#fromResource(String)} finds it. */
    public void importResource(String name, String... tags) {
        importModel(ModelFiles.fromResource(name), tags);
    }

    /** Adds a model from memory. */
    public void importModel(ModelFiles model, String... tags) {
        check(model.importInto(id, tags));
    }

    /** Runs the initialiser of every variable that has one. */
    public void initialise() {
        check(CApi.gs_initialise_all(id));
    }

    /** Runs the initialisers of these variables, in order. */
    public void initialise(List<Output> variables) {
        long[] ids = Output.ids(variables);
        check(CApi.gs_initialise(id, ids, ids.length));
    }

    /** Runs the initialisers of the variables that have no value yet, and so keeps imported weights. */
    public void initialiseMissing() {
        check(CApi.gs_initialise_missing(id));
    }

    /** Writes a GraphDef of what the fetches need, or of every node. The flags are a sum of {@code GS_EXPORT_} ones. */
    public void exportFile(Path path, int flags, String... fetches) {
        try (Scratch scratch = new Scratch()) {
            check(CApi.gs_export_file(id, flags, scratch.texts(fetches), fetches.length, path.toString()));
        }
    }

    /** As {@link #exportFile}, to memory. */
    public byte[] exportBytes(int flags, String... fetches) {
        try (Scratch scratch = new Scratch()) {
            Results.Listing<Pointer> export = (buffer, room, length) -> scratch.receive(length, it ->
                    CApi.gs_export_memory(id, flags, scratch.texts(fetches), fetches.length, buffer, room, it));
            return Results.list(this, export, scratch::allocate, (buffer, length) -> {
                byte[] bytes = new byte[length];
                new BytePointer(buffer).get(bytes);
                return bytes;
            });
        }
    }

    /** Writes the graph's variables as a TensorFlow checkpoint. */
    public void saveCheckpoint(Path prefix) {
        check(CApi.gs_save_checkpoint(id, prefix.toString()));
    }

    /** Gives the graph's variables their values in a checkpoint. */
    public void restoreCheckpoint(Path prefix) {
        check(CApi.gs_restore_checkpoint(id, prefix.toString()));
    }

    /** Writes the graph, its signatures and its variables as a SavedModel. */
    public void saveModel(Path folder) {
        check(CApi.gs_save_model(id, folder.toString()));
    }

    /**
     * A state for an independent stream: the same graph and values, and variables of its own from here on. It shares
     * this one's programs and weights, and may outlive it.
     */
    public State fork() {
        State fork = new State(created -> CApi.gs_state_fork(id, created));
        Reference.reachabilityFence(this);
        return fork;
    }

    /** A plan on the named graph. Name its feeds, fetches and targets next. */
    public Plan plan() {
        return adopt(false, created -> CApi.gs_plan_create(id, created));
    }

    /** Makes an empty scope, with any number that is not in use. */
    public Scope newScope(int number) {
        check(CApi.gs_scope_register(id, number));
        return new Scope(this, number);
    }

    /** A scope that exists, such as one that a fork has inherited. */
    public Scope scope(int number) {
        check(CApi.gs_scope_size(id, number, new long[1]));
        return new Scope(this, number);
    }

    /** Whether a scope has this number. */
    public boolean hasScope(int number) {
        return Results.flag(this, has -> CApi.gs_scope_has(id, number, has));
    }

    /** The numbers of the scopes, in ascending order. */
    public int[] scopes() {
        return Results.ints(this, (scopes, room, length) -> CApi.gs_scope_list(id, scopes, room, length));
    }

    /** A plan that runs {@code body} for as long as the last node of {@code cond} is true. */
    public Plan planWhile(Scope cond, Scope body) {
        return adopt(true, created -> CApi.gs_plan_create_while(id, cond.in(this), body.in(this), created));
    }

    /** A plan that runs the branch that the last node of {@code cond} chooses. */
    public Plan planIf(Scope cond, Scope then, Scope otherwise) {
        return adopt(true, created ->
                CApi.gs_plan_create_if(id, cond.in(this), then.in(this), otherwise.in(this), created));
    }

    /** A plan that runs one scope straight through. */
    public Plan planScope(Scope scope) {
        return adopt(true, created -> CApi.gs_plan_create_scope(id, scope.in(this), created));
    }

    /** Sets whether runs leave the last values of a scope's node in the variable space, for {@link #get(Arg)}. */
    public void keep(Arg node, boolean keep) {
        check(CApi.gs_scope_keep(id, node.id, keep ? 1 : 0));
    }

    /** Gives a variable a copy of {@code value}. */
    public void put(String name, Tensor value) {
        check(Views.lend(value, view -> CApi.gs_variable_put_named(id, Native.text(name), view)));
    }

    /** Gives an entry of the variable space a copy of {@code value}. */
    public void put(Arg entry, Tensor value) {
        check(Views.lend(value, view -> CApi.gs_variable_put(id, entry.id, entry.index, view)));
    }

    /** A copy of a variable's value. */
    public Tensor get(String name) {
        Native.text(name);
        return ValueInfo.read(
                this,
                it -> CApi.gs_variable_info_named(id, name, it.dtype, it.bytes, it.sizes, it.sizes.length, it.rank),
                value -> CApi.gs_variable_copy_named(id, name, value.data, value.byteCount));
    }

    /** A copy of an entry of the variable space. */
    public Tensor get(Arg entry) {
        return ValueInfo.read(
                this,
                it -> CApi.gs_variable_info(
                        id, entry.id, entry.index, it.dtype, it.bytes, it.sizes, it.sizes.length, it.rank),
                value -> CApi.gs_variable_copy(id, entry.id, entry.index, value.data, value.byteCount));
    }

    /** Whether a variable has a value. */
    public boolean has(String name) {
        return Results.flag(this, has -> CApi.gs_variable_has_named(id, Native.text(name), has));
    }

    /** Whether an entry of the variable space has a value. */
    public boolean has(Arg entry) {
        return Results.flag(this, has -> CApi.gs_variable_has(id, entry.id, entry.index, has));
    }

    /** Drops a variable's value. */
    public void drop(String name) {
        check(CApi.gs_variable_drop_named(id, Native.text(name)));
    }

    /** Drops the value of an entry of the variable space. */
    public void drop(Arg entry) {
        check(CApi.gs_variable_drop(id, entry.id, entry.index));
    }

    /** Makes an external variable and a name one entry, for good. */
    public void setName(Arg entry, String name) {
        check(CApi.gs_variable_set_name(id, entry.id, entry.index, Native.text(name)));
    }

    /** The name of an external variable, which is empty if it has none. */
    public String nameOf(Arg entry) {
        return Results.text(
                this, (text, room, length) -> CApi.gs_variable_name(id, entry.id, entry.index, text, room, length));
    }

    /** The names of the variables that have a value, in ascending order. */
    public List<String> variableNames() {
        return Results.names(this, (text, room, length) -> CApi.gs_variable_list_named(id, text, room, length));
    }

    /** The entries of the variable space that have a value, in ascending order. */
    public List<Arg> entries() {
        try (Scratch scratch = new Scratch()) {
            Results.Listing<gs_arg> call = (args, room, length) -> CApi.gs_variable_list(id, args, room, length);
            return Results.list(this, call, scratch::blankArgs, (args, length) -> {
                Arg[] entries = new Arg[length];
                Arrays.setAll(entries, at -> Arg.of(args.position(at).id(), args.index()));
                return List.of(entries);
            });
        }
    }

    /** The bytes of the elements of all the variables and entries. */
    public long variableBytes() {
        return Results.number(this, bytes -> CApi.gs_variable_totals(id, new long[1], bytes));
    }

    /** Closes the state's plans, which cancels their runs, and frees it. Its forks live on. */
    @Override
    public void close() {
        synchronized (plans) {
            plans.forEach(Plan::close);
            super.close();
        }
    }

    private Plan adopt(boolean runsScopes, ToIntFunction<long[]> create) {
        synchronized (plans) {
            Plan plan = new Plan(this, runsScopes, create);
            plans.add(plan);
            return plan;
        }
    }
}
