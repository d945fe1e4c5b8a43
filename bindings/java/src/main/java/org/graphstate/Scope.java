package org.graphstate;

import java.lang.ref.Reference;
import java.util.function.ToIntFunction;
import org.graphstate.c.CApi;
import org.graphstate.c.gs_arg;

/**
 * An ordered list of numbered nodes, which belongs to its state. A node's number is positive, and unique in the state.
 * Each method that appends a node gives its first output.
 */
public final class Scope {
    final State state;
    private final int id;

    Scope(State state, int id) {
        this.state = state;
        this.id = id;
    }

    /** Its number. */
    public int number() {
        return id;
    }

    /** The numbers of its nodes, in the order that they run. */
    public int[] nodes() {
        return Results.ints(state, (nodes, room, length) -> CApi.gs_scope_nodes(state.id, id, nodes, room, length));
    }

    /** A node's op, or {@code while}, {@code if}, {@code scope} or {@code return}. */
    public String opOf(int node) {
        return Results.text(state, (text, room, length) -> CApi.gs_scope_node_op(state.id, node, text, room, length));
    }

    /** Appends an op by libnd4j's op type and number. */
    public Arg op(int node, int type, int number, Attrs attrs, Arg... args) {
        Arg output = append(node, args, list ->
                CApi.gs_scope_attach_numbered(state.id, id, node, type, number, list, args.length, attrs.id));
        Reference.reachabilityFence(attrs);
        return output;
    }

    /** Appends one of TensorFlow's ops. */
    public Arg op(int node, String op, Arg... args) {
        return op(node, op, 0, args);
    }

    /** Appends one of TensorFlow's ops, with attributes. */
    public Arg op(int node, String op, Attrs attrs, Arg... args) {
        Arg output = op(node, op, attrs.id, args);
        Reference.reachabilityFence(attrs);
        return output;
    }

    /** Appends a loop whose variables start as {@code args}. Its outputs are what they end as. */
    public Arg whileLoop(int node, Scope cond, Scope body, Arg... args) {
        return append(node, args, list ->
                CApi.gs_scope_attach_while(state.id, id, node, cond.in(state), body.in(state), list, args.length));
    }

    /** Appends a branch, as {@link #whileLoop} does a loop. */
    public Arg branch(int node, Scope cond, Scope then, Scope otherwise, Arg... args) {
        return append(node, args, list -> CApi.gs_scope_attach_if(
                state.id, id, node, cond.in(state), then.in(state), otherwise.in(state), list, args.length));
    }

    /** Appends one run of another scope, as {@link #whileLoop} does a loop. */
    public Arg call(int node, Scope inner, Arg... args) {
        return append(node, args, list ->
                CApi.gs_scope_attach_scope(state.id, id, node, inner.in(state), list, args.length));
    }

    /** Ends the scope: argument e becomes variable e, all at once, and later variables keep their values. */
    public void returns(int node, Arg... args) {
        append(node, args, list -> CApi.gs_scope_define_return(state.id, id, node, list, args.length));
    }

    /** Removes the scope and its nodes, whose numbers are then free. */
    public void forget() {
        state.check(CApi.gs_scope_forget(state.id, id));
    }

    /** The scope's number, which could mean another scope in any state but its own. */
    int in(State user) {
        if (user != state) {
            throw new GraphStateException(CApi.GS_ERROR_INVALID_ARGUMENT, "scope " + id + " is another state's");
        }
        return id;
    }

    private Arg op(int node, String op, long attrs, Arg[] args) {
        return append(node, args, list ->
                CApi.gs_scope_attach_op(state.id, id, node, Native.text(op), list, args.length, attrs));
    }

    private Arg append(int node, Arg[] args, ToIntFunction<gs_arg> attach) {
        try (Scratch scratch = new Scratch()) {
            state.check(attach.applyAsInt(scratch.args(args)));
        }
        return Arg.of(node, 0);
    }
}
