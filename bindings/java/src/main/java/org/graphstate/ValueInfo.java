package org.graphstate;

import java.util.Arrays;
import java.util.function.ToIntFunction;
import org.graphstate.c.CApi;

/** The results of {@code gs_variable_info} or {@code gs_stream_info}. */
final class ValueInfo {
    final int[] dtype = new int[1];
    final long[] bytes = new long[1];
    final long[] sizes = new long[CApi.GS_MAX_RANK];
    final long[] rank = new long[1];

    /** Copies a value. Another thread can give it a new type between the calls, and then the read starts again. */
    static Tensor read(Handle owner, ToIntFunction<ValueInfo> describe, ToIntFunction<Tensor> copy) {
        ValueInfo info = new ValueInfo();
        owner.check(describe.applyAsInt(info));
        while (true) {
            long bytes = info.bytes[0];
            Tensor value = new Tensor(DataType.of(info.dtype[0]), info.shape(), info.textBytes());
            int status = copy.applyAsInt(value);
            owner.check(describe.applyAsInt(info));
            boolean hasSameShape = Arrays.equals(info.shape(), value.shape());
            if (info.dtype[0] == value.type().code && hasSameShape && info.bytes[0] == bytes) {
                owner.check(status);
                return value;
            }
        }
    }

    private long[] shape() {
        return Arrays.copyOf(sizes, (int) rank[0]);
    }

    private long textBytes() {
        return bytes[0] - Arrays.stream(shape()).reduce(DataType.of(dtype[0]).bytes, (a, b) -> a * b);
    }
}
