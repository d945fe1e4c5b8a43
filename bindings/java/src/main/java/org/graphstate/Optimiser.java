package org.graphstate;

import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.function.ToIntFunction;
import org.bytedeco.javacpp.Loader;
import org.bytedeco.javacpp.Pointer;
import org.graphstate.c.CApi;
import org.graphstate.c.gs_optimiser;

/** How a training step changes variables. Its numbers start as TensorFlow's defaults. It needs no closing. */
public final class Optimiser {
    /** The formulas are TensorFlow 1's. */
    public enum Method {
        GRADIENT_DESCENT(CApi.GS_OPTIMISER_GRADIENT_DESCENT),
        MOMENTUM(CApi.GS_OPTIMISER_MOMENTUM),
        NESTEROV(CApi.GS_OPTIMISER_NESTEROV),
        ADAM(CApi.GS_OPTIMISER_ADAM),
        ADAGRAD(CApi.GS_OPTIMISER_ADAGRAD),
        ADADELTA(CApi.GS_OPTIMISER_ADADELTA),
        RMS_PROP(CApi.GS_OPTIMISER_RMS_PROP),
        CENTRED_RMS_PROP(CApi.GS_OPTIMISER_CENTRED_RMS_PROP);

        private final int code;

        Method(int code) {
            this.code = code;
        }
    }

    private final State state;
    /** It holds the settings, so this object must stay reachable while they are used. */
    private final ByteBuffer memory = Native.allocate(Loader.sizeof(gs_optimiser.class));
    private final gs_optimiser settings = new gs_optimiser(new Pointer(memory));

    /** The learning rate is a scalar of any float type. */
    public Optimiser(Method method, Output rate) {
        state = rate.state;
        state.check(CApi.gs_optimiser_init(method.code, rate.id, settings));
    }

    /** Sets how much of the last step is taken again. */
    public Optimiser momentum(double value) {
        settings.momentum(value);
        return changed();
    }

    /** Sets the decay of Adam's running mean. */
    public Optimiser beta1(double value) {
        settings.beta1(value);
        return changed();
    }

    /** Sets the decay of Adam's running mean square. */
    public Optimiser beta2(double value) {
        settings.beta2(value);
        return changed();
    }

    /** Sets the decay of the running means of Adadelta and RMSProp. */
    public Optimiser decay(double value) {
        settings.decay(value);
        return changed();
    }

    /** Sets what keeps a divisor above zero. */
    public Optimiser epsilon(double value) {
        settings.epsilon(value);
        return changed();
    }

    /** Sets the first value of Adagrad's sum of squares. */
    public Optimiser initialAccumulator(double value) {
        settings.initial_accumulator(value);
        return changed();
    }

    /** Limits the gradients first. */
    public Optimiser clip(Clip kind, double limit) {
        settings.clip(kind.code).clip_limit(limit);
        return changed();
    }

    /** Has each step add one to an integer variable, such as {@link Graph#globalStep}. */
    public Optimiser counting(Output step) {
        settings.step(step.id);
        return changed();
    }

    /** Adds a node that moves these variables, or the trainable ones, one step towards a lower sum of the loss. */
    public Output minimise(Output loss, Output... variables) {
        long[] ids = Output.ids(List.of(variables));
        return step(node -> CApi.gs_minimise(state.id, settings, loss.id, ids, ids.length, node));
    }

    /** Adds a node that applies each gradient to its variable. */
    public Output apply(List<Output> gradients, List<Output> variables) {
        long[] from = Output.ids(gradients);
        long[] to = Output.ids(variables);
        Graph.expectPairs(from, to, "each variable needs one gradient");
        return step(node -> CApi.gs_apply_gradients(state.id, settings, from, to, to.length, node));
    }

    private Optimiser changed() {
        Reference.reachabilityFence(this);
        return this;
    }

    private Output step(ToIntFunction<long[]> add) {
        Output node = new Output(state, Results.number(state, add));
        Reference.reachabilityFence(this);
        return node;
    }
}
