use super::{crash, example, write_to};
use crate::harness::*;

const MINUTE: i64 = 60_000;
const MOST_APART: i64 = 30 * MINUTE;
const DELAY: i64 = 5000;

/// Orders from this time on are sent after the customers were renamed.
const RENAMED_AT: i64 = 40 * MINUTE;

/// Times are in milliseconds after [`START`].
struct Order {
    id: i64,
    time: i64,
}

struct Line {
    id: i64,
    order: i64,
    time: i64,
}

impl Order {
    /// Customer 3 is not in the table.
    fn customer(&self) -> i64 {
        self.id % 4
    }

    fn record(&self) -> Record {
        let row =
            json!({"order_id": self.id, "customer_id": self.customer(), "ts": START + self.time});
        Record::new(row.to_string())
    }
}

impl Line {
    fn record(&self) -> Record {
        let row = json!({
            "line_id": self.id, "order_id": self.order, "sku": "tea", "quantity": self.id % 5,
            "price": "2.25", "ts": START + self.time,
        });
        Record::new(row.to_string())
    }
}

/// Each order has a line close by, and one at an edge: just within reach, or just out of it.
fn orders_and_lines() -> (Vec<Order>, Vec<Line>) {
    let order = |id| Order {
        id,
        time: id * 20_000 + 999,
    };
    let (orders, mut lines): (Vec<_>, _) = ((0..135).map(order).collect(), Vec::new());
    let edges = [MOST_APART, -MOST_APART, MOST_APART + 1, -MOST_APART - 1, 0];
    for order in &orders {
        let near = (order.id % 7 - 3) * 1500;
        for (id, apart) in (order.id * 2..).zip([near, edges[order.id as usize % 5]]) {
            let (order, time) = (order.id, order.time + apart);
            lines.extend(
                (0..45 * MINUTE)
                    .contains(&time)
                    .then_some(Line { id, order, time }),
            );
        }
    }
    lines.sort_by_key(|line| line.time);
    (orders, lines)
}

/// A row for each pair that is whole before `end`.
fn wide_rows(orders: &[Order], lines: &[Line], end: i64) -> Vec<Value> {
    let pairs = lines
        .iter()
        .map(|line| (&orders[line.order as usize], line));
    pairs
        .filter(|(order, line)| (order.time - line.time).abs() <= MOST_APART)
        .filter(|(order, line)| order.time.max(line.time) < end)
        .map(|(order, line)| {
            let is_known = order.customer() < 3;
            let name = if order.time < RENAMED_AT { "old" } else { "new" };
            json!({
                "line_id": line.id, "order_id": order.id, "ordered_at": timestamp(START + order.time),
                "sku": "tea", "amount": (line.id % 5) as f64 * 2.25, "customer_id": order.customer(),
                "name": is_known.then(|| format!("{name} {}", order.customer())),
                "country": is_known.then_some("NZ"),
            })
        })
        .collect()
}

#[test]
fn each_pair_is_written_once_though_a_topic_lags() {
    let (order_topic, line_topic, output) = (Topic::new(1), Topic::new(1), Topic::new(2));
    let database = Database::new();
    database.execute(
        "CREATE TABLE customers AS \
         SELECT id AS customer_id, 'old ' || id AS name, 'NZ' AS country FROM generate_series(0, 2) id",
    );
    let mut job = example(
        "order-lines",
        &[("orders", &order_topic), ("lines", &line_topic)],
    )
    .with("sources.lines.event_time.idle", "1s")
    .with("tables.customers.url", &*database.url)
    .with("sinks.archive.path", "archive");
    write_to(&mut job, "wide_topic", &output);
    let (orders, lines) = orders_and_lines();
    let (old_orders, new_orders) =
        orders.split_at(orders.partition_point(|it| it.time < RENAMED_AT));
    let (early_lines, late_lines) =
        lines.split_at(lines.partition_point(|it| it.time < 5 * MINUTE));

    // The lines are 35 minutes behind, which is more than the window.
    order_topic.send_records(old_orders.iter().map(Order::record));
    line_topic.send_records(early_lines.iter().map(Line::record));
    let mut process = job.start();
    let closed = (early_lines.last().unwrap().time - DELAY) / 1000 * 1000;
    let so_far = wide_rows(&orders, &lines, closed);
    process.wait_until("the pairs so far", |_| output.rows().len() >= so_far.len());
    assert_same_rows(&output.rows(), &so_far);
    process.wait_for_log("`lines` is quiet");
    order_topic.wait_until_consumed(&job, &mut process);
    line_topic.send_records(late_lines.iter().map(Line::record));
    crash(&mut job, process);
    database.execute("UPDATE customers SET name = 'new ' || customer_id");
    order_topic.send_records(new_orders.iter().map(Order::record));
    job.drain();

    let expected = wide_rows(&orders, &lines, i64::MAX);
    assert!(expected.len() < lines.len(), "no line was out of reach");
    assert_same_rows(&output.rows(), &expected);
    assert_same_rows(&job.archive().rows(), &expected);
    job.assert_no_dead_letters();
}
