package org.graphstate.spark;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.stream.Stream;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.util.CollectionAccumulator;
import org.bytedeco.javacpp.Loader;
import org.graphstate.State;
import org.junit.jupiter.api.Test;

class ScoreJobTest {
    private static final String CACHE = "org.bytedeco.javacpp.cachedir";

    @Test
    void eachSequenceStartsAfreshAndCarriesItsLevel() {
        Scorer scorer = ScoreJob.newScorer();
        assertArrayEquals(new float[] {16, 12, 9}, scorer.score(new float[] {16, 16, 16}));
        assertArrayEquals(new float[] {8, -2}, scorer.score(new float[] {8, 0}));
    }

    @Test
    void twoExecutorProcessesGiveTheResultsOfOneMachine() {
        Random random = new Random(1);
        Scorer local = ScoreJob.newScorer();
        Map<String, float[]> expected = new HashMap<>();
        List<String> lines = new ArrayList<>();
        for (int key = 0; key < 200; key++) {
            float[] readings = new float[1 + random.nextInt(100)];
            for (int time = 0; time < readings.length; time++) {
                readings[time] = key + random.nextFloat();
                lines.add("sensor" + key + "," + time + "," + readings[time]);
            }
            expected.put("sensor" + key, local.score(readings));
        }
        Collections.shuffle(lines, random);

        try (JavaSparkContext spark = new JavaSparkContext(cluster())) {
            CollectionAccumulator<String> loads = spark.sc().collectionAccumulator();
            Map<String, float[]> scores = ScoreJob.score(spark.parallelize(lines, 12), loads).collectAsMap();

            assertEquals(expected.size(), scores.size());
            expected.forEach((key, wanted) -> assertArrayEquals(wanted, scores.get(key), key));
            assertEquals(2, loads.value().size());
            assertEquals(Set.of("0", "1"), Set.copyOf(loads.value()));
        }
    }

    @Test
    void twoExecutorProcessesScoreATableWithAStringColumn() {
        String[] cities = {"Oslo", " ZÜRICH ", "Atlantis"};
        float[] rates = {2.5f, 4, 1};
        List<String> rows = new ArrayList<>();
        for (int id = 0; id < 5000; id++) rows.add(id + "," + cities[id % 3] + "," + id % 7);

        try (JavaSparkContext spark = new JavaSparkContext(cluster())) {
            Map<String, Float> fares = FareJob.score(spark.parallelize(rows, 4)).collectAsMap();
            assertEquals(rows.size(), fares.size());
            for (int id = 0; id < rows.size(); id++) assertEquals(id % 7 * rates[id % 3], fares.get("" + id));
        }
    }

    /** Two executors of two cores each, on loopback. Work waits for both, and goes to whichever is free. */
    private static SparkConf cluster() {
        String[] jars = Stream.of(ScoreJob.class, State.class, Loader.class)
                .map(type -> type.getProtectionDomain().getCodeSource().getLocation().toString())
                .toArray(String[]::new);
        return new SparkConf()
                .setMaster("local-cluster[2,2,512]")
                .setAppName("ScoreJobTest")
                .setJars(jars)
                .set("spark.driver.host", "127.0.0.1")
                .set("spark.driver.bindAddress", "127.0.0.1")
                .set("spark.ui.enabled", "false")
                .set("spark.executor.memory", "512m")
                .set("spark.executor.extraJavaOptions",
                        "-XX:+UseSerialGC -XX:TieredStopAtLevel=1 \"-D" + CACHE + "=" + System.getProperty(CACHE) + '"')
                .set("spark.cores.max", "4")
                .set("spark.scheduler.minRegisteredResourcesRatio", "1")
                .set("spark.scheduler.maxRegisteredResourcesWaitingTime", "300s")
                .set("spark.locality.wait", "0");
    }
}
