package org.graphstate;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Arrays;
import java.util.List;
import java.util.function.BiFunction;
import java.util.function.IntFunction;
import java.util.function.ToIntFunction;
import org.graphstate.c.CApi;

/** Reads what C functions write through their last parameters. The owner of their id checks each status. */
final class Results {
    /** A call that ends in (buffer, capacity, length). */
    interface Listing<B> {
        int apply(B buffer, long capacity, long[] length);
    }

    /** A call that ends in (dtype, sizes, capacity, rank). */
    interface Typing {
        int apply(int[] dtype, long[] sizes, long capacity, long[] rank);
    }

    private Results() {}

    static long number(Handle owner, ToIntFunction<long[]> call) {
        long[] number = new long[1];
        owner.check(call.applyAsInt(number));
        return number[0];
    }

    static boolean flag(Handle owner, ToIntFunction<int[]> call) {
        int[] flag = new int[1];
        owner.check(call.applyAsInt(flag));
        return flag[0] != 0;
    }

    static long[] longs(Handle owner, Listing<long[]> call) {
        return list(owner, call, long[]::new, Arrays::copyOf);
    }

    static int[] ints(Handle owner, Listing<int[]> call) {
        return list(owner, call, int[]::new, Arrays::copyOf);
    }

    static float[] floats(Handle owner, Listing<float[]> call) {
        return list(owner, call, float[]::new, Arrays::copyOf);
    }

    static String text(Handle owner, Listing<byte[]> call) {
        return list(owner, call, byte[]::new, (bytes, length) -> new String(bytes, 0, length, UTF_8));
    }

    static List<String> names(Handle owner, Listing<byte[]> call) {
        String[] names = text(owner, call).split("\0", -1);
        return List.of(Arrays.copyOf(names, names.length - 1));
    }

    /** Null if the rank is not known. */
    static long[] shape(Handle owner, Listing<long[]> call) {
        long[] sizes = new long[CApi.GS_MAX_RANK];
        long rank = number(owner, it -> call.apply(sizes, sizes.length, it));
        return rank < 0 ? null : Arrays.copyOf(sizes, (int) rank);
    }

    static TensorType type(Handle owner, Typing call) {
        int[] dtype = new int[1];
        long[] shape = shape(owner, (sizes, capacity, rank) -> call.apply(dtype, sizes, capacity, rank));
        return new TensorType(DataType.find(dtype[0]).orElse(null), shape);
    }

    /** The buffer has room for the NUL after text. */
    static <B, T> T list(Handle owner, Listing<B> call, IntFunction<B> allocate, BiFunction<B, Integer, T> take) {
        long needed = number(owner, length -> call.apply(null, 0, length)) + 1;
        if (needed > Integer.MAX_VALUE) {
            throw new GraphStateException(CApi.GS_ERROR_LIMIT, needed + " items are more than a Java array holds");
        }
        B buffer = allocate.apply((int) needed);
        return take.apply(buffer, (int) number(owner, length -> call.apply(buffer, needed, length)));
    }
}
