//! Owners that freeze before any request, in any order, on a store whose listings are not atomic.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, mpsc};

use bytes::Bytes;
use parking_lot::Mutex;

use super::Fenced;
use crate::checkpoint::{ObjectJournalStore, Store, StoreError};
use crate::{Error, Result};

const OWNERS: usize = 4;

fn memory() -> Arc<dyn Store> {
    Arc::new(ObjectJournalStore::in_memory())
}

fn put(store: &dyn Store, name: &str, content: &str) -> Result<()> {
    Ok(store.put_if_absent(name, vec![content.to_owned().into()])?)
}

fn contents(store: &dyn Store) -> Result<BTreeMap<String, Bytes>> {
    let read = |(name, _): (String, u64)| Ok((name.clone(), store.get_all(&name)?));
    store.list()?.into_iter().map(read).collect()
}

fn names(store: &dyn Store) -> Vec<String> {
    contents(store).unwrap().into_keys().collect()
}

#[test]
fn an_older_owner_can_neither_write_nor_delete() {
    let store = memory();
    put(&*store, "plain", "0").unwrap();
    let first = Fenced::claim(store.clone()).unwrap();
    put(&first, "a", "1").unwrap();
    let second = Fenced::claim(store.clone()).unwrap();
    let third = Fenced::claim(store.clone()).unwrap();
    assert_eq!([first.epoch(), second.epoch(), third.epoch()], [1, 2, 3]);

    assert!(matches!(put(&first, "b", "1"), Err(Error::Fenced(_))));
    let deleted = second.delete(&["a".to_owned()]);
    assert!(matches!(deleted, Err(Error::Fenced(_))));
    assert_eq!(names(&third), ["a", "plain"]);
    let again = third.put_if_absent("a", Vec::new());
    assert!(matches!(again, Err(StoreError::Exists(_))));

    assert_eq!(
        names(&Fenced::claim(store.clone()).unwrap()),
        ["a", "plain"]
    );
    let left = ["_claim.e4-0", "_index.e4-1", "a.e1-2", "plain"];
    assert_eq!(names(&*store), left);
}

#[test]
fn a_lost_or_damaged_index_is_never_taken_for_an_empty_store() {
    for replacement in [None, Some("00000000\nb.e1-2\n")] {
        let store = memory();
        put(&Fenced::claim(store.clone()).unwrap(), "a", "1").unwrap();
        store.delete(&["_index.e1-1".to_owned()]).unwrap();
        replacement.inspect(|content| put(&*store, "_index.e1-1", content).unwrap());
        let cause = Fenced::claim(store.clone()).err().unwrap().to_string();
        assert!(cause.contains("cannot be read"), "{cause}");
        assert!(names(&*store).contains(&"a.e1-2".to_owned()));
    }
}

#[test]
fn the_cache_answers_for_small_files_but_not_for_an_earlier_one_of_the_name() {
    let store = memory();
    let fenced = Fenced::claim(store.clone()).unwrap().with_cache();
    put(&fenced, "a", "old").unwrap();
    fenced.delete(&["a".to_owned()]).unwrap();
    put(&fenced, "a", "new").unwrap();
    store.delete(&["a.e1-4".to_owned()]).unwrap();
    assert!(matches!(fenced.get_all("a"), Err(StoreError::NotFound(_))));
    assert_eq!(fenced.get("a", 1..3).unwrap(), "ew");
}

/// One owner's way to the store. Each request waits for its turn.
struct Turns {
    store: Arc<dyn Store>,
    waiting: mpsc::Sender<()>,
    turns: Mutex<mpsc::Receiver<()>>,
}

impl Turns {
    fn take(&self) -> &dyn Store {
        self.waiting.send(()).unwrap();
        self.turns.lock().recv().unwrap();
        &*self.store
    }
}

impl Store for Turns {
    fn put_if_absent(&self, name: &str, parts: Vec<Bytes>) -> Result<(), StoreError> {
        self.take().put_if_absent(name, parts)
    }

    fn get(&self, name: &str, range: Range<u64>) -> Result<Bytes, StoreError> {
        self.take().get(name, range)
    }

    fn get_all(&self, name: &str) -> Result<Bytes, StoreError> {
        self.take().get_all(name)
    }

    /// Leaves out what comes or goes meanwhile.
    fn list(&self) -> Result<Vec<(String, u64)>> {
        let (mut before, after) = (self.take().list()?, self.take().list()?);
        before.retain(|file| after.contains(file));
        Ok(before)
    }

