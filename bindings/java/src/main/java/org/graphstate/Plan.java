package org.graphstate;

import java.lang.ref.Reference;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Supplier;
import java.util.function.ToIntFunction;
import org.graphstate.c.CApi;
import org.graphstate.c.gs_view;

/**
 * A computation on one state, with the memory to run it in. It runs one call at a time, and a second fails with
 * {@code GS_ERROR_BUSY}. Any thread may cancel or close it.
 */
public final class Plan extends Handle {
    private static final long CANCEL_INTERVAL_NANOS = 100_000;

    private final State state;
    private final boolean runsScopes;
    /** Held from a run until its lent outputs are copied, so that nothing overwrites or frees them meanwhile. */
    private final AtomicBoolean busy = new AtomicBoolean();
    private volatile boolean closed;
    private volatile int fetches;

    Plan(State state, boolean runsScopes, ToIntFunction<long[]> create) {
        super(create, CApi::gs_plan_destroy);
        this.state = state;
        this.runsScopes = runsScopes;
    }

    /** Makes the names of later feeds and fetches the keys of a signature, such as {@code serving_default}. */
    public Plan useSignature(String name) {
        return change(() -> check(CApi.gs_plan_use_signature(id, Native.text(name))));
    }

    /** Adds an input: {@code node} or {@code node:index}. */
    public Plan feed(String name) {
        return change(() -> check(CApi.gs_plan_feed(id, Native.text(name))));
    }

    /** Adds an output: {@code node} or {@code node:index}. */
    public Plan fetch(String name) {
        return change(() -> {
            check(CApi.gs_plan_fetch(id, Native.text(name)));
            fetches++;
        });
    }

    /** As {@link #feed(String)}. */
    public Plan feed(Output tensor) {
        return change(() -> check(CApi.gs_plan_feed_tensor(id, tensor.id)));
    }

    /** As {@link #fetch(String)}. A variable gives its value at the end of the run. */
    public Plan fetch(Output tensor) {
        return change(() -> {
            check(CApi.gs_plan_fetch_tensor(id, tensor.id));
            fetches++;
        });
    }

    /** As {@link #target(String)}. */
    public Plan target(Output node) {
        return change(() -> check(CApi.gs_plan_target_node(id, node.id)));
    }

    /** Adds a node that runs for its effect, such as an assignment. */
    public Plan target(String name) {
        return change(() -> check(CApi.gs_plan_target(id, Native.text(name))));
    }

    /** Lets large steps use up to this many threads, the caller's among them. It is 1 unless set. */
    public Plan threads(int threads) {
        return change(() -> check(CApi.gs_plan_set_threads(id, threads)));
    }

    /** Stores large float32 weights as FLOAT16, BFLOAT16 or INT8, which is faster and not exact. */
    public Plan weights(DataType type) {
        return change(() -> check(CApi.gs_plan_set_weights(id, type.code)));
    }

    /** Bounds the loop trips and the microseconds of each run. 0 means no bound. */
    public Plan budget(long trips, long microseconds) {
        return change(() -> check(CApi.gs_plan_set_budget(id, trips, microseconds)));
    }

    /** Makes each run's {@code output} the next run's {@code input}, which starts as zeros. */
    public Plan feedBack(String output, String input) {
        return change(() -> check(CApi.gs_plan_feed_back(id, Native.text(output), Native.text(input), null)));
    }

    /** As {@link #feedBack(String, String)}, with a copy of {@code start} for the first run. */
    public Plan feedBack(String output, String input, Tensor start) {
        return change(() -> check(
                Views.lend(start, view -> CApi.gs_plan_feed_back(id, Native.text(output), Native.text(input), view))));
    }

    /** Has a feed arrive in chunks along {@code axis}. {@link #finish} ends each sequence. */
    public Plan stream(String feed, int axis) {
        return change(() -> check(CApi.gs_plan_stream(id, Native.text(feed), axis)));
    }

    /** Bounds a value of the stream state that grows, for the next prepare. */
    public Plan greatestShape(String name, long... shape) {
        return change(() -> check(CApi.gs_plan_set_greatest_shape(id, Native.text(name), shape, shape.length)));
    }

    /** Compiles and allocates for inputs of these types and shapes, and changes no value. */
    public Prepared prepare(Tensor... inputs) {
        return prepare(CApi::gs_plan_prepare, inputs);
    }

    /** As {@link #prepare(Tensor...)}, for all inputs whose open sizes are at most those of these. */
    public Prepared prepareUpTo(Tensor... inputs) {
        return prepare(CApi::gs_plan_prepare_up_to, inputs);
    }

    /** Runs once, and gives new tensors of any shape: one for each fetch, or for each variable of a scope plan. */
    public Tensor[] run(Tensor... inputs) {
        return run(runsScopes ? inputs.length : fetches, inputs);
    }

    /** As {@link #run(Tensor...)}, for a scope plan that gives more or fewer values than it takes. */
    public Tensor[] run(int outputCount, Tensor... inputs) {
        if (outputCount < 0) {
            throw new GraphStateException(CApi.GS_ERROR_INVALID_ARGUMENT, "the count of outputs is " + outputCount);
        }
        Views in = new Views(inputs);
        Views out = new Views(outputCount);
        return exclusively(() -> {
            check(CApi.gs_plan_run(id, in.array, in.count, out.array, out.count));
            Tensor[] outputs = out.copy();
            Reference.reachabilityFence(in);
            return outputs;
        });
    }

