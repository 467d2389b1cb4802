//! Where windows and their panes begin and end.

#[cfg(feature = "sql")]
use super::calendar::DAY;
use super::{Calendar, DAWN, NEVER, Time, describe, gcd};

/// The most panes that one window may span.
const MAX_PANES: i64 = 1_000_000;

/// When a record belongs, and how far time had moved when it came.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Stamp {
    /// The record's own batch.
    pub batch: Time,
    /// Its own batch or, if the watermark had passed that, the first one still open.
    pub open: Time,
}

impl Stamp {
    pub fn on_time(batch: Time) -> Self {
        Self { batch, open: batch }
    }
}

/// What a window does with a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Placement {
    /// It joins the pane that ends at this time.
    Pane(Time),
    /// Its first window, which ends at this time, has closed.
    Late(Time),
    /// The slide is longer than the window, and it falls in between.
    Gap,
}

#[derive(Debug, Clone, Copy)]
#[cfg_attr(
    not(feature = "sql"),
    expect(dead_code, reason = "only job files make the other shapes")
)]
enum Shape {
    /// The last so many milliseconds.
    Sliding(i64),
    /// What has come so far of a tumbling window of this length.
    Growing(i64),
    /// Everything, less the groups that have had no row for this long.
    Unbounded(Option<i64>),
}

/// Windows that fire at each multiple of the slide since the epoch.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Window {
    shape: Shape,
    slide: i64,
    pane: i64,
    takes_late: bool,
    is_steady: bool,
    calendar: Calendar,
}

impl Window {
    /// Windows over an input that has a batch every `interval`.
    pub fn new(length: i64, slide: i64, interval: i64) -> Result<Self, String> {
        Self::check("window", length, interval)?;
        Self::check("slide", slide, interval)?;
        Self {
            shape: Shape::Sliding(length),
            pane: gcd(length, slide),
            takes_late: false,
            ..Self::each_batch(slide)
        }
        .within_limit()
    }

    fn within_limit(self) -> Result<Self, String> {
        if self.panes() <= MAX_PANES {
            return Ok(self);
        }
        Err(format!(
            "a window of {} has {} panes, over the limit of {MAX_PANES}",
            self.describe(),
            self.panes()
        ))
    }

    /// Checks the length of a window or a slide.
    pub fn check(what: &str, length: i64, interval: i64) -> Result<(), String> {
        if length > 0 && length % interval == 0 {
            return Ok(());
        }
        Err(format!(
            "a {what} of {} is not a positive multiple of its input's batch interval, {}",
            describe(length),
            describe(interval)
        ))
    }

    /// No window: each batch by itself, with late records in the next one.
    pub fn each_batch(interval: i64) -> Self {
        Self {
            shape: Shape::Sliding(interval),
            slide: interval,
            pane: interval,
            takes_late: true,
            is_steady: false,
            calendar: Calendar::default(),
        }
    }

    /// Whether each window is one batch, and holds whatever comes in it.
    pub fn is_each_batch(&self) -> bool {
        self.takes_late && !self.is_unbounded()
    }

    /// How often it fires.
    pub fn slide(&self) -> i64 {
        self.slide
    }

    /// How many panes a window spans.
    pub fn panes(&self) -> i64 {
        match self.shape {
            Shape::Sliding(length) | Shape::Growing(length) => length / self.pane,
            Shape::Unbounded(_) => 1,
        }
    }

    /// Whether panes never leave one by one, so that they need not be kept apart.
    pub fn accumulates(&self) -> bool {
        !matches!(self.shape, Shape::Sliding(_))
    }

    pub fn is_unbounded(&self) -> bool {
        matches!(self.shape, Shape::Unbounded(_))
    }

    /// Whether one that accumulates fires once more, at its end, after the last row of all.
    pub fn has_a_last_word(&self) -> bool {
        !self.is_unbounded() && !self.is_steady
    }

    /// Numbers the pane that ends at `pane`. Neighbours differ by one.
    pub fn pane_number(&self, pane: Time) -> i64 {
        self.calendar.number(pane, self.pane)
    }

    /// The end of the window that fires at `time`. One that grows fires before its end too.
    pub fn end(&self, time: Time) -> Time {
        match self.shape {
            Shape::Growing(length) => self.calendar.ceil(time, length),
            _ => time,
        }
    }

    /// Where the window that fires at `time` begins.
    pub fn start(&self, time: Time) -> Time {
        match self.shape {
            Shape::Sliding(length) | Shape::Growing(length) => {
                self.calendar.add(self.end(time), -length)
            }
            Shape::Unbounded(expiry) => expiry.map_or(DAWN, |expiry| time - expiry),
        }
    }

    /// The first firing that is not before `time`.
    pub fn end_from(&self, time: Time) -> Time {
        let next = self.calendar.ceil(time, self.slide);
        if let Shape::Growing(_) = self.shape {
            next.min(self.end(time))
        } else {
            next
        }
    }

