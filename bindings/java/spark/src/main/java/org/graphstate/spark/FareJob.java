package org.graphstate.spark;

import java.io.Serializable;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.stream.Stream;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaPairRDD;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.broadcast.Broadcast;
import org.graphstate.ModelFiles;
import org.graphstate.Plan;
import org.graphstate.State;
import org.graphstate.Tensor;
import scala.Tuple2;

/** Scores a table whose rows are lines of {@code id,city,distance}. The model takes the cities as strings. */
public final class FareJob {
    private static final int BATCH = 1000;

    private FareJob() {}

    /** Reads the text files at {@code args[0]}, and writes lines of {@code id,fare} to the folder {@code args[1]}. */
    public static void main(String[] args) {
        if (args.length != 2) throw new IllegalArgumentException("usage: FareJob INPUT OUTPUT");
        try (JavaSparkContext spark = new JavaSparkContext(new SparkConf().setAppName("graphstate fares"))) {
            score(spark.textFile(args[0])).map(fare -> fare._1() + "," + fare._2()).saveAsTextFile(args[1]);
        }
    }

    /** Gives each row's id with its fare. */
    public static JavaPairRDD<String, Float> score(JavaRDD<String> lines) {
        Broadcast<Fares> fares = JavaSparkContext.fromSparkContext(lines.context()).broadcast(new Fares());
        return lines.filter(line -> !line.isBlank())
                .map(FareJob::parse)
                .mapPartitions(FareJob::batches)
                .flatMapToPair(batch -> fares.value().score(batch).iterator());
    }

    private static String[] parse(String line) {
        String[] fields = line.split(",");
        if (fields.length != 3) throw new IllegalArgumentException('"' + line + "\" is not id,city,distance");
        return fields;
    }

    private static Iterator<List<String[]>> batches(Iterator<String[]> rows) {
        return Stream.generate(() -> nextBatch(rows)).takeWhile(batch -> !batch.isEmpty()).iterator();
    }

    private static List<String[]> nextBatch(Iterator<String[]> rows) {
        List<String[]> batch = new ArrayList<>();
        while (batch.size() < BATCH && rows.hasNext()) batch.add(rows.next());
        return batch;
    }

    /** The model. Each executor fills its table once, and each of its threads has a plan. */
    private static final class Fares implements Serializable {
        private static final long serialVersionUID = 1;

        private final ModelFiles files = ModelFiles.fromResource(FareJob.class.getClassLoader(), "fares.pbtxt");
        private transient ThreadLocal<Plan> plans;

        private synchronized Plan plan() {
            if (plans == null) {
                State state = new State();
                state.importModel(files);
                // A SavedModel's import would fill its tables. A GraphDef has a node for that.
                state.plan().target("init").run();
                plans = ThreadLocal.withInitial(() -> state.plan().feed("city").feed("distance").fetch("fare"));
            }
            return plans.get();
        }

        List<Tuple2<String, Float>> score(List<String[]> rows) {
            Tensor cities = Tensor.of(rows.stream().map(row -> row[1]).toArray(String[]::new));
            float[] distances = new float[rows.size()];
            for (int i = 0; i < distances.length; i++) distances[i] = Float.parseFloat(rows.get(i)[2]);
            Tensor fares = plan().run(cities, Tensor.of(distances))[0];

            List<Tuple2<String, Float>> scored = new ArrayList<>();
            for (int i = 0; i < distances.length; i++) scored.add(new Tuple2<>(rows.get(i)[0], fares.floats().get(i)));
            return scored;
        }
    }
}
