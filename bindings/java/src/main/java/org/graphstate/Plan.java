package org.graphstate;

import java.lang.ref.Reference;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.locks.LockSupport;
import java.util.function.ToIntFunction;
import org.graphstate.c.CApi;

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
        acquire();
        try {
            check(CApi.gs_plan_run(id, in.array, in.count, out.array, out.count));
            return out.copy();
        } finally {
            release();
            Reference.reachabilityFence(in);
        }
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

    private Plan change(Runnable change) {
        acquire();
        try {
            change.run();
            return this;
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
