package peers;

import static org.apache.spark.sql.functions.broadcast;
import static org.apache.spark.sql.functions.col;
import static org.apache.spark.sql.functions.expr;
import static org.apache.spark.sql.functions.window;

import java.util.Arrays;
import java.util.Map;
import org.apache.spark.api.java.function.VoidFunction2;
import org.apache.spark.sql.Column;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;

/** Structured Streaming, with state on the heap and each window written once, when it closes. */
public final class Structured {
    private static final Job JOB = Job.fromEnvironment();
    private static final String WINDOW = JOB.windowMs() + " milliseconds";
    private static final String SLIDE = JOB.slideMs() + " milliseconds";
    private static final Map<String, String> SINK = Map.of(
            "kafka.bootstrap.servers", JOB.brokers(), "kafka.batch.size", "262144", "topic", JOB.results());

    public static void main(String[] arguments) throws Exception {
        SparkSession spark = SparkSession.builder().config(Spark.settings()).getOrCreate();
        Dataset<Row> records = spark.readStream()
                .format("kafka")
                .option("kafka.bootstrap.servers", JOB.brokers())
                .option("kafka.max.poll.records", 10_000)
                .option("kafka.receive.buffer.bytes", 1 << 20)
                .option("subscribe", JOB.topic())
                .option("startingOffsets", "earliest")
                .option("maxOffsetsPerTrigger", Long.parseLong(System.getenv("BATCH_MS")) * Job.EVENTS_PER_MS)
                .load();
        var writer = switch (JOB.name()) {
            case "words" -> json(words(records)).writeStream().format("kafka").options(SINK);
            case "ads" -> json(ads(spark, records)).writeStream().format("kafka").options(SINK);
            // A stream cannot be ranked, but a batch holds each of its windows whole.
            default -> hot(records).writeStream().foreachBatch((VoidFunction2<Dataset<Row>, Long>)
                    (windows, id) -> json(topTen(windows)).write().format("kafka").options(SINK).save());
        };
        writer.option("checkpointLocation", "checkpoints").start().awaitTermination();
    }

    private static Dataset<Row> words(Dataset<Row> lines) {
        Dataset<Row> words = lines.selectExpr("timestamp AS ts", "value")
                .withWatermark("ts", "0 seconds")
                .selectExpr("ts", "explode(split(CAST(value AS STRING), ' ')) AS word");
        return byPanes(words, "word", new String[] {"count(*) AS n"}, "sum(n) AS n");
    }

    private static Dataset<Row> ads(SparkSession spark, Dataset<Row> records) {
        Dataset<Row> campaigns = spark.read()
                .schema("ad_id BIGINT, campaign BIGINT")
                .option("header", true)
                .csv("campaigns.csv")
                .cache();
        Dataset<Row> views = parse(records, "ad_id BIGINT, event_type STRING, cost BIGINT")
                .where("event_type = 'view'")
                .join(broadcast(campaigns), "ad_id");
        String[] pane = {"count(*) AS n", "sum(cost) AS cost"};
        return byPanes(views, "campaign", pane, "sum(n) AS n", "sum(cost) AS cost");
    }

    private static Dataset<Row> hot(Dataset<Row> records) {
        Dataset<Row> bids = parse(records, "auction BIGINT, price BIGINT");
        String[] pane = {"count(*) AS n", "max(price) AS price"};
        // Most auctions have one bid a pane, so under a short window panes only add state.
        return JOB.panes() <= 5
                ? until(group(bids, window(col("ts"), WINDOW, SLIDE), "auction", pane))
                : byPanes(bids, "auction", pane, "sum(n) AS n", "max(price) AS price");
    }

    private static Dataset<Row> topTen(Dataset<Row> windows) {
        return windows.withColumn("place", expr("row_number() OVER (PARTITION BY until ORDER BY n DESC, auction)"))
                .where("place <= 10")
                .drop("place");
    }

    /** `inline` keeps the optimizer from parsing a record once for each use of a field. */
    private static Dataset<Row> parse(Dataset<Row> records, String columns) {
        return records.selectExpr("inline(array(from_json(CAST(value AS STRING), '" + columns + ", ts BIGINT')))")
                .withColumn("ts", expr("timestamp_millis(ts)"))
                .withWatermark("ts", "0 seconds");
    }

    /** Aggregates each slide first, so that only its groups are copied into every window. */
    private static Dataset<Row> byPanes(Dataset<Row> rows, String key, String[] pane, String... merge) {
        Dataset<Row> panes = group(rows, window(col("ts"), SLIDE), key, pane);
        return until(group(panes, window(col("window"), WINDOW, SLIDE), key, merge));
    }

    private static Dataset<Row> group(Dataset<Row> rows, Column window, String key, String[] aggregates) {
        Column[] others = Arrays.stream(aggregates).skip(1).map(sql -> expr(sql)).toArray(Column[]::new);
        return rows.groupBy(window, col(key)).agg(expr(aggregates[0]), others);
    }

    private static Dataset<Row> until(Dataset<Row> windows) {
        return windows.withColumn("until", expr("unix_millis(window.end)")).drop("window");
    }

    private static Dataset<Row> json(Dataset<Row> rows) {
        return rows.selectExpr("to_json(struct(*)) AS value");
    }
}
