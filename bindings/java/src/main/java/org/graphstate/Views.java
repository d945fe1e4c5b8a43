package org.graphstate;

import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.util.function.ToIntFunction;
import org.bytedeco.javacpp.Loader;
import org.bytedeco.javacpp.LongPointer;
import org.bytedeco.javacpp.Pointer;
import org.graphstate.c.gs_view;

/** A C array of views. It and all that it points to stay in place for as long as this object is reachable. */
final class Views {
    private static final int VIEW_BYTES = Loader.sizeof(gs_view.class);

    final gs_view array;
    final int count;
    private final Tensor[] tensors;
    /** The views, and after them their shapes. */
    private final ByteBuffer memory;

    /** Blank views, for the library to fill. */
    Views(int count) {
        this(count, new Tensor[0]);
    }

    Views(Tensor... tensors) {
        this(tensors.length, tensors.clone());
    }

    private Views(int count, Tensor[] tensors) {
        this.count = count;
        this.tensors = tensors;
        int viewBytes = Math.multiplyExact(count, VIEW_BYTES);
        int sizes = 0;
        for (Tensor tensor : tensors) sizes += tensor.shape().length;
        memory = Native.allocate(viewBytes + sizes * Long.BYTES);
        array = new gs_view(new Pointer(memory));

        LongPointer shapes = new LongPointer(array).position(viewBytes / Long.BYTES);
        for (int i = 0; i < tensors.length; i++) {
            long[] shape = tensors[i].shape();
            shapes.put(shape, 0, shape.length);
            array.position(i).data(tensors[i].data).shape(shapes).rank(shape.length).dtype(tensors[i].type().code);
            shapes.position(shapes.position() + shape.length);
        }
        array.position(0);
    }

    /** Passes a view of {@code tensor} to a C function, and gives its status. */
    static int lend(Tensor tensor, ToIntFunction<gs_view> function) {
        Views views = new Views(tensor);
        int status = function.applyAsInt(views.array);
        Reference.reachabilityFence(views);
        return status;
    }

    Tensor[] copy() {
        Tensor[] copies = new Tensor[count];
        for (int i = 0; i < count; i++) copies[i] = Tensor.copyOf(new gs_view(array).position(i));
        Reference.reachabilityFence(this);
        return copies;
    }
}
