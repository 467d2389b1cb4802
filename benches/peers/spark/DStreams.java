package peers;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Collections;
import java.util.Comparator;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.function.Function;
import org.apache.spark.api.java.function.Function2;
import org.apache.spark.streaming.Duration;
import org.apache.spark.streaming.api.java.JavaDStream;
import org.apache.spark.streaming.api.java.JavaPairDStream;
import org.apache.spark.streaming.api.java.JavaStreamingContext;
import org.apache.spark.streaming.kafka010.ConsumerStrategies;
import org.apache.spark.streaming.kafka010.KafkaUtils;
import org.apache.spark.streaming.kafka010.LocationStrategies;
import scala.Tuple2;

/**
 * DStreams have no event time. A rate limit makes each batch exactly one slide's events instead, so
 * a window of batches is a window of event time.
 */
public final class DStreams {
    private static final Job JOB = Job.fromEnvironment();
    private static final int CORES = Runtime.getRuntime().availableProcessors();
    /** Events a second: a little more than Spark takes, so that it neither idles nor piles up batches. */
    private static final long RATE = JOB.panes() > 100 ? 100_000 : 400_000;
    private static final Duration BATCH = new Duration(JOB.slideMs() * Job.EVENTS_PER_MS * 1000 / RATE);
    private static final KafkaProducer<String, String> PRODUCER = new KafkaProducer<>(
            Map.of("bootstrap.servers", JOB.brokers(), "batch.size", 1 << 18),
            new StringSerializer(),
            new StringSerializer());

    /** Held once by the JVM, since a checkpoint cannot restore a broadcast variable. */
    private static Map<Long, Long> campaigns;

    private static long until = Long.parseLong(System.getenv("FIRST_TIME"));

    public static void main(String[] arguments) throws Exception {
        SparkConf settings = Spark.settings()
                .set("spark.streaming.kafka.maxRatePerPartition", "" + RATE / Job.PARTITIONS)
                .registerKryoClasses(new Class<?>[] {long[].class});
        var context = new JavaStreamingContext(settings, BATCH);
        context.checkpoint("checkpoints");
        Map<String, Object> consumer = Map.of(
                "bootstrap.servers", JOB.brokers(),
                "group.id", JOB.results(),
                "auto.offset.reset", "earliest",
                "enable.auto.commit", false,
                "max.poll.records", 10_000,
                "receive.buffer.bytes", 1 << 20,
                "key.deserializer", ByteArrayDeserializer.class,
                "value.deserializer", ByteArrayDeserializer.class);
        JavaDStream<byte[]> records = KafkaUtils.<byte[], byte[]>createDirectStream(
                        context,
                        LocationStrategies.PreferConsistent(),
                        ConsumerStrategies.Subscribe(List.of(JOB.topic()), consumer))
                .map(record -> record.value());
        switch (JOB.name()) {
            case "words" -> words(records);
            case "ads" -> ads(records);
            default -> hot(records);
        }
        context.start();
        context.awaitTermination();
    }

    private static void words(JavaDStream<byte[]> lines) {
        JavaPairDStream<String, Long> ones = lines
                .flatMap(line -> Arrays.asList(new String(line, StandardCharsets.UTF_8).split(" ")).iterator())
                .mapToPair(word -> new Tuple2<>(word, 1L));
        slide(ones, Long::sum, (a, b) -> a - b, row -> row._2() > 0).foreachRDD(counts -> {
            long end = until += JOB.slideMs();
            counts.foreachPartition(rows -> {
                rows.forEachRemaining(row -> send(JOB.row(end, row._1(), row._2(), 0)));
                PRODUCER.flush();
            });
        });
    }

    private static void ads(JavaDStream<byte[]> records) throws IOException {
        campaigns = Event.campaigns();
        JavaPairDStream<Long, long[]> views = records.map(Event::parse)
                .filter(Event::isView)
                .mapToPair(view -> new Tuple2<>(campaigns.get(view.id()), Total.SUM.of(0, view.amount())));
        slide(views, Total.SUM).foreachRDD(totals -> send(totals.collect(), Total.SUM));
    }

    private static void hot(JavaDStream<byte[]> records) {
        JavaPairDStream<Long, long[]> bids = records.map(Event::parse)
                .mapToPair(bid -> new Tuple2<>(bid.id(), Total.MAX.of(bid.time() / JOB.slideMs(), bid.amount())));
        slide(bids, Total.MAX).foreachRDD(totals -> {
            var leaders = totals.mapPartitions(rows -> topTen(rows).iterator()).collect();
            send(topTen(leaders.iterator()), Total.MAX);
        });
    }

    private static List<Tuple2<Long, long[]>> topTen(Iterator<Tuple2<Long, long[]>> rows) {
        return Total.topTen(
                rows,
                Comparator.<Tuple2<Long, long[]>>comparingLong(row -> row._2()[0])
                        .thenComparing(Tuple2::_1, Collections.reverseOrder()));
    }

    private static JavaPairDStream<Long, long[]> slide(JavaPairDStream<Long, long[]> pairs, Total total) {
        return slide(pairs, total::add, total::subtract, row -> row._2()[0] > 0);
    }

    private static <K, V> JavaPairDStream<K, V> slide(
            JavaPairDStream<K, V> pairs,
            Function2<V, V, V> add,
            Function2<V, V, V> subtract,
            Function<Tuple2<K, V>, Boolean> isPresent) {
        var totals = pairs.reduceByKeyAndWindow(
                add, subtract, BATCH.times((int) JOB.panes()), BATCH, CORES, isPresent);
        // The programming guide advises 5 to 10 slides.
        totals.checkpoint(BATCH.times(10));
        return totals;
    }

    private static void send(List<Tuple2<Long, long[]>> rows, Total total) {
        until += JOB.slideMs();
        rows.forEach(row -> send(JOB.row(until, row._1(), row._2()[0], total.value(row._2()))));
        PRODUCER.flush();
    }

    private static void send(String row) {
        PRODUCER.send(new ProducerRecord<>(JOB.results(), row));
    }
}
