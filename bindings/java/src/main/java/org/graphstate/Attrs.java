package org.graphstate;

import java.lang.ref.Reference;
import java.util.Arrays;
import org.graphstate.c.CApi;

/** An op's attributes. A node copies them, so they can be changed, reused or closed afterwards. */
public final class Attrs extends Handle {
    /** An empty set. */
    public Attrs() {
        super(CApi::gs_attrs_create, CApi::gs_attrs_destroy);
    }

    /** Sets an integer. */
    public Attrs set(String name, long value) {
        return checked(CApi.gs_attrs_set_int(id, Native.text(name), value));
    }

    /** Sets a float. */
    public Attrs set(String name, float value) {
        return checked(CApi.gs_attrs_set_float(id, Native.text(name), value));
    }

    /** Sets a flag. */
    public Attrs set(String name, boolean value) {
        return checked(CApi.gs_attrs_set_bool(id, Native.text(name), value ? 1 : 0));
    }

    /** Sets text, such as {@code SAME}. */
    public Attrs set(String name, String value) {
        return checked(CApi.gs_attrs_set_string(id, Native.text(name), Native.text(value)));
    }

    /** Sets a dtype. */
    public Attrs set(String name, DataType value) {
        return checked(CApi.gs_attrs_set_type(id, Native.text(name), value.code));
    }

    /** Sets a copy of a tensor, such as the {@code value} of a {@code Const}. */
    public Attrs set(String name, Tensor value) {
        return checked(Views.lend(value, view -> CApi.gs_attrs_set_tensor(id, Native.text(name), view)));
    }

    /** Sets a list of integers, such as {@code strides}. */
    public Attrs setInts(String name, long... values) {
        return checked(CApi.gs_attrs_set_ints(id, Native.text(name), values, values.length));
    }

    /** Sets a shape. A size of -1 is unknown. */
    public Attrs setShape(String name, long... sizes) {
        return checked(CApi.gs_attrs_set_shape(id, Native.text(name), sizes, sizes.length));
    }

    /** Sets a list of floats. */
    public Attrs setFloats(String name, float... values) {
        return checked(CApi.gs_attrs_set_floats(id, Native.text(name), values, values.length));
    }

    /** Sets a list of flags. */
    public Attrs setBools(String name, boolean... values) {
        int[] flags = new int[values.length];
        Arrays.setAll(flags, index -> values[index] ? 1 : 0);
        return checked(CApi.gs_attrs_set_bools(id, Native.text(name), flags, flags.length));
    }

    /** Sets a list of texts. */
    public Attrs setStrings(String name, String... values) {
        try (Scratch scratch = new Scratch()) {
            return checked(CApi.gs_attrs_set_strings(id, Native.text(name), scratch.texts(values), values.length));
        }
    }

    /** Sets a list of dtypes. */
    public Attrs setTypes(String name, DataType... values) {
        int[] codes = Arrays.stream(values).mapToInt(type -> type.code).toArray();
        return checked(CApi.gs_attrs_set_types(id, Native.text(name), codes, codes.length));
    }

    /** Sets a list of shapes. */
    public Attrs setShapes(String name, long[]... shapes) {
        long[] sizes = Arrays.stream(shapes).flatMapToLong(Arrays::stream).toArray();
        int[] ranks = Arrays.stream(shapes).mapToInt(shape -> shape.length).toArray();
        return checked(CApi.gs_attrs_set_shapes(id, Native.text(name), sizes, ranks, ranks.length));
    }

    /** Sets a list of copies of tensors. */
    public Attrs setTensors(String name, Tensor... values) {
        Views views = new Views(values);
        int status = CApi.gs_attrs_set_tensors(id, Native.text(name), views.array, views.count);
        Reference.reachabilityFence(views);
        return checked(status);
    }

    private Attrs checked(int status) {
        check(status);
        return this;
    }
}
