//! A checkpoint in S3, or in any store that has its API and its conditional writes.

mod client;
mod failure;

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures::{StreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, PutPayload};

use self::client::{Client, LOOK_EVERY};
use super::store::names_and_sizes;
use super::{Store, StoreError};
use crate::{Error, Result};

/// Below the checkpoint, where no store lists it.
const PROBE: &str = "probe/conditional-write";
/// Each lot gets its own time to finish.
const DELETES_AT_ONCE: usize = 100;

/// A prefix in a bucket.
#[derive(Clone)]
pub(crate) struct S3Place {
    checkpoint: Arc<S3Checkpoint>,
    prefix: Path,
}

/// What all places in one checkpoint share.
struct S3Checkpoint {
    bucket: String,
    probe: Path,
    client: OnceLock<Result<Arc<Client>>>,
    has_passed_probe: AtomicBool,
    is_interrupted: AtomicBool,
}

impl S3Place {
    /// Reads what follows `s3://`.
    pub(super) fn parse(place: &str) -> Result<Self> {
        if place.contains(['@', '?', '#']) {
            return Err(Error::failed(
                "an s3:// URL has only a bucket and a prefix. Keys and options go in variables \
                 such as AWS_ACCESS_KEY_ID",
            ));
        }
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        if bucket.trim_matches('.').is_empty() || !bucket.chars().all(is_plain) {
            return Err(Error::failed(
                "s3:// must be followed by a bucket's name. A server goes in AWS_ENDPOINT_URL",
            ));
        }
        let prefix = Path::parse(prefix).map_err(|_| {
            Error::failed("the prefix has an empty part, `.`, `..` or a control character")
        })?;
        let checkpoint = Arc::new(S3Checkpoint {
            bucket: bucket.to_owned(),
            probe: below(&prefix, PROBE),
            client: OnceLock::new(),
            has_passed_probe: AtomicBool::new(false),
            is_interrupted: AtomicBool::new(false),
        });
        Ok(Self { checkpoint, prefix })
    }

    pub(super) fn join(&self, names: &str) -> Self {
        Self {
            checkpoint: self.checkpoint.clone(),
            prefix: below(&self.prefix, names),
        }
    }

    pub(super) fn store(&self) -> Result<S3Store> {
        let S3Checkpoint { client, bucket, .. } = &*self.checkpoint;
        let client = client.get_or_init(|| Client::from_env(bucket).map(Arc::new));
        Ok(S3Store {
            client: client.clone().map_err(|error| error.within(self))?,
            place: self.clone(),
            has_stopped_waiting: AtomicBool::new(false),
        })
    }

    pub(super) fn interruptibly<T>(
        &self,
        is_stopped: impl Fn() -> bool + Send,
        work: impl FnOnce() -> T,
    ) -> T {
        let is_interrupted = &self.checkpoint.is_interrupted;
        std::thread::scope(|scope| {
            let (_working, done) = mpsc::channel::<()>();
            scope.spawn(move || {
                while done.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
                    is_interrupted.store(is_stopped(), Ordering::Relaxed);
                }
                is_interrupted.store(false, Ordering::Relaxed);
            });
            work()
        })
    }
}

impl fmt::Display for S3Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.checkpoint.url(&self.prefix))
    }
}

impl S3Checkpoint {
    fn url(&self, path: &Path) -> String {
        let url = format!("s3://{}/{path}", self.bucket);
        url.trim_end_matches('/').to_owned()
    }
}

fn below(prefix: &Path, names: &str) -> Path {
    prefix.parts().chain(Path::from(names).parts()).collect()
}

pub(super) struct S3Store {
    client: Arc<Client>,
    place: S3Place,
    has_stopped_waiting: AtomicBool,
}

impl S3Store {
    fn path(&self, name: &str) -> Path {
        below(&self.place.prefix, name)
    }

