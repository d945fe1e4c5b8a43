package org.graphstate;

import java.util.Arrays;
import java.util.Optional;
import org.graphstate.c.CApi;

/** The type of a tensor's elements. */
public enum DataType {
    FLOAT16(CApi.GS_FLOAT16, 2),
    FLOAT32(CApi.GS_FLOAT32, 4),
    FLOAT64(CApi.GS_FLOAT64, 8),
    INT8(CApi.GS_INT8, 1),
    INT16(CApi.GS_INT16, 2),
    INT32(CApi.GS_INT32, 4),
    INT64(CApi.GS_INT64, 8),
    UINT8(CApi.GS_UINT8, 1),
    UINT16(CApi.GS_UINT16, 2),
    UINT32(CApi.GS_UINT32, 4),
    UINT64(CApi.GS_UINT64, 8),
    BOOL(CApi.GS_BOOL, 1),
    COMPLEX64(CApi.GS_COMPLEX64, 8),
    COMPLEX128(CApi.GS_COMPLEX128, 16),
    BFLOAT16(CApi.GS_BFLOAT16, 2),
    STRING(CApi.GS_STRING, 16);

    final int code;
    final int bytes;

    DataType(int code, int bytes) {
        this.code = code;
        this.bytes = bytes;
    }

    static Optional<DataType> find(int code) {
        return Arrays.stream(values()).filter(type -> type.code == code).findAny();
    }

    static DataType of(int code) {
        return find(code).orElseThrow(
                () -> new GraphStateException(CApi.GS_ERROR_UNSUPPORTED, "dtype " + code + " has no Java tensor"));
    }
}
