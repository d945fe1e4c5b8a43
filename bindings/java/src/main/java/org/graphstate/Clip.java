package org.graphstate;

import org.graphstate.c.CApi;

/** A way to bring tensors within a limit. */
public enum Clip {
    /** Each element is brought within the limit of zero. */
    VALUE(CApi.GS_CLIP_VALUE),
    /** Each tensor is scaled down until its Euclidean norm is at most the limit. */
    NORM(CApi.GS_CLIP_NORM),
    /** All the tensors are scaled down alike, until the norm of all their elements is at most the limit. */
    GLOBAL_NORM(CApi.GS_CLIP_GLOBAL_NORM);

    final int code;

    Clip(int code) {
        this.code = code;
    }
}
