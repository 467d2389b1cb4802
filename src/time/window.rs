//! Where windows and their panes begin and end.

use super::{Time, ceil, describe};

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

/// Windows of one length, ending at each multiple of the slide since the epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Window {
    length: i64,
    slide: i64,
    pane: i64,
    takes_late: bool,
}

impl Window {
    /// Windows over an input that has a batch every `interval`.
    pub fn new(length: i64, slide: i64, interval: i64) -> Result<Self, String> {
        Self::check("window", length, interval)?;
        Self::check("slide", slide, interval)?;
        let pane = gcd(length, slide);
        if length / pane > MAX_PANES {
            return Err(format!(
                "a window of {} that slides by {} has {} panes, over the limit of {MAX_PANES}",
                describe(length),
                describe(slide),
                length / pane
            ));
        }
        Ok(Self {
            length,
            slide,
            pane,
            takes_late: false,
        })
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
            length: interval,
            slide: interval,
            pane: interval,
            takes_late: true,
        }
    }

    pub fn slide(&self) -> i64 {
        self.slide
    }

    /// How many panes a window spans.
    pub fn panes(&self) -> i64 {
        self.length / self.pane
    }

    /// Numbers the pane that ends at `pane`. Neighbours differ by one.
    pub fn pane_number(&self, pane: Time) -> i64 {
        pane.div_euclid(self.pane)
    }

    /// Where the window that ends at `end` begins.
    pub fn start(&self, end: Time) -> Time {
        end - self.length
    }

    /// The first end of a window that is not before `time`.
    pub fn end_from(&self, time: Time) -> Time {
        ceil(time, self.slide)
    }

    /// The end of the first window that `pane` is too old for.
    pub fn expiry(&self, pane: Time) -> Time {
        self.end_from(pane + self.length)
    }

    pub fn place(&self, stamp: Stamp) -> Placement {
        let pane = ceil(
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
        format!(
            "{} sliding by {}",
            describe(self.length),
            describe(self.slide)
        )
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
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