    fn delete(&self, names: &[String]) -> Result<()> {
        (names.chunks(1)).try_for_each(|name| self.take().delete(name))
    }

    fn locate(&self, name: &str) -> String {
        name.to_owned()
    }
}

/// What the store may hold, going by what its owners were told.
#[derive(Default)]
struct History {
    epoch: u64,
    files: BTreeMap<String, Bytes>,
    /// What it holds if the newest owner's latest change was made.
    in_doubt: BTreeMap<String, Bytes>,
}

/// Claims the store, then adds numbered files and trims old ones, as a journal does.
fn own(store: Arc<dyn Store>, owner: usize, history: &Mutex<History>) -> Result<()> {
    let fenced = Fenced::claim(store)?;
    let (epoch, mut files) = (fenced.epoch(), contents(&fenced)?);
    let mut known = history.lock();
    assert_ne!(known.epoch, epoch, "two owners have one epoch");
    if known.epoch < epoch {
        assert!(files == known.files || files == known.in_doubt, "{files:?}");
        (known.epoch, known.files, known.in_doubt) = (epoch, files.clone(), files.clone());
    }
    drop(known);
    for change in 0..5 {
        let numbers = files.keys().map(|name| name.parse::<u32>().unwrap());
        let (name, content) = (numbers.max().unwrap_or(10) + 1, format!("by {owner}"));
        let trimmed = (change % 3 == 2).then(|| Vec::from_iter(files.keys().take(2).cloned()));
        match &trimmed {
            Some(names) => files.retain(|name, _| !names.contains(name)),
            None => drop(files.insert(name.to_string(), content.clone().into())),
        }
        let mut known = history.lock();
        let is_newest = known.epoch == epoch;
        if is_newest {
            known.in_doubt = files.clone();
        }
        drop(known);
        match trimmed {
            Some(names) => fenced.delete(&names)?,
            None => put(&fenced, &name.to_string(), &content)?,
        }
        assert!(is_newest, "an older owner was told that its change counts");
        let mut known = history.lock();
        if known.epoch == epoch {
            known.files = files.clone();
        } else {
            // It froze after the change had counted, so the later owners have seen it.
            drop(known);
            return fenced.check_owner();
        }
    }
    Ok(())
}

/// Says which owners were fenced.
fn interleave(seed: u64) -> Vec<bool> {
    let (store, history) = (memory(), Mutex::default());
    let mut random = fastrand::Rng::with_seed(seed);
    let results = std::thread::scope(|scope| {
        let (mut running, mut threads) = (Vec::new(), Vec::new());
        for owner in 0..OWNERS {
            let ((waiting, waits), (turn, turns)) = (mpsc::channel(), mpsc::channel());
            let (store, turns, history) = (store.clone(), Mutex::new(turns), &history);
            let store = Arc::new(Turns {
                store,
                waiting,
                turns,
            });
            threads.push(scope.spawn(move || {
                // Keeps the turn until the owner has made its last note.
                let _held = store.clone();
                own(store, owner, history)
            }));
            waits.recv().unwrap();
            running.push((turn, waits));
        }
        while !running.is_empty() {
            let (chosen, longest) = (random.usize(..running.len()), 2 << random.u32(..5));
            let (turn, waits) = &running[chosen];
            let goes_on = |_| turn.send(()).is_ok() && waits.recv().is_ok();
            if !(0..random.usize(1..longest)).all(goes_on) {
                running.remove(chosen);
            }
        }
        Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()))
    });
    own(store.clone(), OWNERS, &history).unwrap();
    // All that is left beside the files is a claim and an index.
    assert_eq!(names(&*store).len(), history.lock().files.len() + 2);
    let is_fenced = |result| match result {
        Ok(()) => false,
        Err(Error::Fenced(_)) => true,
        Err(error) => panic!("{error}"),
    };
    results.into_iter().map(is_fenced).collect()
}

#[test]
fn in_any_order_each_owner_starts_with_what_counted_before_it() {
    let mut outcomes = BTreeSet::new();
    for seed in 0..1000 {
        let outcome = std::panic::catch_unwind(|| interleave(seed));
        let fenced = outcome.unwrap_or_else(|_| panic!("with the seed {seed}"));
        assert!(fenced.contains(&false), "seed {seed} fenced every owner");
        outcomes.insert(fenced);
    }
    assert!(outcomes.len() > 8, "the orders are too much alike");
}
