package peers;

import java.io.ByteArrayOutputStream;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Map;
import java.util.function.BiConsumer;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;

/** Aggregates one partition's open pane, and forwards it as one record when the next begins. */
final class Panes extends ContextualProcessor<byte[], byte[], Long, byte[]> {
    static final String STORE = "pane";
    /** Holds the open pane's number. */
    private static final int OPEN = -1;
    /** Groups are packed into this many entries. With an entry each, deleted ones clog the cache. */
    private static final int BUCKETS = 8192;

    private static final int TOTAL_BYTES = 16;

    private final Job job;
    private final Total total;
    private final Map<Long, Long> campaigns;
    private KeyValueStore<Integer, byte[]> store;
    private long open;

    Panes(Job job, Total total, Map<Long, Long> campaigns) {
        this.job = job;
        this.total = total;
        this.campaigns = campaigns;
    }

    @Override
    public void init(ProcessorContext<Long, byte[]> context) {
        super.init(context);
        store = context.getStateStore(STORE);
        byte[] saved = store.get(OPEN);
        open = saved == null ? -1 : ByteBuffer.wrap(saved).getLong();
    }

    @Override
    public void process(Record<byte[], byte[]> record) {
        if (job.name().equals("words")) {
            advance(record.timestamp());
            for (String word : new String(record.value(), StandardCharsets.UTF_8).split(" ")) add(word, 0);
            return;
        }
        Event event = Event.parse(record.value());
        advance(event.time());
        if (total == Total.MAX) add(Long.toString(event.id()), event.amount());
        else if (event.isView()) add(campaigns.get(event.id()).toString(), event.amount());
    }

    /** A group is its key's length, its key, and its total. */
    private void add(String text, long amount) {
        byte[] key = text.getBytes(StandardCharsets.UTF_8);
        int bucket = Math.floorMod(text.hashCode(), BUCKETS);
        byte[] saved = store.get(bucket);
        if (saved == null) saved = new byte[0];
        int start = 0;
        while (start < saved.length) {
            int end = start + 1 + Byte.toUnsignedInt(saved[start]);
            if (Arrays.equals(saved, start + 1, end, key, 0, key.length)) break;
            start = end + TOTAL_BYTES;
        }
        int totalAt = start + 1 + key.length;
        var groups = ByteBuffer.wrap(Arrays.copyOf(saved, Math.max(saved.length, totalAt + TOTAL_BYTES)));
        long[] sum = total.of(open, amount);
        if (start < saved.length) sum = total.add(sum, read(groups.position(totalAt)));
        groups.position(start).put((byte) key.length).put(key).putLong(sum[0]).putLong(sum[1]);
        store.put(bucket, groups.array());
    }

    private void advance(long time) {
        long pane = time / job.slideMs();
        if (pane <= open) return;
        for (; open >= 0 && open < pane; open++) {
            long slot = open * Job.PARTITIONS + context().taskId().partition();
            context().forward(new Record<>(slot, takeGroups(), time));
        }
        open = pane;
        store.put(OPEN, ByteBuffer.allocate(8).putLong(open).array());
    }

    private byte[] takeGroups() {
        var packed = new ByteArrayOutputStream();
        var used = new ArrayList<Integer>();
        try (var buckets = store.all()) {
            buckets.forEachRemaining(bucket -> {
                if (bucket.key == OPEN) return;
                packed.writeBytes(bucket.value);
                used.add(bucket.key);
            });
        }
        used.forEach(bucket -> store.put(bucket, null));
        return packed.toByteArray();
    }

    /** Reads the groups of a forwarded pane. */
    static void unpack(byte[] packed, BiConsumer<String, long[]> each) {
        for (var bytes = ByteBuffer.wrap(packed); bytes.hasRemaining(); ) {
            byte[] key = new byte[Byte.toUnsignedInt(bytes.get())];
            bytes.get(key);
            each.accept(new String(key, StandardCharsets.UTF_8), read(bytes));
        }
    }

    private static long[] read(ByteBuffer bytes) {
        return new long[] {bytes.getLong(), bytes.getLong()};
    }
}
