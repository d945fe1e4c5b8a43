package org.graphstate;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.DoubleBuffer;
import java.nio.FloatBuffer;
import java.nio.IntBuffer;
import java.nio.LongBuffer;
import java.util.Arrays;
import org.bytedeco.javacpp.Pointer;
import org.graphstate.c.CApi;
import org.graphstate.c.gs_string;
import org.graphstate.c.gs_view;

/**
 * A dense row-major tensor in a direct buffer that Java owns. It needs no closing, and outlives any plan or state.
 *
 * <p>{@link #bytes}, {@link #floats} and the like give the same buffer each time, rewound, so they make no garbage.
 * Threads that share a tensor should each {@code duplicate} that buffer, or use absolute indices.
 *
 * <p>A tensor of strings never changes.
 */
public final class Tensor {
    private static final int MAX_BYTES = Integer.MAX_VALUE - Native.ALIGNMENT;

    final Pointer data;
    /** That of the elements, and of the text that follows those of strings. */
    final int byteCount;
    private final int size;
    private final DataType type;
    private final long[] shape;
    private final ByteBuffer bytes;
    private final FloatBuffer floats;
    private final DoubleBuffer doubles;
    private final IntBuffer ints;
    private final LongBuffer longs;

    Tensor(DataType type, long[] shape, long textBytes) {
        this.type = type;
        this.shape = shape;
        byteCount = countBytes(textBytes);
        size = (int) (byteCount - textBytes) / type.bytes;
        ByteBuffer memory = Native.allocate(byteCount);
        data = new Pointer(memory);
        bytes = memory.duplicate().order(ByteOrder.nativeOrder());
        floats = type == DataType.FLOAT32 ? memory.asFloatBuffer() : null;
        doubles = type == DataType.FLOAT64 ? memory.asDoubleBuffer() : null;
        ints = type == DataType.INT32 ? memory.asIntBuffer() : null;
        longs = type == DataType.INT64 ? memory.asLongBuffer() : null;
    }

    /** A tensor of zeros, or of empty strings. With no sizes it is a scalar. */
    public static Tensor zeros(DataType type, long... shape) {
        return new Tensor(type, shape.clone(), 0);
    }

    /** A copy of {@code values}, which must fill {@code shape}. With no sizes it is a vector. */
    public static Tensor of(float[] values, long... shape) {
        Tensor tensor = holding(DataType.FLOAT32, values.length, shape);
        tensor.floats().put(values);
        return tensor;
    }

    /** As {@link #of(float[], long...)}. */
    public static Tensor of(double[] values, long... shape) {
        Tensor tensor = holding(DataType.FLOAT64, values.length, shape);
        tensor.doubles().put(values);
        return tensor;
    }

    /** As {@link #of(float[], long...)}. */
    public static Tensor of(int[] values, long... shape) {
        Tensor tensor = holding(DataType.INT32, values.length, shape);
        tensor.ints().put(values);
        return tensor;
    }

    /** As {@link #of(float[], long...)}. */
    public static Tensor of(long[] values, long... shape) {
        Tensor tensor = holding(DataType.INT64, values.length, shape);
        tensor.longs().put(values);
        return tensor;
    }

    /** As {@link #of(float[], long...)}, for strings, which become UTF-8. */
    public static Tensor of(String[] values, long... shape) {
        return of(Arrays.stream(values).map(it -> it == null ? null : it.getBytes(UTF_8)).toArray(byte[][]::new), shape);
    }

    /** As {@link #of(float[], long...)}, for strings of any bytes, such as serialised examples. */
    public static Tensor of(byte[][] values, long... shape) {
        return ofStrings(values.clone(), shape.length == 0 ? new long[] {values.length} : shape.clone());
    }

    /** A string of rank 0. */
    public static Tensor scalar(String value) {
        return scalar(value.getBytes(UTF_8));
    }

    /** A string of any bytes, of rank 0. */
    public static Tensor scalar(byte[] value) {
        return ofStrings(new byte[][] {value}, new long[0]);
    }

    /** A float32 of rank 0. */
    public static Tensor scalar(float value) {
        Tensor tensor = zeros(DataType.FLOAT32);
        tensor.floats().put(value);
        return tensor;
    }

    /** A float64 of rank 0. */
    public static Tensor scalar(double value) {
        Tensor tensor = zeros(DataType.FLOAT64);
        tensor.doubles().put(value);
        return tensor;
    }

    /** An int32 of rank 0. */
    public static Tensor scalar(int value) {
        Tensor tensor = zeros(DataType.INT32);
        tensor.ints().put(value);
        return tensor;
    }

    /** An int64 of rank 0. */
    public static Tensor scalar(long value) {
        Tensor tensor = zeros(DataType.INT64);
        tensor.longs().put(value);
        return tensor;
    }