    /// Makes a request about `path`, and again after each outage.
    fn ask<T: Send + 'static, F>(
        &self,
        path: &Path,
        mut request: impl FnMut(Arc<dyn ObjectStore>, Path) -> F,
    ) -> Result<T, StoreError>
    where
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let checkpoint = &self.place.checkpoint;
        let gives_up = || {
            self.has_stopped_waiting.load(Ordering::Relaxed)
                || checkpoint.is_interrupted.load(Ordering::Relaxed)
        };
        let request = |objects| request(objects, path.clone());
        (self.client).persist(&checkpoint.url(path), &gives_up, request)
    }

    fn fetch(&self, path: &Path) -> Result<Bytes, StoreError> {
        self.ask(path, |objects, path| async move {
            objects.get(&path).await?.bytes().await
        })
    }

    /// Also says how many attempts that took.
    fn create(&self, path: &Path, payload: &PutPayload) -> (Result<(), StoreError>, usize) {
        let mut attempts = 0;
        let created = self.ask(path, |objects, path| {
            attempts += 1;
            let (payload, options) = (payload.clone(), PutMode::Create.into());
            async move { objects.put_opts(&path, payload, options).await.map(drop) }
        });
        (created, attempts)
    }

    /// A store that ignores the condition takes the same name twice.
    fn require_conditional_writes(&self) -> Result<()> {
        let checkpoint = &self.place.checkpoint;
        if checkpoint.has_passed_probe.load(Ordering::Relaxed) {
            return Ok(());
        }
        let payload = PutPayload::from_static(b"A second write of this file must fail.\n");
        let create = || self.create(&checkpoint.probe, &payload).0;
        match create().and_then(|()| create()) {
            Ok(()) => Err(failure::no_conditional_writes("ignores").within(&self.place)),
            Err(StoreError::Exists(_)) => {
                checkpoint.has_passed_probe.store(true, Ordering::Relaxed);
                Ok(())
            }
            Err(error) => Err(error.into()),
        }
    }
}

impl Store for S3Store {
    fn put_if_absent(&self, name: &str, parts: Vec<Bytes>) -> Result<(), StoreError> {
        self.require_conditional_writes()?;
        let (path, payload) = (self.path(name), PutPayload::from_iter(parts));
        match self.create(&path, &payload) {
            // An earlier attempt may have arrived, and only its reply been lost.
            (Err(StoreError::Exists(file)), 2..) => match self.fetch(&path) {
                Ok(found) if found == Bytes::from(payload) => Ok(()),
                Ok(_) | Err(StoreError::NotFound(_)) => Err(StoreError::Exists(file)),
                Err(error) => Err(error),
            },
            (created, _) => created,
        }
    }

    fn get(&self, name: &str, range: Range<u64>) -> Result<Bytes, StoreError> {
        self.ask(&self.path(name), |objects, path| {
            let range = range.clone();
            async move { objects.get_range(&path, range).await }
        })
    }

    fn get_all(&self, name: &str) -> Result<Bytes, StoreError> {
        self.fetch(&self.path(name))
    }

    fn list(&self) -> Result<Vec<(String, u64)>> {
        let listing = self.ask(&self.place.prefix, |objects, prefix| async move {
            objects.list_with_delimiter(Some(&prefix)).await
        });
        Ok(names_and_sizes(listing?))
    }

    fn delete(&self, names: &[String]) -> Result<()> {
        for lot in names.chunks(DELETES_AT_ONCE) {
            self.ask(&self.place.prefix, |objects, _| {
                let paths: Vec<_> = lot.iter().map(|name| Ok(self.path(name))).collect();
                let mut deleted = objects.delete_stream(stream::iter(paths).boxed());
                async move {
                    while let Some(result) = deleted.next().await {
                        if !matches!(result, Err(object_store::Error::NotFound { .. })) {
                            result?;
                        }
                    }
                    Ok(())
                }
            })?;
        }
        Ok(())
    }

    fn locate(&self, name: &str) -> String {
        self.place.checkpoint.url(&self.path(name))
    }

    fn stop_waiting(&self) {
        self.has_stopped_waiting.store(true, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_a_bucket_and_a_prefix() {
        for (place, joined) in [
            ("bucket", "s3://bucket/a/b"),
            ("bucket/", "s3://bucket/a/b"),
            ("my.bucket/jobs/ünï 1%/", "s3://my.bucket/jobs/ünï 1%/a/b"),
        ] {
            let place = S3Place::parse(place).unwrap();
            assert_eq!(place.join("a/b").to_string(), joined);
        }
    }

    #[test]
    fn any_other_url_is_refused_without_being_quoted() {
        for place in [
            "",
            "/s3cret",
            "../s3cret",
            "key:s3cret@bucket/jobs",
            "key:s3cret/more@bucket",
            "key:s3cret",
            "bucket/jobs?secret=s3cret",
            "bucket/a//s3cret",
            "bucket/../s3cret",
        ] {
            let cause = S3Place::parse(place).err().expect(place).to_string();
            assert!(!cause.contains("s3cret"), "{cause}");
        }
    }
}
