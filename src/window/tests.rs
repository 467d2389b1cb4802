//! Holds the ring to a reference that keeps every record and recomputes every window.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::Result;
use crate::state::{Account, Memory, Order, Spill};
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
type TestShare = Share<Partial<u16>>;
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
    memory: &Arc<Memory>,
) -> (TestRing, impl Fn(&[u16], R::State) -> TestShare + use<R>) {
    let layout = Arc::new(KeyedLayout::new(aggregates));
    let store = KeyedStore::new(&layout, &window, Account::new(memory, "test"));
    let ring = Ring::new(
        window,
        Firing::EmptyAfter(NEVER),
        layout.clone(),
        store,
        DAWN,
        Account::new(memory, "test"),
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
        let stored = layout.encode(&combiner.finish()).unwrap();
        Share::Resident(layout.decode(&stored).unwrap())
    };
    (ring, part)
}

/// Time closes `stride` batches at once. Records come `lead` batches before they must.
fn through_the_ring<R: Reduce<State = Vec<i64>>>(
    reduce: R,
    records: &[(Time, u16)],
    window: Window,
    (stride, lead): (usize, Time),
    memory: &Arc<Memory>,
) -> Results {
    let (mut ring, part) = ring::<R>(window, vec![Arc::new(reduce)], memory);
    let mut results = Results::new();
    let mut previous = DAWN;
    for closed in (-100..400).step_by(stride) {
        // Newest first, so that only their order tags can put the parts right.
        for (offset, (batch, key)) in records.iter().enumerate().rev() {
            let placement = window.place(Stamp::on_time(*batch));
            if let (true, Placement::Pane(pane)) =
                (previous < *batch && *batch <= closed + lead, placement)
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
        previous = closed + lead;
    }
    results
}

/// A budget of so many `bytes`, and the folder that it spills to.
fn cramped(bytes: usize) -> (Arc<Memory>, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (
        Memory::cramped(bytes, vec![folder.path().to_owned()]),
        folder,
    )
}

/// Parts that are lists of small numbers.
struct Numbers;

impl Layout for Numbers {
    type Part = Vec<usize>;

    fn bytes(&self, part: &Vec<usize>) -> usize {
        part.len()
    }

    fn merge(&self, parts: Vec<Vec<usize>>) -> Result<Vec<usize>> {
        Ok(parts.concat())
    }

    fn encode(&self, part: &Vec<usize>) -> Result<Vec<u8>> {
        Ok(part.iter().map(|number| *number as u8).collect())
    }

    fn decode(&self, bytes: &[u8]) -> Result<Vec<usize>> {
        Ok(bytes.iter().map(|byte| usize::from(*byte)).collect())
    }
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
        let (pace, memory) = ((stride, 0), Memory::unlimited());
        prop_assert_eq!(&through_the_ring(Concat, &records, window, pace, &memory), &expected);
        prop_assert_eq!(&through_the_ring(Queue, &records, window, pace, &memory), &expected);
    }

    #[test]
    fn spilling_changes_no_window(
        records in prop::collection::vec((-40..120_i64, prop_oneof![0..3_u16, 0..200_u16]), 0..200),
        length in 1..40_i64,
        slide in prop_oneof![Just(1), 1..25_i64],
        pace in (1..30_usize, prop_oneof![Just(0), 0..200_i64]),
        bytes in prop_oneof![Just(0), 0..40_000_usize],
    ) {
        let window = Window::new(length, slide, 1).unwrap();
        let expected = reference(&records, length, slide);
        let (memory, folder) = cramped(bytes);
        prop_assert_eq!(&through_the_ring(Concat, &records, window, pace, &memory), &expected);
        prop_assert_eq!(&through_the_ring(Queue, &records, window, pace, &memory), &expected);
        prop_assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }

    #[test]
    fn parts_come_back_in_order_wherever_they_were(
        arrivals in prop::collection::vec(((0..3_i64, 0..3_u32, 0..6_i64), 0..8_u8), 0..60),
        segment_bytes in 0..2000_usize,
    ) {
        let (memory, _folder) = cramped(0);
        let (mut spill, layout) = (Spill::new(&memory), Arc::new(Numbers));
        let (mut parts, mut expected) = (Parts::new(&layout), Vec::new());
        // Batch 0 is closed, so its parts come first, and may be merged from then on.
        let (closed, open): (Vec<_>, Vec<_>) = arrivals.into_iter().partition(|it| it.0.0 == 0);
        for (number, ((batch, partition, offset), fate)) in closed.into_iter().chain(open).enumerate() {
            let order = Order { batch, partition, offset, ..Order::ANY };
            expected.push((order, number));
            let sender = (fate == 0).then_some(&mut spill);
            parts.push(order, Share::deal(&*layout, vec![number], 1, sender).unwrap().remove(0));
            match fate {
                1 => parts.spill(&mut spill, segment_bytes).unwrap(),
                2 | 3 if batch > 0 => parts.merge(0, segment_bytes).unwrap(),
                _ => {}
            }
        }
        expected.sort();
        let expected: Vec<_> = expected.into_iter().map(|(_, number)| number).collect();
        parts.seal();
        prop_assert_eq!(&Vec::from_iter(parts.read().flat_map(Result::unwrap)), &expected);
        prop_assert_eq!(&Vec::from_iter(parts.drain().flat_map(Result::unwrap)), &expected);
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
    let (window, (memory, _folder)) = (Window::new(64, 1, 1).unwrap(), cramped(1 << 20));
    let (mut ring, part) = ring::<CountedMax>(window, vec![max.clone()], &memory);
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
    assert!(memory.spilled_bytes() > 0);
}

#[test]
fn a_long_pane_does_not_fill_the_disk_with_copies_of_its_keys() {
    let (window, (memory, _folder)) = (Window::new(1000, 1000, 1).unwrap(), cramped(4000));
    let (mut ring, part) =
        ring::<CountedMax>(window, vec![Arc::new(CountedMax::default())], &memory);
    let keys: Vec<u16> = (0..500).collect();
    let mut first_size = None;
    for batch in 1..100 {
        ring.add(1000, Order::ANY, part(&keys, batch)).unwrap();
        let size = memory.spilled_bytes();
        assert!(size < 20 * *first_size.get_or_insert(size), "at {batch}");
    }
    let frontier = Frontier {
        closed: 1000,
        ended: false,
    };
    let mut totals = Vec::new();
    let read = |store: &mut KeyedStore<u16>, _| {
        let running = store.totals(0).running::<CountedMax>();
        totals.extend(store.slots().map(|slot| running.total(slot)));
        Ok(())
    };
    ring.advance(frontier, read).unwrap();
    assert_eq!(totals, [Some(99); 500]);
}

#[test]
fn keys_that_left_give_their_slots_back() {
    assert_slots_come_back(&Memory::unlimited());
    let (memory, _folder) = cramped(0);
    assert_slots_come_back(&memory);
}

fn assert_slots_come_back(memory: &Arc<Memory>) {
    let window = Window::new(4, 1, 1).unwrap();
    let (mut ring, part) =
        ring::<CountedMax>(window, vec![Arc::new(CountedMax::default())], memory);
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
