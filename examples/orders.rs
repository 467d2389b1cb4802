//! Checks each order against its customer's spending limit, and reports orders left unpaid.
//!
//! It reads the topics `orders` and `payments` from `KAFKA_BROKERS`, and writes `verdicts` and
//! `unpaid`, both keyed by order.

use panewise::sink::Sink;
use panewise::source::Source;
use panewise::{
    DStream, EventTime, Feed, KafkaSink, KafkaSource, Mode, State, StreamingContext, Text, Time,
    hours, minutes, seconds,
};
use serde::{Deserialize, Serialize};

const LIMIT_CENTS: i64 = 10_000;
/// A customer's spending starts again after this long without an order.
const SILENCE: Time = hours(1).as_millis() as Time;
const TIME_TO_PAY: Time = minutes(15).as_millis() as Time;

#[derive(Clone, Serialize, Deserialize)]
struct Order {
    id: Text,
    customer: Text,
    cents: i64,
    ts: Time,
}

#[derive(Clone, Deserialize)]
struct Payment {
    order: Text,
    ts: Time,
}

#[derive(Clone, Serialize, Deserialize)]
struct Verdict {
    order: Text,
    pass: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Notice {
    order: Text,
    placed: Time,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Spending {
    cents: i64,
    last_order: Time,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Event {
    Placed(Time),
    Paid(Time),
}

/// An order that fails is not spent.
fn check_limit(_: &Text, order: Option<Order>, state: &mut State<Spending>) -> Option<Verdict> {
    let (order, spending) = (order?, state.get_or_insert(Spending::default()));
    if order.ts - spending.last_order > SILENCE {
        spending.cents = 0;
    }
    spending.last_order = spending.last_order.max(order.ts);
    let pass = spending.cents + order.cents <= LIMIT_CENTS;
    if pass {
        spending.cents += order.cents;
    }
    Some(Verdict {
        order: order.id,
        pass,
    })
}

/// The state is whichever of the two events came first.
fn await_payment(order: &Text, event: Option<Event>, state: &mut State<Event>) -> Option<Notice> {
    let notice = |placed| Notice {
        order: order.clone(),
        placed,
    };
    match (state.remove(), event) {
        (Some(Event::Placed(placed)), None) => Some(notice(placed)),
        (Some(Event::Placed(placed)), Some(Event::Paid(paid)))
        | (Some(Event::Paid(paid)), Some(Event::Placed(placed))) => {
            (paid - placed > TIME_TO_PAY).then(|| notice(placed))
        }
        (earlier, event) => {
            state.update(earlier.or(event)?);
            None
        }
    }
}

fn verdicts(orders: &DStream<Order>) -> DStream<Verdict> {
    orders
        .map(|order| (order.customer.clone(), order))
        .map_with_state(check_limit)
        .order_by(|order| order.ts)
        .timeout(hours(1))
        .name("spending")
}

fn notices(orders: &DStream<Order>, payments: &DStream<Payment>) -> DStream<Notice> {
    orders
        .map(|order| (order.id, Event::Placed(order.ts)))
        .union(&payments.map(|payment| (payment.order, Event::Paid(payment.ts))))
        .map_with_state(await_payment)
        .timeout(minutes(15))
        .name("awaiting-payment")
}

/// Adds the job to `ssc`: from orders and payments, to verdicts and notices.
pub fn job(ssc: &StreamingContext, sources: [impl Source; 2], sinks: [impl Sink; 2]) {
    let ([orders, payments], [to_verdicts, to_notices]) = (sources, sinks);
    let mut rules = EventTime::with_delay(seconds(5));
    // Orders must expire even while both topics are quiet.
    rules.close_when_quiet = true;
    let orders = ssc.stream(
        "orders",
        Feed::json(orders).event_time(rules, |order: &Order| order.ts),
    );
    let payments = ssc.stream(
        "payments",
        Feed::json(payments).event_time(rules, |payment: &Payment| payment.ts),
    );
    verdicts(&orders).keyed_sink("verdicts", to_verdicts, Mode::Append, |verdict| {
        verdict.order.clone()
    });
    notices(&orders, &payments).keyed_sink("unpaid", to_notices, Mode::Append, |notice| {
        notice.order.clone()
    });
}

fn main() -> panewise::Result<()> {
    let brokers = std::env::var("KAFKA_BROKERS").unwrap_or("localhost:9092".into());
    let ssc = StreamingContext::new("orders", seconds(1));
    job(
        &ssc,
        ["orders", "payments"].map(|topic| KafkaSource::new(&brokers, [topic])),
        ["verdicts", "unpaid"].map(|topic| KafkaSink::new(&brokers, topic)),
    );
    ssc.run()
}
