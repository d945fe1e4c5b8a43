package org.graphstate;

import java.lang.ref.Reference;
import java.util.List;
import java.util.function.ToIntFunction;
import org.graphstate.c.CApi;

/** A layer, which belongs to no state. Whatever was made with it keeps it alive. */
public final class Layer extends Handle {
    Layer(Handle source, ToIntFunction<long[]> create) {
        super(source, create, CApi::gs_layer_destroy);
    }

    /** One of the library's kinds, such as {@code affine} or {@code lstm}, with ports of these widths. */
    public static Layer of(String name, String kind, long[] inputs, long[] outputs) {
        try (Attrs none = new Attrs()) {
            return of(name, kind, inputs, outputs, none);
        }
    }

    /** The same with attributes, such as a combiner's {@code weights}. */
    public static Layer of(String name, String kind, long[] inputs, long[] outputs, Attrs attrs) {
        return new Layer(attrs, created -> CApi.gs_layer_create(Native.text(name), Native.text(kind),
                inputs, inputs.length, outputs, outputs.length, attrs.id, created));
    }

    /** One that runs a scope, as that is now, at each step. */
    public static Layer of(String name, Scope scope, long[] inputs, long[] outputs) {
        return new Layer(scope.state, created -> CApi.gs_layer_create_scope(Native.text(name), scope.state.id,
                scope.number(), inputs, inputs.length, outputs, outputs.length, created));
    }

    /** The text by which connections know it. */
    public String name() {
        return Results.text(this, (text, room, length) -> CApi.gs_layer_id(id, text, room, length));
    }

    /** The widths of its inputs. */
    public long[] inputs() {
        return Results.longs(this, (widths, room, length) -> CApi.gs_layer_inputs(id, widths, room, length));
    }

    /** The widths of its outputs. */
    public long[] outputs() {
        return Results.longs(this, (widths, room, length) -> CApi.gs_layer_outputs(id, widths, room, length));
    }

    /** The names of its direct children. */
    public List<String> sublayers() {
        return Results.names(this, (text, room, length) -> CApi.gs_layer_sublayers(id, text, room, length));
    }

    /** A direct child: the layer itself, not a copy. */
    public Layer sublayer(String name) {
        return new Layer(this, created -> CApi.gs_layer_sublayer(id, Native.text(name), created));
    }

    /** The names of its parameters, and of those of all the layers under it. */
    public List<String> parameters() {
        return Results.names(this, (text, room, length) -> CApi.gs_layer_parameters(id, text, room, length));
    }

    /** One of those parameters. */
    public Parameter parameter(String name) {
        return new Parameter(this, created -> CApi.gs_layer_parameter(id, Native.text(name), created));
    }

    /** An attribute that is a float, an integer or a flag. */
    public double attr(String name) {
        double[] value = new double[1];
        check(CApi.gs_layer_attr(id, Native.text(name), value));
        return value[0];
    }

    /** Sets attributes on this layer and on every layer under it. */
    public void setAttrs(Attrs attrs) {
        check(CApi.gs_layer_set_attrs(id, attrs.id));
        Reference.reachabilityFence(attrs);
    }

    /** A copy of a graph layer, with the same parameters, whose own connections have their times negated. */
    public Layer reversed() {
        return new Layer(this, created -> CApi.gs_layer_reversed(id, created));
    }

    /** A copy that is called {@code prefix.name}, with parameters of its own. */
    public Layer prefixed(String prefix) {
        return new Layer(this, created -> CApi.gs_layer_prefixed(id, Native.text(prefix), created));
    }

    /** A copy in which a parameter takes the place of the one of that name. */
    public Layer sharing(String name, Parameter parameter) {
        Layer copy = new Layer(this, created -> CApi.gs_layer_sharing(id, Native.text(name), parameter.id, created));
        Reference.reachabilityFence(parameter);
        return copy;
    }
}
