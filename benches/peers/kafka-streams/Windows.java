package peers;

import java.nio.ByteBuffer;
import java.util.Comparator;
import java.util.HashMap;
import java.util.Map;
import java.util.function.BiConsumer;
import java.util.stream.LongStream;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;

/** Slides the window once every partition has sent a pane: adds that, and subtracts the oldest. */
final class Windows extends ContextualProcessor<Long, byte[], String, String> {
    static final String STORE = "panes";
    /** Holds the number of the pane that is waited for. */
    private static final long NEXT = -1;

    private static final Comparator<Map.Entry<String, long[]>> BY_BIDS =
            Comparator.<Map.Entry<String, long[]>>comparingLong(row -> row.getValue()[0])
                    .thenComparingLong(row -> -Long.parseLong(row.getKey()));

    private final Job job;
    private final Total total;
    /** Follows from the store, so it needs no changelog of its own. */
    private final Map<String, long[]> totals = new HashMap<>();

    private KeyValueStore<Long, byte[]> store;
    private long next = -1;

    Windows(Job job, Total total) {
        this.job = job;
        this.total = total;
    }

    @Override
    public void init(ProcessorContext<String, String> context) {
        super.init(context);
        store = context.getStateStore(STORE);
        totals.clear();
        byte[] saved = store.get(NEXT);
        if (saved == null) return;
        next = ByteBuffer.wrap(saved).getLong();
        LongStream.range(next - job.panes(), next).forEach(this::add);
    }

    @Override
    public void process(Record<Long, byte[]> part) {
        store.put(part.key(), part.value());
        if (next < 0) next = part.key() / Job.PARTITIONS;
        for (; slots(next).allMatch(slot -> store.get(slot) != null); next++) {
            add(next);
            subtract(next - job.panes());
            emit((next + 1) * job.slideMs());
        }
        store.put(NEXT, ByteBuffer.allocate(8).putLong(next).array());
    }

    private void add(long pane) {
        groups(pane, (key, sum) -> totals.merge(key, sum, total::add));
    }

    private void subtract(long pane) {
        groups(pane, (key, sum) -> totals.compute(
                key, (same, all) -> all[0] == sum[0] ? null : total.subtract(all, sum)));
        slots(pane).forEach(store::delete);
    }

    private void emit(long until) {
        var all = totals.entrySet();
        for (var row : total == Total.MAX ? Total.topTen(all.iterator(), BY_BIDS) : all) {
            String json = job.row(until, row.getKey(), row.getValue()[0], total.value(row.getValue()));
            context().forward(new Record<String, String>(null, json, until));
        }
    }

    private void groups(long pane, BiConsumer<String, long[]> each) {
        slots(pane).mapToObj(store::get).filter(part -> part != null).forEach(part -> Panes.unpack(part, each));
    }

    private static LongStream slots(long pane) {
        return LongStream.range(pane * Job.PARTITIONS, (pane + 1) * Job.PARTITIONS);
    }
}
