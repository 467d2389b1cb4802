//! A program's own sink, behind the real actors.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};

use panewise::sink::{Commit, Outcome, Sink, SinkOpening};
use panewise::{Error, Result, Settings, StreamingContext, milliseconds};

use crate::harness::*;

/// Stores every commit, but its reply is always lost.
struct LostReplies {
    step: u64,
    row_sizes: Sender<usize>,
}

impl Sink for LostReplies {
    fn destination(&self) -> String {
        "a channel".to_owned()
    }

    fn open(&mut self, _: &SinkOpening) -> Result<u64> {
        Ok(self.step)
    }

    fn commit(&mut self, commit: &Commit<'_>) -> Result<Outcome> {
        assert_eq!(commit.previous, self.step);
        self.step = commit.id.sequence;
        for message in &commit.messages {
            self.row_sizes.send(message.value.unwrap().len()).unwrap();
        }
        Err(Error::outage("the reply was lost"))
    }
}

#[test]
fn a_lost_reply_to_a_step_so_large_that_the_job_paused_does_not_leave_it_paused() {
    const ROW_BYTES: usize = 65 << 20;
    let folder = tempfile::tempdir().unwrap();
    let input = folder.path().join("input.txt");
    std::fs::write(&input, "x\n").unwrap();
    let mut settings = Settings::new("lost-replies", milliseconds(100));
    settings.checkpoint = None;
    settings.dead_letters = folder.path().join("dead-letters");
    let context = StreamingContext::with_settings(settings);
    let (row_sizes, stored) = mpsc::channel();
    // The first window gives the large row, and the others need steps after it.
    context
        .text_file_stream(input)
        .map(|_| (0, 1))
        .reduce_by_key_and_window(|a, b| a + b, milliseconds(1000), milliseconds(100))
        .map({
            let is_first = AtomicBool::new(true);
            move |_| {
                "x".repeat(if is_first.swap(false, Ordering::SeqCst) {
                    ROW_BYTES
                } else {
                    0
                })
            }
        })
        .sink("sizes", LostReplies { step: 0, row_sizes });
    let job = context.start().unwrap();

    let next_size = |_| stored.recv_timeout(HANG_DEADLINE).expect("the job hangs");
    let quotes = 2;
    let mut expected = [quotes; 10];
    expected[0] += ROW_BYTES;
    assert_eq!([(); 10].map(next_size), expected);
    job.wait().unwrap();
}
