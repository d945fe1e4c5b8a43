import java.nio.file.Path;
import org.graphstate.DataType;
import org.graphstate.Plan;
import org.graphstate.State;
import org.graphstate.Tensor;

/**
 * Times a warm run, as warm_run.c does from C. The arguments are a model, and then a {@code FEED WIDTH FETCH} for each
 * of its float32 inputs of shape [1, WIDTH].
 */
public final class WarmRun {
    private static final int ROUNDS = 300;
    private static final int RUNS = 2000;

    private WarmRun() {}

    public static void main(String[] args) {
        try (State state = new State()) {
            state.importFile(Path.of(args[0]));
            Plan plan = state.plan();
            Tensor[] inputs = new Tensor[args.length / 3];
            for (int i = 0; i < inputs.length; i++) {
                plan.feed(args[3 * i + 1]).fetch(args[3 * i + 3]);
                inputs[i] = Tensor.zeros(DataType.FLOAT32, 1, Integer.parseInt(args[3 * i + 2]));
            }
            Plan.Call call = plan.bind(inputs, plan.run(inputs));
            long best = Long.MAX_VALUE;
            for (int round = 0; round < ROUNDS; round++) best = Math.min(best, time(call));
            System.out.println(best / RUNS + " ns a run");
        }
    }

    private static long time(Plan.Call call) {
        long start = System.nanoTime();
        for (int run = 0; run < RUNS; run++) call.run();
        return System.nanoTime() - start;
    }
}
