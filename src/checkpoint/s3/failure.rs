//! What a failed request to S3 means.
//!
//! Of a server's answer, only the status and the code are shown. The rest may repeat the request,
//! with its session token.

use std::error::Error as Cause;

use object_store::RetryError;
use object_store::client::{HttpError, HttpErrorKind};

use crate::Error;
use crate::checkpoint::StoreError;
use crate::connectors::tls;

pub(super) fn no_conditional_writes(how: &str) -> Error {
    Error::Failed(format!(
        "the store {how} conditional writes (If-None-Match), without which two processes could \
         overwrite each other's checkpoint. Use one that has them, or a folder"
    ))
}

pub(super) fn classify(error: &object_store::Error, url: &str) -> StoreError {
    let answer = find::<RetryError>(error).and_then(|error| Some((error.status()?, error.body())));
    if let Some((status, body)) = answer {
        return of_answer(status.as_u16(), body.unwrap_or_default(), url);
    }
    StoreError::Other(match (find::<HttpError>(error), error) {
        (Some(error), _) => {
            let causes: Vec<_> = chain(error).skip(1).map(ToString::to_string).collect();
            let cause = causes.join(": ");
            match error.kind() == HttpErrorKind::InvalidRequest || tls::is_refusal(&cause) {
                true => Error::Failed(cause),
                false => Error::Outage(cause),
            }
        }
        (None, object_store::Error::NotImplemented { .. }) => {
            no_conditional_writes("is set by AWS_CONDITIONAL_PUT to do without")
        }
        (None, error) => Error::failed(error),
    })
}

fn of_answer(status: u16, body: &str, url: &str) -> StoreError {
    let code = (body.split_once("<Code>"))
        .and_then(|(_, rest)| rest.split_once("</Code>"))
        .map(|(code, _)| code)
        .filter(|code| code.len() < 100 && code.chars().all(char::is_alphanumeric));
    let answer = format!("it answers {status} {}", code.unwrap_or("without a code"));
    let failed = |hint: &str| Error::Failed(format!("{answer}{hint}"));
    StoreError::Other(match (status, code.unwrap_or_default()) {
        (304 | 412, _) => return StoreError::Exists(url.to_owned()),
        (_, "NoSuchBucket") => failed(". Create the bucket first"),
        (404, _) => return StoreError::NotFound(url.to_owned()),
        (501, _) | (_, "NotImplemented") => no_conditional_writes("rejects").within(answer),
        // 409 is for two writes of one name at the same time, and says nothing of who won.
        (408 | 409 | 429 | 500.., _) | (_, "RequestTimeout") => Error::Outage(answer),
        (401 | 403, _) => {
            failed(". Check the keys, and that they may list, read, write and delete")
        }
        (_, "AuthorizationHeaderMalformed") => failed(". Check AWS_REGION"),
        _ => failed(""),
    })
}

fn chain<'a>(error: &'a (dyn Cause + 'static)) -> impl Iterator<Item = &'a (dyn Cause + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

fn find<T: Cause + 'static>(error: &object_store::Error) -> Option<&T> {
    chain(error).find_map(|error| error.downcast_ref())
}
