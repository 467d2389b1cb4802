//! Reads what a source holds now, outside any job.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::time::Duration;

use crate::Result;
use crate::engine::{Opening, Polled, Records, Source};

/// After this much silence, the brokers are asked whether they are still there.
const PATIENCE: Duration = Duration::from_secs(1);

/// Gives `each` the chunks of all partitions in turn, until they end or it breaks. No offset is committed.
pub(crate) fn scan(
    source: &mut dyn Source,
    mut each: impl FnMut(Box<dyn Records>) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut partitions = source.open(&Opening {
        job: "panewise".to_owned(),
        until_end: true,
        ..Opening::default()
    })?;
    let (bell, rung) = sync_channel(1);
    for partition in &mut partitions {
        let bell = bell.clone();
        partition.wake_with(Arc::new(move || _ = bell.try_send(())));
    }
    while !partitions.is_empty() {
        let (mut unfinished, mut has_moved) = (Vec::new(), false);
        for mut partition in partitions {
            let polled = partition.poll()?;
            has_moved |= !matches!(polled, Polled::Pending);
            match polled {
                Polled::Records(chunk) => {
                    if each(chunk)?.is_break() {
                        return Ok(());
                    }
                }
                Polled::Pending => {}
                Polled::Finished => continue,
            }
            unfinished.push(partition);
        }
        partitions = unfinished;
        if !has_moved && rung.recv_timeout(PATIENCE).is_err() {
            source.survey()?;
        }
    }
    Ok(())
}
