//! Each operator on a small and a large batch. Its cost per record should stay about the same.

use panewise::{Broadcast, DStream, seconds};

use crate::timing::{Load, discard};

const SMALL: Load = Load {
    timed: 51,
    ..Load::of(2000)
};
const LARGE: Load = Load::of(200_000);

/// Takes numbers, and pairs with ten values for each key.
type Job<'a> = &'a dyn Fn(&DStream<u64>, &DStream<(u64, u64)>);

fn row(name: &str, job: Job<'_>) {
    let [small, large] = [SMALL, LARGE].map(|load| {
        let time = load.time(|numbers| {
            job(
                &numbers,
                &numbers.map(move |n| (n % (load.records / 10), n >> 28)),
            )
        });
        time.as_nanos() as f64 / load.records as f64
    });
    println!(
        "| {name} | {small:.0} | {large:.0} | {:.1} |",
        large / small
    );
}

pub fn run() {
    println!(
        "| operator | ns a record, of {} | ns a record, of {} | ratio |",
        SMALL.records, LARGE.records
    );
    println!("| --- | ---: | ---: | ---: |");
    records();
    keys();
    windows();
    batches_and_partitions();
    println!();
}

fn records() {
    row("the input alone", &|s, _| discard(s));
    row("`map`", &|s, _| discard(&s.map(|n| n + 1)));
    row("`flat_map` to two", &|s, _| {
        discard(&s.flat_map(|n| [n, n]))
    });
    row("`filter`", &|s, _| discard(&s.filter(|n| n % 2 == 0)));
    row("`try_map`", &|s, _| {
        discard(&s.try_map(|n| i64::try_from(*n)))
    });
    row("`map_with`", &|s, _| {
        discard(&s.map_with(&Broadcast::new(1), |n, one| n + one))
    });
    row("`map_values`", &|_, p| discard(&p.map_values(|n| n + 1)));
    row("`flat_map_values` to two", &|_, p| {
        discard(&p.flat_map_values(|n| [n, n]))
    });
    row("`union` with itself", &|s, _| discard(&s.union(s)));
    row("`count`", &|s, _| discard(&s.count()));
    row("`reduce`", &|s, _| discard(&s.reduce(u64::max)));
    row("`count_by_value`", &|_, p| {
        discard(&p.map(|(key, _)| key).count_by_value())
    });
    row("`top(10)`", &|s, _| discard(&s.top(10)));
}

fn keys() {
    row("`reduce_by_key`", &|_, p| {
        discard(&p.reduce_by_key(u64::max))
    });
    row("`combine_by_key`", &|_, p| {
        discard(&p.combine_by_key(|_| 1, |n, _| n + 1, |a, b| a + b))
    });
    row("`group_by_key`", &|_, p| discard(&p.group_by_key()));
    row("`cogroup` with itself", &|_, p| discard(&p.cogroup(p)));
    let unique = |s: &DStream<u64>| s.map(|n| (n, n));
    row("`join` with itself, unique keys", &|s, _| {
        discard(&unique(s).join(&unique(s)))
    });
    row("`left_outer_join`, the same", &|s, _| {
        discard(&unique(s).left_outer_join(&unique(s)))
    });
    row("`right_outer_join`, the same", &|s, _| {
        discard(&unique(s).right_outer_join(&unique(s)))
    });
    row("`full_outer_join`, the same", &|s, _| {
        discard(&unique(s).full_outer_join(&unique(s)))
    });
    row("`update_state_by_key`", &|_, p| {
        discard(&p.update_state_by_key(|new, n| Some(n.unwrap_or(0) + new.len())))
    });
    let latest = |p: &DStream<(u64, u64)>| {
        p.map_with_state(|_, value, state| value.map(|value| state.update(value)))
    };
    row("`map_with_state`", &|_, p| discard(&latest(p)));
    row("`map_with_state`, with a timeout", &|_, p| {
        discard(&latest(p).timeout(seconds(2)))
    });
    row("`state_snapshots`", &|_, p| {
        discard(&latest(p).state_snapshots())
    });
}

fn windows() {
    let (window, slide) = (seconds(4), seconds(1));
    let (add, subtract) = (u64::wrapping_add, u64::wrapping_sub);
    row("`window`", &|s, _| discard(&s.window(window, slide)));
    row("`count_by_window`", &|s, _| {
        discard(&s.count_by_window(window, slide))
    });
    row("`count_by_value_and_window`", &|_, p| {
        discard(
            &p.map(|(key, _)| key)
                .count_by_value_and_window(window, slide),
        )
    });
    row("`reduce_by_window`", &|s, _| {
        discard(&s.reduce_by_window(u64::max, window, slide))
    });
    row("`reduce_by_window_with_inverse`", &|s, _| {
        discard(&s.reduce_by_window_with_inverse(add, subtract, window, slide))
    });
    row("`reduce_by_key_and_window`", &|_, p| {
        discard(&p.reduce_by_key_and_window(u64::max, window, slide))
    });
    let sums = |p: &DStream<(u64, u64)>| {
        p.reduce_by_key_and_window_with_inverse(add, subtract, window, slide)
    };
    row("`reduce_by_key_and_window_with_inverse`", &|_, p| {
        discard(&sums(p))
    });
    row("the same, with `keep_empty_keys`", &|_, p| {
        discard(&sums(p).keep_empty_keys())
    });
    row("`group_by_key_and_window`", &|_, p| {
        discard(&p.group_by_key_and_window(window, slide))
    });
}

fn batches_and_partitions() {
    row("`transform`", &|s, _| discard(&s.transform(|rdd, _| rdd)));
    row("`transform` with `sort_by`", &|s, _| {
        discard(&s.transform(|rdd, _| rdd.sort_by(|n| *n, true)))
    });
    row("`transform` with `distinct`", &|s, _| {
        discard(&s.transform(|rdd, _| rdd.distinct()))
    });
    row("`sql` with GROUP BY", &|_, p| {
        discard(&p.sql::<(u64, i64)>(r#"SELECT "0", count(*) FROM batch GROUP BY "0""#))
    });
    row("`map_partitions`", &|s, _| {
        discard(&s.map_partitions(|rows| rows))
    });
    row("`glom`", &|s, _| discard(&s.glom()));
    row("`coalesce`", &|s, _| discard(&s.coalesce(2, false)));
    row("`repartition`", &|s, _| discard(&s.repartition(8)));
    row("`print`", &|s, _| s.print());
    row("`foreach_rdd`", &|s, _| s.foreach_rdd(|_, _| Ok(())));
    row("`foreach_partition`", &|s, _| {
        s.foreach_partition(|_| Ok(()))
    });
    let folder = tempfile::tempdir().unwrap();
    row("`save_as_text_files`", &|s, _| {
        s.save_as_text_files(folder.path().join("out"), "")
    });
}