    /** Copies a view whose memory the library has lent. */
    static Tensor copyOf(gs_view view) {
        long[] shape = new long[view.rank()];
        if (shape.length > 0) view.shape().get(shape);
        Tensor tensor = new Tensor(DataType.of(view.dtype()), shape, 0);
        if (tensor.type != DataType.STRING) {
            if (tensor.byteCount > 0) Pointer.memcpy(tensor.data, view.data(), tensor.byteCount);
            return tensor;
        }
        byte[][] values = new byte[tensor.size][];
        for (int i = 0; i < values.length; i++) {
            gs_string string = new gs_string(view.data()).position(i);
            values[i] = new byte[Math.toIntExact(string.length())];
            if (values[i].length > 0) string.data().get(values[i]);
        }
        return ofStrings(values, shape);
    }

    /** The type of the elements. */
    public DataType type() {
        return type;
    }

    /** A copy of the sizes. */
    public long[] shape() {
        return shape.clone();
    }

    /** The count of elements. */
    public int size() {
        return size;
    }

    /** The elements of a tensor of any type but strings, in the machine's byte order. */
    public ByteBuffer bytes() {
        if (type == DataType.STRING) {
            throw new GraphStateException(CApi.GS_ERROR_DTYPE, "the tensor is " + this + "; use byteStrings");
        }
        return bytes.clear();
    }

    /** The elements of a float32 tensor. */
    public FloatBuffer floats() {
        expect(DataType.FLOAT32);
        return floats.clear();
    }

    /** The elements of a float64 tensor. */
    public DoubleBuffer doubles() {
        expect(DataType.FLOAT64);
        return doubles.clear();
    }

    /** The elements of an int32 tensor. */
    public IntBuffer ints() {
        expect(DataType.INT32);
        return ints.clear();
    }

    /** The elements of an int64 tensor. */
    public LongBuffer longs() {
        expect(DataType.INT64);
        return longs.clear();
    }

    /** The elements of a tensor of strings, decoded as UTF-8. */
    public String[] strings() {
        return Arrays.stream(byteStrings()).map(it -> new String(it, UTF_8)).toArray(String[]::new);
    }

    /** Copies of the elements of a tensor of strings. */
    public byte[][] byteStrings() {
        expect(DataType.STRING);
        // The texts lie in order after the elements, each of which is an address and a length.
        ByteBuffer text = bytes.duplicate().position(size * type.bytes);
        byte[][] values = new byte[size][];
        for (int i = 0; i < size; i++) {
            values[i] = new byte[(int) bytes.getLong(i * type.bytes + Long.BYTES)];
            text.get(values[i]);
        }
        return values;
    }

    /** The type and the shape, such as {@code FLOAT32[4, 2]}. */
    @Override
    public String toString() {
        return type + Arrays.toString(shape);
    }

    private static Tensor holding(DataType type, int count, long[] shape) {
        return (shape.length == 0 ? zeros(type, count) : zeros(type, shape)).expectSize(count);
    }

    private static Tensor ofStrings(byte[][] values, long[] shape) {
        long textBytes = 0;
        for (int i = 0; i < values.length; i++) {
            if (values[i] == null) {
                throw new GraphStateException(CApi.GS_ERROR_INVALID_ARGUMENT, "string " + i + " is null");
            }
            textBytes += values[i].length;
        }
        Tensor tensor = new Tensor(DataType.STRING, shape, textBytes).expectSize(values.length);
        ByteBuffer text = tensor.bytes.duplicate().position(values.length * DataType.STRING.bytes);
        for (byte[] value : values) {
            tensor.bytes.putLong(tensor.data.address() + text.position()).putLong(value.length);
            text.put(value);
        }
        return tensor;
    }

    private Tensor expectSize(int count) {
        if (size != count) throw new GraphStateException(CApi.GS_ERROR_SHAPE, count + " values do not fill " + this);
        return this;
    }

    private int countBytes(long textBytes) {
        // A double is exact up to the limit, and does not wrap around above it.
        double count = type.bytes;
        for (long size : shape) {
            if (size < 0) throw new GraphStateException(CApi.GS_ERROR_SHAPE, this + " has a negative size");
            count = size == 0 ? 0 : count * size;
        }
        count += textBytes;
        if (count > MAX_BYTES) {
            throw new GraphStateException(CApi.GS_ERROR_LIMIT, this + " is past the 2 GiB that a Java buffer holds");
        }
        return (int) count;
    }

    private void expect(DataType wanted) {
        if (type != wanted) {
            throw new GraphStateException(CApi.GS_ERROR_DTYPE, "the tensor is " + this + ", not " + wanted);
        }
    }
}
