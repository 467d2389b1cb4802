//! Makes requests of S3 for threads that block, and waits out its outages.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};
use tokio::runtime::{Builder, Runtime};

use super::failure::classify;
use crate::checkpoint::StoreError;
use crate::connectors::address::Address;
use crate::connectors::retry::Retry;
use crate::connectors::store::Patience;
use crate::{Error, Result};

/// How soon a thread that waits learns that it is to give up.
pub(super) const LOOK_EVERY: Duration = Duration::from_millis(20);
/// How long a request may take once its caller has stopped waiting for outages.
const LAST_CHANCE: Duration = Duration::from_secs(2);

/// Connections outlive the calls and the threads that open them. A runtime cannot be dropped on an
/// actor's thread, so there is one for the process.
static RUNTIME: LazyLock<Result<Runtime>> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(2).thread_name("panewise-s3");
    builder.enable_all().build().map_err(Error::failed)
});

pub(super) struct Client {
    objects: Arc<dyn ObjectStore>,
    /// How to call the server in a message.
    server: String,
}

impl Client {
    pub fn from_env(bucket: &str) -> Result<Self> {
        // The library's retries are silent, and would hide that a write was sent twice.
        let no_retries = RetryConfig {
            max_retries: 0,
            ..RetryConfig::default()
        };
        let builder = AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            .with_retry(no_retries)
            // Under a fixed limit, a large file on a slow link would never arrive.
            .with_config(Key::Client(ClientConfigKey::Timeout), "1day")
            // Not every server has that call, and its errors do not say whether they may pass.
            .with_disable_bulk_delete(true);
        let mut server = "S3".to_owned();
        let setting = |key| builder.get_config_value(&key);
        if let Some(endpoint) = setting(Key::S3Endpoint).or_else(|| setting(Key::Endpoint)) {
            let bad = |cause: &str| Error::Failed(format!("AWS_ENDPOINT_URL: {cause}"));
            let address = Address::parse(&endpoint).map_err(|cause| bad(&cause))?;
            if address.without_secrets() != endpoint {
                return Err(bad("it must have no user, password, parameters or spaces"));
            }
            let allows_http = setting(Key::Client(ClientConfigKey::AllowHttp));
            if address.scheme == "http" && allows_http.is_none_or(|allows| allows == "false") {
                return Err(bad(
                    "http:// is not encrypted, so it needs AWS_ALLOW_HTTP=true",
                ));
            }
            server += &format!(" at {endpoint}");
        }
        if setting(Key::AccessKeyId).is_none() {
            server += " (with the machine's role, as AWS_ACCESS_KEY_ID is not set)";
        }
        Ok(Self {
            objects: Arc::new(builder.build().map_err(Error::failed)?),
            server,
        })
    }

    /// Makes a `request` about the file at `url` until it gets an answer, or the caller `gives_up`.
    pub fn persist<T: Send + 'static, F>(
        &self,
        url: &str,
        gives_up: &dyn Fn() -> bool,
        mut request: impl FnMut(Arc<dyn ObjectStore>) -> F,
    ) -> Result<T, StoreError>
    where
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let (mut retry, patience) = (Retry::default(), Patience::default());
        loop {
            let request = request(self.objects.clone());
            let error = match Self::attempt(url, &patience, gives_up, request) {
                Err(StoreError::Other(error)) => error.within(&self.server).within(url),
                answer => {
                    retry.succeeded("checkpoint");
                    return answer;
                }
            };
            let until = Instant::now() + retry.after(error.clone())?;
            while Instant::now() < until {
                if gives_up() {
                    return Err(error.into());
                }
                std::thread::sleep(LOOK_EVERY);
            }
        }
    }

    fn attempt<T: Send + 'static>(
        url: &str,
        patience: &Patience,
        gives_up: &dyn Fn() -> bool,
        request: impl Future<Output = object_store::Result<T>> + Send + 'static,
    ) -> Result<T, StoreError> {
        let runtime = RUNTIME.as_ref().map_err(Error::clone)?;
        let (sender, answer) = mpsc::channel();
        let task = runtime.spawn(async move { drop(sender.send(request.await)) });
        let began = Instant::now();
        let error = loop {
            match answer.recv_timeout(LOOK_EVERY) {
                Ok(answer) => return answer.map_err(|error| classify(&error, url)),
                Err(RecvTimeoutError::Disconnected) => break Error::failed("its client panicked"),
                Err(_) if began.elapsed() > patience.get() => break patience.run_out(),
                Err(_) if began.elapsed() > LAST_CHANCE && gives_up() => {
                    break Error::outage("no answer yet");
                }
                Err(_) => {}
            }
        };
        task.abort();
        Err(error.into())
    }
}
