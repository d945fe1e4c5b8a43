package org.graphstate;

import static org.graphstate.Fixtures.square;
import static org.graphstate.Fixtures.vector;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.sun.management.ThreadMXBean;
import java.lang.management.ManagementFactory;
import org.bytedeco.javacpp.Pointer;
import org.junit.jupiter.api.Test;

class MemoryTest {
    private static final int RUNS = 10_000;

    @Test
    void warmRunsMakeNoGarbage() {
        ThreadMXBean threads = (ThreadMXBean) ManagementFactory.getThreadMXBean();
        long thread = Thread.currentThread().getId();
        try (State state = new State()) {
            Tensor x = vector(0, 0);
            Tensor y = vector(0, 0);
            Plan.Call call = square(state).bind(new Tensor[] {x}, y);
            float[] frame = {2, 3};
            // The JVM itself allocates when it links or compiles a method, so the least of several rounds counts.
            long least = Long.MAX_VALUE;
            for (int round = 0; round < 5; round++) {
                long before = threads.getThreadAllocatedBytes(thread);
                for (int run = 0; run < RUNS; run++) {
                    x.floats().put(frame);
                    call.run();
                    assertEquals(9, y.floats().get(1));
                }
                least = Math.min(least, threads.getThreadAllocatedBytes(thread) - before);
            }
            assertEquals(0, least);
        }
    }

    @Test
    void residentMemoryIsFlatOverLoadsAndCloses() {
        long before = residentAfterLoads();
        long growth = residentAfterLoads() - before;
        System.out.println("Resident memory grew by " + growth + " bytes over " + RUNS + " loads.");
        assertTrue(growth < 2 << 20, growth + " bytes");
    }

    private static long residentAfterLoads() {
        for (int load = 0; load < RUNS; load++) {
            try (State state = new State()) {
                assertEquals(9, square(state).run(vector(3))[0].floats().get());
            }
            // Tensors' buffers wait for a collection, and would otherwise set the high-water mark.
            if (load % 500 == 0) System.gc();
        }
        return Pointer.physicalBytes();
    }
}
