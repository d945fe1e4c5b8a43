package org.graphstate;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.util.function.LongConsumer;
import java.util.function.ToIntFunction;

/** Owns an id of the C API. The library checks ids, so a call after {@code close} throws and does no harm. */
abstract class Handle implements AutoCloseable {
    private static final Cleaner CLEANER = Cleaner.create();

    final long id;
    private final Cleaner.Cleanable destroyer;

    /** {@code create} writes the id to its argument, and returns a status. */
    Handle(ToIntFunction<long[]> create, LongConsumer destroy) {
        long[] created = new long[1];
        GraphStateException.check(create.applyAsInt(created));
        id = created[0];
        destroyer = CLEANER.register(this, () -> destroy.accept(created[0]));
    }

    /** One that is made from another, which the cleaner may not destroy meanwhile. */
    Handle(Handle source, ToIntFunction<long[]> create, LongConsumer destroy) {
        this(create, destroy);
        Reference.reachabilityFence(source);
    }

    /** The id, for the functions of {@link org.graphstate.c.CApi}. It is valid while this is open and reachable. */
    public long id() {
        return id;
    }

    /** Checks the status of a call on the id, which the cleaner may not destroy before then. */
    final void check(int status) {
        GraphStateException.check(status);
        Reference.reachabilityFence(this);
    }

    /** Frees the native object. A second call does nothing. */
    @Override
    public void close() {
        destroyer.clean();
    }
}
