package org.graphstate;

import org.graphstate.c.CApi;

/** A failed call. The message names the cause. */
public final class GraphStateException extends RuntimeException {
    private static final long serialVersionUID = 1;

    private final int status;

    GraphStateException(int status, String message) {
        super(message);
        this.status = status;
    }

    /** One of the {@code GS_ERROR_} constants of {@link CApi}. */
    public int status() {
        return status;
    }

    /** Throws this thread's last error, unless {@code status}, which a C function just returned, is {@code GS_OK}. */
    public static void check(int status) {
        if (status != CApi.GS_OK) {
            throw new GraphStateException(status, CApi.gs_last_error());
        }
    }
}
