//! Settings, and the actors that run a job.
//!
//! ```text
//! source ─► clock ─► partition ─► worker ─► window ─► journal ─► sink
//! ```
//!
//! A tick goes from the clock to each partition. From there a mark follows each sender's data, so
//! an actor that has every mark of a step has all of that step's data.

mod actor;
mod clock;
mod cluster;
mod document;
#[cfg(feature = "sql")]
mod excerpt;
mod handle;
mod journal;
mod launch;
mod logging;
mod partition;
mod run;
mod settings;
mod sink;
mod source;
mod throttle;
mod window;
mod wiring;
mod worker;

use crate::connectors::retry;

pub(crate) use cluster::obstacles;
#[cfg(test)]
pub(crate) use cluster::{Blueprint, shape};
#[cfg(feature = "sql")]
pub(crate) use document::{Document, Section, did_you_mean, read_text, suggest};
pub use handle::JobHandle;
pub(crate) use launch::{Launch, Launched};
pub(crate) use logging::{LogFormat, init_logging};
#[cfg(feature = "sql")]
pub(crate) use retry::Retry;
pub(crate) use settings::check_name;
#[cfg(feature = "sql")]
pub(crate) use settings::parse_size;
pub use settings::{Settings, Until};
