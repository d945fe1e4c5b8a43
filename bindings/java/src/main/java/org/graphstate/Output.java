package org.graphstate;

import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Optional;
import java.util.stream.Collectors;
import org.graphstate.c.CApi;

/** A tensor of a state's named graph. A node's first output also stands for the node. It needs no closing. */
public final class Output {
    final State state;
    final long id;

    Output(State state, long id) {
        this.state = state;
        this.id = id;
    }

    /** The id, for the functions of {@link CApi}. */
    public long id() {
        return id;
    }

    /** As {@code node:index}, or as an ONNX file has it. */
    public String name() {
        return Results.text(state, (text, room, length) -> CApi.gs_tensor_name(state.id, id, text, room, length));
    }

    /** Its type and shape, as far as they are known. */
    public TensorType type() {
        return Results.type(
                state, (dtype, sizes, room, rank) -> CApi.gs_tensor_type(state.id, id, dtype, sizes, room, rank));
    }

    /** The numbers of a tensor that was computed eagerly, of a constant, or of one that needs no placeholder. */
    public Tensor value() {
        TensorType type = type();
        Optional<DataType> dataType = type.dataType().filter(it -> it != DataType.STRING);
        Optional<long[]> shape = type.shape().filter(sizes -> Arrays.stream(sizes).allMatch(size -> size >= 0));
        if (dataType.isEmpty() || shape.isEmpty()) {
            throw new GraphStateException(
                    CApi.GS_ERROR_UNSUPPORTED, name() + " is not numbers of a known shape; fetch it with a plan");
        }
        Tensor value = Tensor.zeros(dataType.get(), shape.get());
        state.check(CApi.gs_tensor_copy(state.id, id, value.data, value.byteCount));
        return value;
    }

    /** The name of its node. */
    public String nodeName() {
        return Results.text(state, (text, room, length) -> CApi.gs_node_name(state.id, id, text, room, length));
    }

    /** The op of its node. */
    public String op() {
        return Results.text(state, (text, room, length) -> CApi.gs_node_op(state.id, id, text, room, length));
    }

    /** The inputs of its node. */
    public List<Output> inputs() {
        return list(state, (ids, room, length) -> CApi.gs_node_inputs(state.id, id, ids, room, length));
    }

    /** All the outputs of its node. */
    public List<Output> outputs() {
        return list(state, (ids, room, length) -> CApi.gs_node_outputs(state.id, id, ids, room, length));
    }

    /** The nodes that its node waits for. */
    public List<Output> controls() {
        return list(state, (ids, room, length) -> CApi.gs_node_controls(state.id, id, ids, room, length));
    }

    /** The attributes that are set on its node. The others have their op's defaults. */
    public List<String> attrNames() {
        return Results.names(state, (text, room, length) -> CApi.gs_node_attr_list(state.id, id, text, room, length));
    }

    /** One of the {@code GS_ATTR_} kinds of {@link CApi}. */
    public int attrKind(String name) {
        int[] kind = new int[1];
        state.check(CApi.gs_node_attr_kind(state.id, id, Native.text(name), kind, new long[1]));
        return kind[0];
    }

    /** The count of an attribute's values. */
    public long attrCount(String name) {
        return Results.number(state, it -> CApi.gs_node_attr_kind(state.id, id, Native.text(name), new int[1], it));
    }

    /** The values of an attribute that holds one or more integers, flags or dtypes. */
    public long[] attrInts(String name) {
        return Results.longs(state, (values, room, length) ->
                CApi.gs_node_attr_ints(state.id, id, Native.text(name), values, room, length));
    }

    /** The values of an attribute that holds one or more floats. */
    public float[] attrFloats(String name) {
        return Results.floats(state, (values, room, length) ->
                CApi.gs_node_attr_floats(state.id, id, Native.text(name), values, room, length));
    }

    /** The text of an attribute, or a function's name. The index chooses in a list, and is 0 otherwise. */
    public String attrString(String name, int index) {
        return Results.text(state, (text, room, length) ->
                CApi.gs_node_attr_string(state.id, id, Native.text(name), index, text, room, length));
    }

    /** The shape that an attribute holds, as {@link TensorType#shape} gives one. */
    public Optional<long[]> attrShape(String name, int index) {
        return Optional.ofNullable(Results.shape(state, (sizes, room, rank) ->
                CApi.gs_node_attr_shape(state.id, id, Native.text(name), index, sizes, room, rank)));
    }

    /** Gives its node exactly this name. A node that has it gets a suffix. */
    public Output rename(String name) {
        state.check(CApi.gs_graph_put(state.id, Native.text(name), id));
        return this;
    }

    @Override
    public boolean equals(Object other) {
        return other instanceof Output && ((Output) other).id == id;
    }

    @Override
    public int hashCode() {
        return Long.hashCode(id);
    }

    static List<Output> of(State state, long[] ids) {
        return Arrays.stream(ids).mapToObj(id -> new Output(state, id)).collect(Collectors.toUnmodifiableList());
    }

    static List<Output> list(State state, Results.Listing<long[]> call) {
        return of(state, Results.longs(state, call));
    }

    static long[] ids(Collection<Output> outputs) {
        return outputs.stream().mapToLong(output -> output.id).toArray();
    }
}
