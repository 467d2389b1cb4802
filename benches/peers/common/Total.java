package peers;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.Iterator;
import java.util.List;
import java.util.PriorityQueue;

/** Aggregates that have an inverse. Each is an array that starts with a count. */
public enum Total {
    /** The count, then a sum. */
    SUM {
        public long[] of(long pane, long amount) {
            return new long[] {1, amount};
        }

        public long[] add(long[] a, long[] b) {
            return new long[] {a[0] + b[0], a[1] + b[1]};
        }

        public long[] subtract(long[] total, long[] oldest) {
            return new long[] {total[0] - oldest[0], total[1] - oldest[1]};
        }

        public long value(long[] total) {
            return total[1];
        }
    },

    /**
     * The count, then `pane << 32 | amount` for each pane whose highest amount no later pane
     * reaches. That is what a maximum needs to let its oldest pane go.
     */
    MAX {
        public long[] of(long pane, long amount) {
            return new long[] {1, pane << 32 | amount};
        }

        public long[] add(long[] a, long[] b) {
            if (a.length == 2 && b.length == 2 && a[1] >> 32 == b[1] >> 32) {
                return new long[] {a[0] + b[0], Math.max(a[1], b[1])};
            }
            long[] all = Arrays.copyOf(a, a.length + b.length - 1);
            System.arraycopy(b, 1, all, a.length, b.length - 1);
            Arrays.sort(all, 1, all.length);
            int first = all.length;
            for (int i = all.length - 1; i > 0; i--) {
                if (first == all.length || (int) all[i] > (int) all[first]) all[--first] = all[i];
            }
            return from(all, first, a[0] + b[0]);
        }

        public long[] subtract(long[] total, long[] oldest) {
            long gone = oldest[oldest.length - 1] >> 32;
            int first = 1;
            while (first < total.length && total[first] >> 32 <= gone) first++;
            return from(total, first, total[0] - oldest[0]);
        }

        public long value(long[] total) {
            return (int) total[1];
        }

        private long[] from(long[] entries, int first, long count) {
            long[] total = Arrays.copyOfRange(entries, first - 1, entries.length);
            total[0] = count;
            return total;
        }
    };

    public abstract long[] of(long pane, long amount);

    public abstract long[] add(long[] a, long[] b);

    public abstract long[] subtract(long[] total, long[] oldest);

    public abstract long value(long[] total);

    /** The ten greatest of `rows`, in no order. */
    public static <T> List<T> topTen(Iterator<T> rows, Comparator<T> order) {
        var leaders = new PriorityQueue<>(order);
        rows.forEachRemaining(row -> {
            if (leaders.size() < 10 || order.compare(row, leaders.peek()) > 0) leaders.add(row);
            if (leaders.size() > 10) leaders.poll();
        });
        return new ArrayList<>(leaders);
    }
}
