package org.graphstate;

/** What preparing a plan found. */
public final class Prepared {
    /** The native memory that the plan and its stream have for themselves. */
    public final long bytes;
    /** Whether the library will allocate nothing in the runs that were prepared for. */
    public final boolean isAllocationFree;

    Prepared(long bytes, boolean isAllocationFree) {
        this.bytes = bytes;
        this.isAllocationFree = isAllocationFree;
    }
}
