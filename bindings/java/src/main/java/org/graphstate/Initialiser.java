package org.graphstate;

import java.util.function.ToIntFunction;
import org.bytedeco.javacpp.Loader;
import org.graphstate.c.CApi;
import org.graphstate.c.gs_initialiser;

/** How a variable gets its first value. */
public final class Initialiser {
    private final int kind;
    private final double a;
    private final double b;
    private final long seed;
    private final long tensor;

    private Initialiser(int kind, double a, double b, long seed, long tensor) {
        this.kind = kind;
        this.a = a;
        this.b = b;
        this.seed = seed;
        this.tensor = tensor;
    }

    /** Uniform within {@code sqrt(6 / (fan_in + fan_out))} of 0. */
    public static Initialiser glorot() {
        return new Initialiser(CApi.GS_INIT_GLOROT, 0, 0, 0, 0);
    }

    /** One number throughout. */
    public static Initialiser fill(double value) {
        return new Initialiser(CApi.GS_INIT_FILL, value, 0, 0, 0);
    }

    /** Uniform from {@code low} up to {@code high}. */
    public static Initialiser uniform(double low, double high) {
        return new Initialiser(CApi.GS_INIT_UNIFORM, low, high, 0, 0);
    }

    /** Normally distributed. */
    public static Initialiser normal(double mean, double deviation) {
        return new Initialiser(CApi.GS_INIT_NORMAL, mean, deviation, 0, 0);
    }

    /** The same, drawn again when further than two deviations from the mean. */
    public static Initialiser truncatedNormal(double mean, double deviation) {
        return new Initialiser(CApi.GS_INIT_TRUNCATED_NORMAL, mean, deviation, 0, 0);
    }

    /** What a tensor gives, which may read the variables that were made before. */
    public static Initialiser of(Output tensor) {
        return new Initialiser(CApi.GS_INIT_TENSOR, 0, 0, 0, tensor.id);
    }

    /** A copy with a seed of its own, in place of the graph's. */
    public Initialiser seeded(long seed) {
        return new Initialiser(kind, a, b, seed, tensor);
    }

    /** Passes an initialiser, which may be null, to a C function, and gives its status. */
    static int lend(Initialiser it, ToIntFunction<gs_initialiser> function) {
        if (it == null) return function.applyAsInt(null);
        try (Scratch scratch = new Scratch()) {
            gs_initialiser struct = new gs_initialiser(scratch.allocate(Loader.sizeof(gs_initialiser.class)));
            return function.applyAsInt(struct.kind(it.kind).a(it.a).b(it.b).seed(it.seed).tensor(it.tensor));
        }
    }
}
