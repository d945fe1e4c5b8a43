import org.graphstate.Arg;
import org.graphstate.DataType;
import org.graphstate.Plan;
import org.graphstate.Scope;
import org.graphstate.State;
import org.graphstate.Tensor;

/** Solves an equation with a scope loop, then adds numbers with the recurrent models in the resource folder models. */
public final class Quickstart {
    private Quickstart() {}

    public static void main(String[] args) {
        try (State state = new State(); State other = new State()) {
            boolean isRight = solve(state) && add(state, 123456789, 987654321) && stream(other, 31415926, 27182818);
            if (!isRight) throw new AssertionError("a result is wrong");
        }
    }

    /** Repeats x = cos(x) until the two agree. The loop runs inside the library, in one call. */
    private static boolean solve(State state) {
        Arg x = Arg.variable(0);
        Arg tolerance = Arg.variable(1);
        Scope cond = state.newScope(1);
        Arg cosine = cond.op(10, "Cos", x);
        Arg gap = cond.op(11, "Sub", cosine, x);
        cond.op(13, "Greater", cond.op(12, "Abs", gap), tolerance);
        Scope body = state.newScope(2);
        body.returns(20, cosine);

        double root = state.planWhile(cond, body).run(Tensor.scalar(1.0), Tensor.scalar(1e-13))[0].doubles().get();
        System.out.printf("A scope loop solves cos(x) = x: x = %.12f%n", root);
        return Math.abs(root - Math.cos(root)) < 1e-12;
    }

    /** The model is a GRU that reads two numbers bit by bit. It was trained on 8 bits, and here gets 32. */
    private static boolean add(State state, long a, long b) {
        int steps = 32;
        state.importResource("models/adder");
        Plan plan = state.plan().useSignature("serving_default").feed("bits").fetch("sum");

        Tensor bits = Tensor.zeros(DataType.FLOAT32, steps, 2);
        for (int step = 0; step < steps; step++) {
            bits.floats().put(2 * step, a >> step & 1).put(2 * step + 1, b >> step & 1);
        }
        Tensor probabilities = plan.run(bits)[0];
        long sum = 0;
        for (int step = 0; step < steps; step++) sum |= (probabilities.floats().get(step) > 0.5f ? 1L : 0L) << step;
        System.out.printf("A recurrent network adds: %d + %d = %d%n", a, b, sum);
        return sum == a + b;
    }

    /** The same GRU from an ONNX file, streamed one pair of bits a run. */
    private static boolean stream(State state, long a, long b) {
        state.importResource("models/adder.onnx");
        Tensor bits = Tensor.zeros(DataType.FLOAT32, 1, 2);
        Tensor probability = Tensor.zeros(DataType.FLOAT32, 1);
        Plan plan = state.plan().feed("bits").fetch("sum").feedBack("hn", "h");
        Plan.Call call = plan.bind(new Tensor[] {bits}, probability);
        long sum = 0;
        for (int step = 0; step < 32; step++) {
            bits.floats().put(a >> step & 1).put(b >> step & 1);
            call.run();
            sum |= (probability.floats().get() > 0.5f ? 1L : 0L) << step;
        }
        System.out.printf("Its ONNX file adds bit by bit: %d + %d = %d%n", a, b, sum);
        return sum == a + b;
    }
}
