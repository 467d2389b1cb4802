package peers;

import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.Repartitioned;
import org.apache.kafka.streams.state.Stores;

/**
 * Two-phase aggregation with the Processor API. The DSL's hopping windows would send every event
 * through a repartition topic, update a store once for each of its windows, and need a guess at a
 * grace period.
 */
public final class Streams {
    public static void main(String[] arguments) throws Exception {
        Job job = Job.fromEnvironment();
        Total total = job.name().equals("hot") ? Total.MAX : Total.SUM;
        var campaigns = Event.campaigns();

        var builder = new StreamsBuilder();
        builder.addStateStore(Stores.keyValueStoreBuilder(
                        Stores.inMemoryKeyValueStore(Panes.STORE), Serdes.Integer(), Serdes.ByteArray())
                .withCachingEnabled());
        builder.addStateStore(Stores.keyValueStoreBuilder(
                Stores.inMemoryKeyValueStore(Windows.STORE), Serdes.Long(), Serdes.ByteArray()));
        builder.stream(job.topic(), Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()))
                .process(() -> new Panes(job, total, campaigns), Panes.STORE)
                .repartition(Repartitioned.with(Serdes.Long(), Serdes.ByteArray()).withNumberOfPartitions(1))
                .process(() -> new Windows(job, total), Windows.STORE)
                .to(job.results(), Produced.with(Serdes.String(), Serdes.String()));

        var streams = new KafkaStreams(builder.build(), settings(job));
        streams.setStateListener((state, before) -> {
            if (state == KafkaStreams.State.ERROR) Runtime.getRuntime().halt(1);
        });
        streams.start();
    }

    private static Properties settings(Job job) {
        var settings = new Properties();
        settings.put("application.id", job.results());
        settings.put("bootstrap.servers", job.brokers());
        settings.put("state.dir", "state");
        settings.put("commit.interval.ms", job.checkpointMs());
        settings.put("statestore.cache.max.bytes", 64 << 20);
        // One thread costs the least CPU, and keeps the partitions in step.
        settings.put("num.stream.threads", 1);
        settings.put("consumer.receive.buffer.bytes", 1 << 20);
        settings.put("producer.max.request.size", 8 << 20);
        if (job.name().equals("latency")) {
            settings.put("processing.guarantee", "exactly_once_v2");
            settings.put("poll.ms", 5);
            settings.put("producer.linger.ms", 0);
            settings.put("producer.retry.backoff.ms", 5);
            settings.put("consumer.fetch.max.wait.ms", 10);
        } else {
            settings.put("consumer.max.poll.records", 10_000);
            settings.put("buffered.records.per.partition", 100_000);
            settings.put("producer.batch.size", 1 << 18);
            settings.put("producer.linger.ms", 10);
        }
        return settings;
    }
}
