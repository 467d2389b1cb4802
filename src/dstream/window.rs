//! Windows of whole records.

use std::sync::Arc;
use std::time::Duration;

use super::chain::Run;
use super::gather::by_batch;
use super::stream::Call;
use super::{DStream, StoredData};
use crate::engine::Outbox;
use crate::time::Time;

impl<T: StoredData> DStream<T> {
    /// Every `slide`, the records of the last `window`, by batch and then partition.
    ///
    /// Both must be multiples of this stream's slide, so a window can be windowed again. Each
    /// slide passes on the whole window: to reduce one, use the `…_window` operators instead.
    ///
    /// ```
    /// # use panewise::{seconds, testing::run};
    /// let windows = run([[1], [2], [3], [4]], |s| s.window(seconds(3), seconds(2)));
    /// assert_eq!(windows, [vec![1, 2], vec![2, 3, 4]]);
    /// ```
    #[track_caller]
    pub fn window(&self, window: Duration, slide: Duration) -> Self {
        let call = Call::here("window");
        let window = self.checked_window(call, window, slide);
        let (interval, count) = (self.slide, self.partitions.clone());
        // A window has the partitions of all its batches. This numbers each batch's first.
        let firsts = move |end: Time, out: &Outbox| {
            let mut firsts = vec![0];
            for batch in (window.start(end) + interval..=end).step_by(interval as usize) {
                firsts.push(firsts[firsts.len() - 1] + count(batch, out));
            }
            firsts
        };
        let all = firsts.clone();
        let stream = self.gather_with(call, window, by_batch, move |gathered, next, out| {
            let (end, firsts) = (gathered.end, firsts(gathered.end, out));
            next.end_run(Run::fired(end, 0), out)?;
            for piece in gathered.pieces {
                let mut piece = piece?;
                let first = firsts[((piece.batch - window.start(end)) / interval - 1) as usize];
                next.pass(
                    &mut piece.records,
                    Run::fired(end, first + piece.partition),
                    out,
                )?;
            }
            Ok(())
        });
        Self {
            partitions: Arc::new(move |end, out| all(end, out).pop().unwrap_or(0)),
            ..stream
        }
    }
}
