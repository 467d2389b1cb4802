//! The only unsafe code: two things that librdkafka has and rdkafka does not wrap.
//!
//! Taking messages in batches costs a third of polling them one by one. Topic ids tell a topic
//! from another that was created under its name.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::bindings as sys;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;

use super::client::KafkaConsumer;
use crate::engine::{Header, Record, Waker};

/// The messages of one partition, kept apart from the consumer's own queue.
pub(super) struct Queue {
    queue: NonNull<sys::rd_kafka_queue_t>,
    waker: Option<Box<Waker>>,
    consumer: Arc<KafkaConsumer>,
}

// SAFETY: librdkafka's queues may be used from any thread, and `&mut self` keeps batch calls
// from overlapping.
unsafe impl Send for Queue {}

impl Queue {
    /// Call this before assigning the partition, so that no message goes to the consumer's queue,
    /// where a batch call would swallow the group's events.
    pub fn split(consumer: &Arc<KafkaConsumer>, topic: &str, partition: i32) -> Option<Self> {
        let topic = CString::new(topic).ok()?;
        // SAFETY: the client and the name outlive the calls. The queue is ours to destroy.
        let queue = unsafe {
            let client = consumer.client().native_ptr();
            let queue = NonNull::new(sys::rd_kafka_queue_get_partition(
                client,
                topic.as_ptr(),
                partition,
            ))?;
            sys::rd_kafka_queue_forward(queue.as_ptr(), ptr::null_mut());
            queue
        };
        Some(Self {
            queue,
            waker: None,
            consumer: consumer.clone(),
        })
    }

    /// Has `waker` called, on one of librdkafka's threads, when the empty queue gets a message.
    pub fn wake_with(&mut self, waker: Waker) {
        unsafe extern "C" fn wake(_: *mut sys::rd_kafka_t, waker: *mut c_void) {
            // SAFETY: this is the boxed waker, which lives until the callback is replaced.
            unsafe { (*waker.cast::<Waker>())() }
        }
        let waker = Box::new(waker);
        let opaque = ptr::from_ref::<Waker>(&waker).cast_mut().cast();
        // SAFETY: callbacks run under the queue's lock, which this call takes, so the old waker
        // is out of use when it is dropped below.
        unsafe { sys::rd_kafka_queue_cb_event_enable(self.queue.as_ptr(), Some(wake), opaque) };
        self.waker = Some(waker);
    }

    /// Takes up to `most` messages, without waiting.
    pub fn take(&mut self, most: usize) -> Messages {
        let mut messages: Vec<Message> = Vec::with_capacity(most);
        // SAFETY: there is room for `most` pointers, `Message` is a transparent wrapper of one,
        // and librdkafka sets as many as it returns, none to null.
        unsafe {
            let taken = sys::rd_kafka_consume_batch_queue(
                self.queue.as_ptr(),
                0,
                messages.as_mut_ptr().cast(),
                most,
            );
            messages.set_len(taken.max(0) as usize);
        }
        Messages {
            messages,
            _consumer: self.consumer.clone(),
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the queue is ours, and its client is alive until the fields are dropped.
        unsafe {
            sys::rd_kafka_queue_cb_event_enable(self.queue.as_ptr(), None, ptr::null_mut());
            sys::rd_kafka_queue_destroy(self.queue.as_ptr());
        }
    }
}

/// Messages, and the client that must outlive them. Fields are dropped in order.
pub(super) struct Messages {
    messages: Vec<Message>,
    _consumer: Arc<KafkaConsumer>,
}

impl Messages {
    pub fn as_slice(&self) -> &[Message] {
        &self.messages
    }

    pub fn retain(&mut self, keep: impl FnMut(&Message) -> bool) {
        self.messages.retain(keep);
    }

