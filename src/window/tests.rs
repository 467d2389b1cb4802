//! Holds the ring to a reference that keeps every record and recomputes every window.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::state::Order;
use crate::time::{DAWN, NEVER, Placement, Stamp, Time, Window};

/// Associative, but neither commutative nor invertible: any slip in order shows.
struct Concat;

impl Reduce for Concat {
    type State = Vec<i64>;

    fn reduce(&self, mut older: Vec<i64>, newer: Vec<i64>) -> Vec<i64> {
        older.extend(newer);
        older
    }
}

/// The same, with an inverse that checks that it is given the oldest values.
struct Queue;

impl Reduce for Queue {
    type State = Vec<i64>;
    const INVERTIBLE: bool = true;

    fn reduce(&self, older: Vec<i64>, newer: Vec<i64>) -> Vec<i64> {
        Concat.reduce(older, newer)
    }

    fn inverse(&self, total: Vec<i64>, oldest: Vec<i64>) -> Option<Vec<i64>> {
        Some(
            total
                .strip_prefix(&oldest[..])
                .expect("the oldest values leave first")
                .to_vec(),
        )
    }
}

type TestRing = Ring<KeyedStore<u16>>;
type Results = BTreeMap<Time, BTreeMap<u16, Vec<i64>>>;

/// Records are `(batch, key)`, and a record's value is its place in the input.
fn reference(records: &[(Time, u16)], length: i64, slide: i64) -> Results {
    let mut sorted: Vec<_> = records.iter().zip(0..).collect();
    sorted.sort_by_key(|((batch, _), place)| (*batch, *place));
    let mut results = Results::new();
    let mut last_was_empty = true;
    for end in (-100..400).filter(|end| end % slide == 0) {
        let mut groups = BTreeMap::<u16, Vec<i64>>::new();
        for ((_, key), place) in sorted
            .iter()
            .filter(|((b, _), _)| end - length < *b && *b <= end)
        {
            groups.entry(*key).or_default().push(*place);
        }
        let is_empty = groups.is_empty();
        if !(is_empty && last_was_empty) {
            results.insert(end, groups);
        }
        last_was_empty = is_empty;
    }
    results
}

fn ring<R: Reduce>(
    window: Window,
    aggregates: Vec<Arc<dyn Aggregate>>,
) -> (TestRing, impl Fn(&[u16], R::State) -> Partial<u16>) {
    let layout = Arc::new(KeyedLayout::new(aggregates));
    let store = KeyedStore::new(&layout, &window);
    let ring = Ring::new(
        window,
        Firing::EmptyAfter(NEVER),
        layout.clone(),
        store,
        DAWN,
    );
    let part = move |keys: &[u16], value: R::State| {
        let mut combiner = layout.combiner(0);
        for key in keys {
            let slot = combiner.keys.intern(*key);
            combiner.columns[0]
                .column_mut::<R>()
                .add(slot, |r, state| match state {
                    Some(state) => r.reduce(state, value.clone()),
                    None => value.clone(),
                });
        }
        // Through the stored form, as after a restart.
        layout
            .decode(&layout.encode(&combiner.finish()).unwrap())
            .unwrap()
    };
    (ring, part)
}

fn through_the_ring<R: Reduce<State = Vec<i64>>>(
    reduce: R,
    records: &[(Time, u16)],
    window: Window,
    stride: usize,
) -> Results {
    let (mut ring, part) = ring::<R>(window, vec![Arc::new(reduce)]);
    let mut results = Results::new();
    let mut previous = DAWN;
    for closed in (-100..400).step_by(stride) {
        // Newest first, so that only their order tags can put the parts right.
        for (offset, (batch, key)) in records.iter().enumerate().rev() {
            let placement = window.place(Stamp::on_time(*batch));
            if let (true, Placement::Pane(pane)) =
                (previous < *batch && *batch <= closed, placement)
            {
                let order = Order {
                    batch: *batch,
                    offset: offset as i64,
                    ..Order::ANY
                };
                ring.add(pane, order, part(&[*key], vec![offset as i64]))
                    .unwrap();
            }
        }
        let collect = |store: &mut KeyedStore<u16>, end| {
            let totals = store.totals(0).running::<R>();
            let row = |slot| (*store.key(slot).unwrap(), totals.total(slot).unwrap());
            assert!(
                results
                    .insert(end, store.slots().map(row).collect())
                    .is_none()
            );
            Ok(())
        };
        ring.advance(
            Frontier {
                closed,
                ended: false,
            },
            collect,
        )
        .unwrap();
        previous = closed;
    }
    results
}

fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_window_equals_a_recomputation(
        records in prop::collection::vec((-40..120_i64, prop_oneof![0..3_u16, 0..200_u16]), 0..300),
        length in 1..40_i64,
        slide in 1..25_i64,
        stride in 1..30_usize,
    ) {
        let window = Window::new(length, slide, 1).unwrap();
        let expected = reference(&records, length, slide);
        prop_assert_eq!(&through_the_ring(Concat, &records, window, stride), &expected);
        prop_assert_eq!(&through_the_ring(Queue, &records, window, stride), &expected);
    }

    #[test]
    fn leaders_always_include_the_first_n(
        rounds in prop::collection::vec(
            prop::collection::vec((0..400_u32, prop::option::weighted(0.8, 0..500_u64)), 0..300),
            1..12,
        ),
        wanted in 1..8_usize,
    ) {
        let mut leaders = Leaders::new(wanted);
        let mut ranks = BTreeMap::new();
        for (round, changes) in rounds.into_iter().enumerate() {
            for (slot, rank) in changes {
                // Ranks worsen over time, which is what forces a fresh look at every slot.
                let rank = rank.map(|rank| rank + 100 * round as u64);
                leaders.rank(slot, rank);
                ranks.insert(slot, rank);
            }
            let mut sorted: Vec<_> = ranks.iter().filter_map(|(s, r)| Some(((*r)?, *s))).collect();
            sorted.sort();
            let edge = sorted.get(wanted - 1).map_or(u64::MAX, |(rank, _)| *rank);
            let mut expected: Vec<_> = sorted.iter().filter(|r| r.0 <= edge).map(|r| r.1).collect();
            let mut candidates = leaders.candidates();
            expected.sort();
            candidates.sort();
            prop_assert_eq!(candidates, expected);
        }
    }
}

/// Counts its own calls, as a measure of work.
#[derive(Default)]
struct CountedMax(AtomicUsize);

impl Reduce for CountedMax {
    type State = i64;

    fn reduce(&self, older: i64, newer: i64) -> i64 {
        self.0.fetch_add(1, Ordering::Relaxed);
        older.max(newer)
    }
}

#[test]
fn no_slide_pays_for_the_whole_window() {
    let max = Arc::new(CountedMax::default());
    let (mut ring, part) = ring::<CountedMax>(Window::new(64, 1, 1).unwrap(), vec![max.clone()]);
    let keys: Vec<u16> = (0..2048).collect();
    for batch in 1..200 {
        ring.add(batch, Order::ANY, part(&keys, batch)).unwrap();
        ring.advance(
            Frontier {
                closed: batch,
                ended: false,
            },
            |_, _| Ok(()),
        )
        .unwrap();
        let calls = max.0.swap(0, Ordering::Relaxed);
        assert!(calls <= 3 * keys.len(), "slide {batch} made {calls} calls");
    }
}

#[test]
fn keys_that_left_give_their_slots_back() {
    let window = Window::new(4, 1, 1).unwrap();
    let (mut ring, part) = ring::<CountedMax>(window, vec![Arc::new(CountedMax::default())]);
    ring.add(1, Order::ANY, part(&(0..50_000).collect::<Vec<_>>(), 0))
        .unwrap();
    let mut last = Vec::new();
    for batch in 2..12 {
        ring.add(batch, Order::ANY, part(&[49_999], 100 - batch))
            .unwrap();
        let read = |store: &mut KeyedStore<u16>, _| {
            let changed = store.take_changes().slots;
            let totals = store.totals(0).running::<CountedMax>();
            last = changed
                .into_iter()
                .map(|slot| (slot, totals.total(slot)))
                .collect();
            Ok(())
        };
        ring.advance(
            Frontier {
                closed: batch,
                ended: false,
            },
            read,
        )
        .unwrap();
    }
    let [(slot, total)] = last[..] else {
        panic!("one key is left, not {}", last.len())
    };
    assert!(slot < 64, "the last key still has slot {slot}");
    assert_eq!(total, Some(92));
}
