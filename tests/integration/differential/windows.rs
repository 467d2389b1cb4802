//! Window settings and emit modes, and when each window fires. Lengths are in seconds.

use std::ops::Range;

use fastrand::Rng;

use super::pick;
use super::queries::Query;
use crate::harness::*;

#[derive(Clone, Copy)]
pub enum Window {
    CurrentBatch,
    Sliding { length: i64, slide: i64 },
    Early { length: i64, every: i64 },
    Unbounded { slide: i64, expiry: Option<i64> },
}

/// One result. Times are milliseconds after [`START`].
pub struct Firing {
    /// Its end is the tick.
    pub holds: Range<i64>,
    pub window_end: i64,
    /// Whether the emit mode forgets the result before.
    pub starts_afresh: bool,
}

/// The first multiple of `seconds` after `time`.
pub fn next_multiple(time: i64, seconds: i64) -> i64 {
    (time.div_euclid(seconds * 1000) + 1) * seconds * 1000
}

impl Window {
    pub fn generate(random: &mut Rng, query: &Query) -> Self {
        let (length, slide) = match random.u8(..12) {
            0 => return Self::CurrentBatch,
            1 | 2 => {
                let (length, every) = pick(random, &[(10, 2), (10, 5), (12, 3), (15, 3)]);
                return Self::Early { length, every };
            }
            3..=6 if query.can_be_unbounded => {
                let expires = query.groups_of_rows.is_some() && random.bool();
                return Self::Unbounded {
                    slide: random.i64(1..=3),
                    expiry: expires.then(|| random.i64(1..=5)),
                };
            }
            // The slide is longer than the window.
            7 => pick(random, &[(1, 3), (2, 3), (3, 4), (2, 6)]),
            // The window is no multiple of the slide.
            8 | 9 => pick(random, &[(3, 2), (5, 2), (7, 3), (10, 4)]),
            _ => pick(random, &[(3, 3), (5, 5), (3, 1), (4, 2), (9, 3), (12, 2)]),
        };
        Self::Sliding { length, slide }
    }

    pub fn keys(self) -> Value {
        let seconds = |count: i64| format!("{count}s");
        match self {
            Self::CurrentBatch => json!({}),
            Self::Sliding { length, slide } => {
                json!({"window": seconds(length), "slide": seconds(slide)})
            }
            Self::Early { length, every } => {
                json!({"window": seconds(length), "slide": seconds(length), "every": seconds(every)})
            }
            Self::Unbounded { slide, expiry } => {
                let mut keys = json!({"window": "unbounded", "slide": seconds(slide)});
                if let Some(expiry) = expiry {
                    keys["expire_after"] = json!(seconds(expiry));
                }
                keys
            }
        }
    }

    /// Every result of a drained run over rows with these times.
    pub fn firings(self, times: &[i64]) -> Vec<Firing> {
        let (first, last) = (*times.iter().min().unwrap(), *times.iter().max().unwrap());
        let ticks = |step: i64, through: i64| {
            (next_multiple(first, step)..=through).step_by(step as usize * 1000)
        };
        let has_rows = |span: &Range<i64>| times.iter().any(|time| span.contains(time));
        let whole = |holds: Range<i64>| Firing {
            window_end: holds.end,
            holds,
            starts_afresh: false,
        };
        match self {
            Self::CurrentBatch => Self::Sliding {
                length: 1,
                slide: 1,
            }
            .firings(times),
            Self::Sliding { length, slide } => {
                let span = |end: i64| end - length * 1000..end;
                // Of a run of empty windows, only the first fires.
                ticks(slide, last + length * 1000)
                    .filter(|end| has_rows(&span(*end)) || has_rows(&span(end - slide * 1000)))
                    .map(|end| whole(span(end)))
                    .collect()
            }
            Self::Early { length, every } => {
                let mut ticks: Vec<_> = ticks(every, next_multiple(last, every)).collect();
                ticks.push(next_multiple(last, length));
                ticks.dedup();
                let firing = |tick: i64| {
                    let window_end = next_multiple(tick - 1, length);
                    let start = window_end - length * 1000;
                    Firing {
                        holds: start..tick,
                        window_end,
                        starts_afresh: !has_rows(&(start..tick - every * 1000)),
                    }
                };
                let firings = ticks.into_iter().map(firing);
                firings.filter(|firing| has_rows(&firing.holds)).collect()
            }
            Self::Unbounded { slide, .. } => ticks(slide, next_multiple(last, slide))
                .map(|end| whole(first..end))
                .collect(),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Emit {
    All,
    Changes,
    New,
}

impl Emit {
    pub fn generate(random: &mut Rng, query: &Query) -> Self {
        match random.u8(..4) {
            0 | 1 if query.is_exact => Self::Changes,
            2 if query.is_keyed_by_k => Self::New,
            _ => Self::All,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::All => "all",
            Self::Changes => "changes",
            Self::New => "new",
        }
    }

    /// The rows of `result` that are emitted after the result `before`.
    pub fn select(self, result: &[Value], mut before: Vec<Value>) -> Vec<Value> {
        let mut is_emitted = |row: &Value| match self {
            Self::All => true,
            Self::Changes => {
                let twin = before.iter().position(|old| old == row);
                twin.map(|at| before.swap_remove(at)).is_none()
            }
            Self::New => before.iter().all(|old| old["k"] != row["k"]),
        };
        result
            .iter()
            .filter(|row| is_emitted(row))
            .cloned()
            .collect()
    }
}
