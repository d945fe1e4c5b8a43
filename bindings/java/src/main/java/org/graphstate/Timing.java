package org.graphstate;

/** How an output of a streamed plan follows the feeds. */
public final class Timing {
    /** The output's time axis. If it has none, this is -1 and the other fields are 0. */
    public final int axis;
    /** The output has this many frames for every {@link #fed}. */
    public final long frames;
    /** The count of fed frames that give {@link #frames}. */
    public final long fed;
    /** The most of its own frames by which the output lags behind that rate. */
    public final long latency;

    Timing(int axis, long frames, long fed, long latency) {
        this.axis = axis;
        this.frames = frames;
        this.fed = fed;
        this.latency = latency;
    }
}