    /** Ends a streamed sequence, and gives the frames that were waiting for its end. The next run starts another. */
    public Tensor[] finish() {
        Views out = new Views(fetches);
        return exclusively(() -> {
            check(CApi.gs_stream_finish(id, out.array, out.count));
            return out.copy();
        });
    }

    /** How an output follows the streamed feeds, once the plan is prepared or has run. */
    public Timing timing(int output) {
        int[] axis = new int[1];
        long[] frames = new long[1];
        long[] fed = new long[1];
        long[] latency = new long[1];
        change(() -> check(CApi.gs_stream_timing(id, output, axis, frames, fed, latency)));
        return new Timing(axis[0], frames[0], fed[0], latency[0]);
    }

    /** Takes the stream back to its start. */
    public Plan reset() {
        return change(() -> check(CApi.gs_stream_reset(id)));
    }

    /** The names in the stream state, once the plan is prepared or has run. */
    public List<String> streamState() {
        return exclusively(
                () -> Results.names(this, (text, room, length) -> CApi.gs_stream_list(id, text, room, length)));
    }

    /** A copy of a value of the stream state. */
    public Tensor get(String name) {
        Native.text(name);
        return exclusively(() -> ValueInfo.read(
                this,
                it -> CApi.gs_stream_info(id, name, it.dtype, it.bytes, it.sizes, it.sizes.length, it.rank),
                value -> CApi.gs_stream_copy(id, name, value.data, value.byteCount)));
    }

    /** Overwrites a value of the stream state. */
    public Plan put(String name, Tensor value) {
        return change(() -> check(Views.lend(value, view -> CApi.gs_stream_put(id, Native.text(name), view))));
    }

    /**
     * Prepares runs that read and write these tensors. Each output must have the type and the shape of its result, and
     * may also be an input. None may hold strings.
     */
    public Call bind(Tensor[] inputs, Tensor... outputs) {
        for (Tensor output : outputs) {
            if (output.type() == DataType.STRING) {
                throw new GraphStateException(CApi.GS_ERROR_DTYPE, "a tensor of strings never changes; use run");
            }
        }
        return new Call(new Views(inputs), new Views(outputs));
    }

    /** Starts timing each step of the runs, from zero, or stops that. */
    public Plan profiled(boolean profiled) {
        return change(() -> check(CApi.gs_plan_set_profiled(id, profiled ? 1 : 0)));
    }

    /** The times so far. */
    public Profile profile() {
        return exclusively(() -> new Profile(id));
    }

    /** Draws what the plan computes from this many inputs. */
    public Picture picture(int inputCount) {
        return exclusively(() -> new Picture(this, created -> CApi.gs_picture_of_plan(id, inputCount, created)));
    }

    /** The same with the values of a run on these inputs, which changes no variable. */
    public Picture pictureOfRun(Tensor... inputs) {
        Views in = new Views(inputs);
        Picture picture = exclusively(
                () -> new Picture(this, created -> CApi.gs_picture_of_run(id, in.array, in.count, created)));
        Reference.reachabilityFence(in);
        return picture;
    }

    /** Ends the run in progress, if there is one, with {@code GS_ERROR_CANCELLED}. The plan can run again. */
    public void cancel() {
        check(CApi.gs_plan_cancel(id));
    }

    /** Cancels the run in progress, waits for it, and frees the plan. A second call does nothing. */
    @Override
    public synchronized void close() {
        if (closed) return;
        closed = true;
        // One cancel is not enough: it could come just before the run begins.
        while (!busy.compareAndSet(false, true)) {
            CApi.gs_plan_cancel(id);
            LockSupport.parkNanos(CANCEL_INTERVAL_NANOS);
        }
        super.close();
    }

    private interface Preparation {
        int apply(long plan, gs_view inputs, long count, long[] bytes, int[] allocationFree);
    }

    private Prepared prepare(Preparation preparation, Tensor[] inputs) {
        Views in = new Views(inputs);
        long[] bytes = new long[1];
        int[] allocationFree = new int[1];
        change(() -> check(preparation.apply(id, in.array, in.count, bytes, allocationFree)));
        Reference.reachabilityFence(in);
        return new Prepared(bytes[0], allocationFree[0] != 0);
    }

    private Plan change(Runnable change) {
        return exclusively(() -> {
            change.run();
            return this;
        });
    }

    private <T> T exclusively(Supplier<T> call) {
        acquire();
        try {
            return call.get();
        } finally {
            release();
        }
    }

    private void acquire() {
        if (!closed && busy.compareAndSet(false, true)) return;
        throw closed
                ? new GraphStateException(CApi.GS_ERROR_INVALID_ID, "the plan or its state is closed")
                : new GraphStateException(CApi.GS_ERROR_BUSY, "the plan is in another call; give each thread its own");
    }

    private void release() {
        busy.setRelease(false);
        // The cleaner destroys the plans of a state that is unreachable.
        Reference.reachabilityFence(state);
        Reference.reachabilityFence(this);
    }

    /** A plan with its inputs and outputs. It needs no closing. */
    public final class Call {
        private final Views inputs;
        private final Views outputs;

        private Call(Views inputs, Views outputs) {
            this.inputs = inputs;
            this.outputs = outputs;
        }

        /** Runs the plan on what the inputs hold now. It is one native call, and makes no garbage. */
        public void run() {
            acquire();
            try {
                check(CApi.gs_plan_run_into(id, inputs.array, inputs.count, outputs.array, outputs.count));
            } finally {
                release();
                Reference.reachabilityFence(this);
            }
        }
    }
}