    /// The last firing that is not after `time`.
    pub fn end_until(&self, time: Time) -> Time {
        let last = self.calendar.floor(time, self.slide);
        if let Shape::Growing(_) = self.shape {
            last.max(self.start(time + 1))
        } else {
            last
        }
    }

    /// The first firing that `pane` is too old for.
    pub fn expiry(&self, pane: Time) -> Time {
        match self.shape {
            Shape::Sliding(length) => self.end_from(self.calendar.add(pane, length)),
            Shape::Growing(_) => self.end_from(self.end(pane) + 1),
            Shape::Unbounded(_) => NEVER,
        }
    }

    pub fn place(&self, stamp: Stamp) -> Placement {
        if self.accumulates() {
            let end = self.end(stamp.batch);
            let is_late = !self.takes_late && end < stamp.open;
            return if is_late {
                Placement::Late(end)
            } else {
                Placement::Pane(self.end_from(stamp.open))
            };
        }
        let pane = self.calendar.ceil(
            if self.takes_late {
                stamp.open
            } else {
                stamp.batch
            },
            self.pane,
        );
        let first_end = self.end_from(pane);
        if pane <= self.start(first_end) {
            Placement::Gap
        } else if first_end < stamp.open {
            Placement::Late(first_end)
        } else {
            Placement::Pane(pane)
        }
    }

    /// What a checkpoint compares, to tell whether stored panes still fit.
    pub fn describe(&self) -> String {
        let slide = describe(self.slide);
        match self.shape {
            Shape::Sliding(length) => format!("{} sliding by {slide}", describe(length)),
            Shape::Growing(length) => {
                format!("{} tumbling, with results every {slide}", describe(length))
            }
            Shape::Unbounded(None) => format!("unbounded, sliding by {slide}"),
            Shape::Unbounded(Some(expiry)) => format!(
                "unbounded, sliding by {slide}, expiring after {}",
                describe(expiry)
            ),
        }
    }
}

/// The windows that only job files have.
#[cfg(feature = "sql")]
impl Window {
    /// Tumbling windows of `length` that also fire `every` so often while they are open.
    pub fn growing(length: i64, every: i64) -> Result<Self, String> {
        if length % every != 0 {
            return Err(format!(
                "the window, {}, is not a multiple of `every`, {}",
                describe(length),
                describe(every)
            ));
        }
        Self {
            shape: Shape::Growing(length),
            takes_late: false,
            ..Self::each_batch(every)
        }
        .within_limit()
    }

    /// Running totals, whose groups are forgotten `expire_after` their last row.
    pub fn unbounded(slide: i64, expire_after: Option<i64>) -> Self {
        Self {
            shape: Shape::Unbounded(expire_after.map(|expiry| super::ceil(expiry, slide))),
            ..Self::each_batch(slide)
        }
    }

    /// Notes whether a firing that has no new rows is sure to emit nothing.
    pub fn steady(self, is_steady: bool) -> Self {
        Self { is_steady, ..self }
    }

    pub fn expire_after(&self) -> Option<i64> {
        if let Shape::Unbounded(expiry) = self.shape {
            expiry
        } else {
            None
        }
    }

    /// Whether windows end at midnight.
    pub fn counts_days(&self) -> bool {
        (if let Shape::Growing(length) = self.shape {
            length
        } else {
            self.slide
        }) % DAY
            == 0
    }

    /// Has days end at midnight in `calendar`. That must be the end of a batch of `interval`.
    pub fn in_calendar(self, calendar: Calendar, interval: i64) -> Result<Self, String> {
        if !self.counts_days() || !calendar.is_local(DAY) {
            return Ok(self);
        }
        let grid = calendar.grid();
        if grid % interval != 0 {
            return Err(format!(
                "midnight in the job's time zone falls inside a batch of {}",
                describe(interval)
            ));
        }
        let pane = if self.pane % DAY == 0 || self.accumulates() {
            self.pane
        } else {
            gcd(self.pane, grid)
        };
        Self {
            calendar,
            pane,
            ..self
        }
        .within_limit()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_late_only_once_its_first_window_has_closed() {
        let window = Window::new(10, 4, 1).unwrap();
        assert_eq!(
            window.place(Stamp { batch: 5, open: 8 }),
            Placement::Pane(6)
        );
        assert_eq!(
            window.place(Stamp { batch: 5, open: 9 }),
            Placement::Late(8)
        );
        assert_eq!(
            Window::each_batch(1).place(Stamp { batch: 5, open: 9 }),
            Placement::Pane(9)
        );
    }

    #[test]
    fn a_record_between_windows_is_never_late() {
        let window = Window::new(2, 6, 1).unwrap();
        assert_eq!(window.place(Stamp { batch: 4, open: 99 }), Placement::Gap);
        assert_eq!(window.place(Stamp::on_time(5)), Placement::Pane(6));
    }

    #[test]
    fn panes_align_before_the_epoch_too() {
        let window = Window::new(10, 5, 1).unwrap();
        assert_eq!(window.place(Stamp::on_time(-7)), Placement::Pane(-5));
        assert_eq!(window.expiry(-5), 5);
    }
}
