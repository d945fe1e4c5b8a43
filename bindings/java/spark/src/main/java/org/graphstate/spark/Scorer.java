package org.graphstate.spark;

import java.io.Serializable;
import org.graphstate.DataType;
import org.graphstate.ModelFiles;
import org.graphstate.Plan;
import org.graphstate.State;
import org.graphstate.Tensor;

/** Scores sequences with a stateful model. It travels as the model's bytes, and each copy loads them on first use. */
public final class Scorer implements Serializable {
    private static final long serialVersionUID = 1;

    private final ModelFiles files;
    /** The garbage collector frees it, once Spark has dropped the broadcast. */
    private transient State loaded;

    /** The model has the input {@code reading}, the output {@code surprise} and the variable {@code level}. */
    public Scorer(ModelFiles files) {
        this.files = files;
    }

    /** Loads the model unless this copy has, and tells whether it had to. */
    public synchronized boolean load() {
        if (loaded != null) return false;
        State state = new State();
        state.importModel(files);
        state.put("level", Tensor.scalar(0f));
        loaded = state;
        return true;
    }

    /** Runs one sequence on a stream of its own, so any number of threads may call it at once. */
    public float[] score(float[] readings) {
        load();
        try (State stream = loaded.fork()) {
            Tensor reading = Tensor.zeros(DataType.FLOAT32);
            Tensor surprise = Tensor.zeros(DataType.FLOAT32);
            Plan plan = stream.plan().feed("reading").fetch("surprise").target("update");
            Plan.Call step = plan.bind(new Tensor[] {reading}, surprise);

            float[] scores = new float[readings.length];
            for (int i = 0; i < readings.length; i++) {
                reading.floats().put(readings[i]);
                step.run();
                scores[i] = surprise.floats().get();
            }
            return scores;
        }
    }
}
