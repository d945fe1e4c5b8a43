package org.graphstate.spark;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkEnv;
import org.apache.spark.api.java.JavaPairRDD;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.broadcast.Broadcast;
import org.apache.spark.util.CollectionAccumulator;
import org.graphstate.ModelFiles;
import scala.Tuple2;

/** Scores lines of {@code key,time,reading}, which come in any order. One key's readings must fit in memory. */
public final class ScoreJob {
    private ScoreJob() {}

    /** Reads the text files at {@code args[0]}, and writes a line for each key to the folder {@code args[1]}. */
    public static void main(String[] args) {
        if (args.length != 2) throw new IllegalArgumentException("usage: ScoreJob INPUT OUTPUT");
        try (JavaSparkContext spark = new JavaSparkContext(new SparkConf().setAppName("graphstate scores"))) {
            score(spark.textFile(args[0]), spark.sc().collectionAccumulator("model loads"))
                    .map(scores -> scores._1() + " " + Arrays.toString(scores._2()))
                    .saveAsTextFile(args[1]);
        }
    }

    /** Gives each key's scores in order of time. An executor adds its id to {@code loads} when it loads the model. */
    public static JavaPairRDD<String, float[]> score(JavaRDD<String> lines, CollectionAccumulator<String> loads) {
        Broadcast<Scorer> scorer = JavaSparkContext.fromSparkContext(lines.context()).broadcast(newScorer());
        return lines.filter(line -> !line.isBlank()).mapToPair(ScoreJob::parse).groupByKey().mapValues(events -> {
            // The tasks of an executor share one copy of a broadcast value.
            if (scorer.value().load()) loads.add(SparkEnv.get().executorId());
            return scorer.value().score(inOrder(events));
        });
    }

    static Scorer newScorer() {
        return new Scorer(ModelFiles.fromResource(ScoreJob.class.getClassLoader(), "surprise.pbtxt"));
    }

    private static Tuple2<String, Tuple2<Long, Float>> parse(String line) {
        String[] fields = line.split(",");
        if (fields.length != 3) throw new IllegalArgumentException('"' + line + "\" is not key,time,reading");
        return new Tuple2<>(fields[0], new Tuple2<>(Long.valueOf(fields[1].strip()), Float.valueOf(fields[2])));
    }

    /** Readings of the same time go by value, so that the order of arrival never matters. */
    private static float[] inOrder(Iterable<Tuple2<Long, Float>> events) {
        List<Tuple2<Long, Float>> sorted = new ArrayList<>();
        events.forEach(sorted::add);
        sorted.sort(Comparator.<Tuple2<Long, Float>, Long>comparing(Tuple2::_1).thenComparing(Tuple2::_2));
        float[] readings = new float[sorted.size()];
        for (int i = 0; i < readings.length; i++) readings[i] = sorted.get(i)._2();
        return readings;
    }
}
