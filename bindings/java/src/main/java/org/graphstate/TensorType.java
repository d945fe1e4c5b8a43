package org.graphstate;

import java.util.Arrays;
import java.util.Objects;
import java.util.Optional;

/** What is known of a tensor before a run. */
public final class TensorType {
    private final DataType dataType;
    private final long[] shape;

    TensorType(DataType dataType, long[] shape) {
        this.dataType = dataType;
        this.shape = shape;
    }

    /** Empty if it is not known, or if no {@link Tensor} can hold it. */
    public Optional<DataType> dataType() {
        return Optional.ofNullable(dataType);
    }

    /** Empty if the rank is not known. A size that is not known is -1. */
    public Optional<long[]> shape() {
        return Optional.ofNullable(shape).map(long[]::clone);
    }

    /** Such as {@code FLOAT32[-1, 2]}, with {@code ?} for a type or a rank that is not known. */
    @Override
    public String toString() {
        return Objects.toString(dataType, "?") + (shape == null ? "[?]" : Arrays.toString(shape));
    }
}
