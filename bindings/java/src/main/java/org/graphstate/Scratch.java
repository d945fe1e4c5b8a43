package org.graphstate;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.function.ToIntFunction;
import java.util.stream.Collectors;
import org.bytedeco.javacpp.BytePointer;
import org.bytedeco.javacpp.Loader;
import org.bytedeco.javacpp.LongPointer;
import org.bytedeco.javacpp.Pointer;
import org.bytedeco.javacpp.PointerPointer;
import org.graphstate.c.CApi;
import org.graphstate.c.gs_arg;

/**
 * Native copies of one call's arguments. They come from malloc, because JavaCPP's own allocator refuses to work once
 * the process is a few times larger than Java's heap, as one with a large model is.
 */
final class Scratch implements AutoCloseable {
    private final List<Pointer> blocks = new ArrayList<>();

    PointerPointer<?> arrays(Collection<byte[]> arrays) {
        PointerPointer<?> list = new PointerPointer<>(allocate((long) arrays.size() * Long.BYTES));
        long index = 0;
        for (byte[] array : arrays) {
            list.put(index++, new BytePointer(allocate(array.length)).put(array, 0, array.length));
        }
        return list;
    }

    PointerPointer<?> texts(Collection<String> texts) {
        return arrays(texts.stream().map(it -> (Native.text(it) + '\0').getBytes(UTF_8)).collect(Collectors.toList()));
    }

    PointerPointer<?> texts(String[] texts) {
        return texts(Arrays.asList(texts));
    }

    /** The address of a copy of the text. */
    long address(String text) {
        return texts(List.of(text)).get(0).address();
    }

    /** For a C function that takes texts, whose overload has no array for its result. It gives the status. */
    int receive(long[] result, ToIntFunction<LongPointer> call) {
        LongPointer place = longs(result);
        int status = call.applyAsInt(place);
        place.get(result);
        return status;
    }

    LongPointer longs(long[] values) {
        return new LongPointer(allocate((long) values.length * Long.BYTES)).put(values, 0, values.length);
    }

    gs_arg blankArgs(int count) {
        return new gs_arg(allocate((long) count * Loader.sizeof(gs_arg.class)));
    }

    gs_arg args(Arg[] args) {
        gs_arg list = blankArgs(args.length);
        for (int i = 0; i < args.length; i++) list.position(i).id(args[i].id).index(args[i].index);
        return list.position(0);
    }

    Pointer allocate(long bytes) {
        Pointer block = Pointer.malloc(Math.max(bytes, 1));
        if (block == null) {
            throw new GraphStateException(CApi.GS_ERROR_OUT_OF_MEMORY, "no memory for " + bytes + " bytes");
        }
        blocks.add(block);
        return block;
    }

    @Override
    public void close() {
        blocks.forEach(Pointer::free);
    }
}
