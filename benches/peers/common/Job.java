package peers;

import java.io.Serializable;

/** What to run, as the environment gives it. `name` is words, ads, hot or latency. */
public record Job(
        String name,
        String brokers,
        String topic,
        String results,
        long windowMs,
        long slideMs,
        long checkpointMs)
        implements Serializable {

    public static final int PARTITIONS = 4;
    public static final long EVENTS_PER_MS = 50;

    public static Job fromEnvironment() {
        return new Job(
                System.getenv("JOB"),
                System.getenv("BROKERS"),
                System.getenv("TOPIC"),
                System.getenv("RESULTS"),
                Long.parseLong(System.getenv("WINDOW_MS")),
                Long.parseLong(System.getenv("SLIDE_MS")),
                Long.parseLong(System.getenv("CHECKPOINT_MS")));
    }

    public long panes() {
        return windowMs / slideMs;
    }

    /** A result row in JSON. */
    public String row(long until, Object key, long n, long value) {
        String start = "{\"until\":" + until + ",\"n\":" + n;
        return switch (name) {
            case "words" -> start + ",\"word\":\"" + key + "\"}";
            case "hot" -> start + ",\"auction\":" + key + ",\"price\":" + value + "}";
            default -> start + ",\"campaign\":" + key + ",\"cost\":" + value + "}";
        };
    }
}