    /// Takes off the messages that come after the first `bytes`, if there are any.
    pub fn split_after(&mut self, bytes: usize) -> Option<Self> {
        let mut total = 0;
        let first = self.messages.iter().position(|message| {
            let is_past = total > bytes;
            total += message.size();
            is_past
        })?;
        Some(Self {
            messages: self.messages.split_off(first),
            _consumer: self._consumer.clone(),
        })
    }
}

/// A record, or an event such as the end of the partition.
#[repr(transparent)]
pub(super) struct Message(NonNull<sys::rd_kafka_message_t>);

// SAFETY: a message is not changed once delivered, and may be destroyed on any thread.
unsafe impl Send for Message {}

impl Message {
    #[inline]
    fn fields(&self) -> &sys::rd_kafka_message_t {
        // SAFETY: the message is ours until it is dropped.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    fn slice(&self, start: *mut c_void, length: usize) -> Option<&[u8]> {
        // SAFETY: callers pass the message's own key, payload or header, which live as long as it does.
        (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), length) })
    }

    #[inline]
    pub fn offset(&self) -> i64 {
        self.fields().offset
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.fields().len + self.fields().key_len
    }

    /// The code and the text of an event.
    #[inline]
    pub fn event(&self) -> Option<(RDKafkaErrorCode, &[u8])> {
        let fields = self.fields();
        let is_event = fields.err != sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
        is_event.then(|| {
            (
                fields.err.into(),
                self.slice(fields.payload, fields.len).unwrap_or_default(),
            )
        })
    }

    /// `None` for all but a tombstone.
    pub fn tombstone(&self) -> Option<Record<'_>> {
        let fields = self.fields();
        fields.payload.is_null().then(|| Record {
            value: &[],
            key: self.slice(fields.key, fields.key_len),
            offset: fields.offset,
            timestamp: None,
        })
    }

    /// `None` for a tombstone.
    #[inline]
    pub fn record(&self) -> Option<Record<'_>> {
        let fields = self.fields();
        // SAFETY: the message is valid, and the timestamp's type may be left out.
        let timestamp = unsafe { sys::rd_kafka_message_timestamp(fields, ptr::null_mut()) };
        Some(Record {
            value: self.slice(fields.payload, fields.len)?,
            key: self.slice(fields.key, fields.key_len),
            offset: fields.offset,
            timestamp: (timestamp > 0).then_some(timestamp),
        })
    }

    /// librdkafka parses them at the first call. Ones that do not parse count as none.
    pub fn headers(&self) -> Vec<Header<'_>> {
        const FOUND: sys::rd_kafka_resp_err_t =
            sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
        let mut list = ptr::null_mut();
        // SAFETY: the message is valid, and is not `Sync`, so no other thread parses them too.
        if unsafe { sys::rd_kafka_message_headers(self.0.as_ptr(), &mut list) } != FOUND {
            return Vec::new();
        }
        let header = |index| {
            let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
            // SAFETY: the message owns the list and all in it. A name that is found ends in a NUL.
            unsafe {
                let code =
                    sys::rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut length);
                (code == FOUND).then(|| Header {
                    name: CStr::from_ptr(name).to_bytes(),
                    value: self.slice(value.cast_mut(), length),
                })
            }
        };
        (0..).map_while(header).collect()
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        // SAFETY: the message is ours, and `Messages` keeps its client alive.
        unsafe { sys::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}

/// The id of each of `topics` that has one, or `None` if `broker` did not answer.
pub(super) fn topic_ids(
    consumer: &KafkaConsumer,
    broker: i32,
    topics: &[&str],
    timeout: Duration,
) -> Option<Vec<(String, u128)>> {
    let names: Vec<CString> = topics
        .iter()
        .filter_map(|topic| CString::new(*topic).ok())
        .collect();
    let mut pointers: Vec<*const c_char> = names.iter().map(|name| name.as_ptr()).collect();
    let timeout = timeout.as_millis() as i32;
    // SAFETY: each object is created here and destroyed once, after its last use. librdkafka
    // copies the request, and what is read from the reply is copied before the event goes.
    unsafe {
        let client = consumer.client().native_ptr();
        let request =
            sys::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let options = sys::rd_kafka_AdminOptions_new(
            client,
            sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
        );
        sys::rd_kafka_AdminOptions_set_request_timeout(options, timeout, ptr::null_mut(), 0);
        sys::rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0);
        let replies = sys::rd_kafka_queue_new(client);
        sys::rd_kafka_DescribeTopics(client, request, options, replies);
        let event = sys::rd_kafka_queue_poll(replies, 2 * timeout);
        let answered = !event.is_null()
            && sys::rd_kafka_event_error(event)
                == sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
        let ids = answered.then(|| {
            let mut count = 0;
            let result = sys::rd_kafka_event_DescribeTopics_result(event);
            let described = sys::rd_kafka_DescribeTopics_result_topics(result, &mut count);
            let identify = |index| {
                let topic = *described.add(index);
                let id = sys::rd_kafka_TopicDescription_topic_id(topic);
                let high = sys::rd_kafka_Uuid_most_significant_bits(id) as u64;
                let low = sys::rd_kafka_Uuid_least_significant_bits(id) as u64;
                let name = CStr::from_ptr(sys::rd_kafka_TopicDescription_name(topic));
                (
                    name.to_string_lossy().into_owned(),
                    u128::from(high) << 64 | u128::from(low),
                )
            };
            (0..count)
                .map(identify)
                .filter(|(_, id)| *id != 0)
                .collect()
        });
        sys::rd_kafka_event_destroy(event);
        sys::rd_kafka_queue_destroy(replies);
        sys::rd_kafka_AdminOptions_destroy(options);
        sys::rd_kafka_TopicCollection_destroy(request);
        ids
    }
}
