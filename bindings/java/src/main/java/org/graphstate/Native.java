package org.graphstate;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Objects;
import org.bytedeco.javacpp.Loader;
import org.graphstate.c.CApi;

/** Loads the native library, and makes Java's values fit to pass to it. */
final class Native {
    /** A cache line, which suits every dtype and the widest vector loads. */
    static final int ALIGNMENT = 64;

    static {
        // The methods of JavaCPP's own pointer classes are in our JNI library too.
        Loader.load(CApi.class);
    }

    private Native() {}

    /** Zeroed memory that the garbage collector owns, so that no reference to it can dangle. */
    static ByteBuffer allocate(int bytes) {
        ByteBuffer padded = ByteBuffer.allocateDirect(bytes + ALIGNMENT);
        int start = ALIGNMENT - padded.alignmentOffset(0, ALIGNMENT);
        return padded.position(start).limit(start + bytes).slice().order(ByteOrder.nativeOrder());
    }

    /** Refuses text that C would cut short. */
    static String text(String text) {
        if (Objects.requireNonNull(text).indexOf(0) >= 0) {
            throw new GraphStateException(
                    CApi.GS_ERROR_INVALID_ARGUMENT, '"' + text.replace("\0", "\\0") + "\" holds a NUL");
        }
        return text;
    }
}
