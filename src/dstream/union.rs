//! Two streams as one.

use std::sync::Arc;

use super::census::remembering;
use super::chain::Readers;
use super::stream::Call;
use super::{DStream, Data};
use crate::time::describe;

impl<T: Data> DStream<T> {
    /// The partitions of this stream, and then those of `other`. Both must have the same slide.
    ///
    /// ```
    /// # use panewise::testing::run_two;
    /// assert_eq!(run_two([[1, 2]], [[3]], |a, b| a.union(&b)), [[1, 2, 3]]);
    /// ```
    #[track_caller]
    pub fn union(&self, other: &Self) -> Self {
        self.unite(Call::here("union"), other)
    }

    pub(super) fn unite(&self, call: Call, other: &Self) -> Self {
        if !Arc::ptr_eq(&self.builder, &other.builder) {
            let cause = "its streams belong to different contexts".to_owned();
            self.complain(call, cause, "make both from one `StreamingContext`");
            return self.clone();
        }
        if self.slide != other.slide {
            let cause = format!(
                "its streams slide by {} and by {}",
                describe(self.slide),
                describe(other.slide)
            );
            self.complain(call, cause, "window them to the same slide");
        }
        let readers = Readers::new();
        self.pipe_to(call, &readers, || {
            |records, run, next, out| next.pass(records, run, out)
        });
        let (inputs, left, right) = (
            self.inputs,
            self.partitions.clone(),
            other.partitions.clone(),
        );
        let before = left.clone();
        other.pipe_to(call, &readers, move || {
            let mut before = remembering(before.clone());
            move |records, mut run, next, out| {
                run.order.input += inputs;
                run.partition += before(run.stamp.open, out);
                next.pass(records, run, out)
            }
        });
        let mut origins = [&self.origins[..], &other.origins[..]].concat();
        origins.sort();
        origins.dedup();
        Self {
            origins,
            inputs: inputs + other.inputs,
            partitions: Arc::new(move |time, out| left(time, out) + right(time, out)),
            ..self.beside(readers)
        }
    }
}
