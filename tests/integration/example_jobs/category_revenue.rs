use std::collections::BTreeMap;

use super::{are_same_rows, crash, example};
use crate::harness::*;

const HOUR: i64 = 3_600_000;
const CATEGORIES: u8 = 4;

/// As text, PostgreSQL's numbers come back exactly.
const TOTALS: &str = "SELECT category_id, name, orders, revenue::text FROM category_revenue";

#[derive(Clone, Copy)]
struct Order {
    category: u8,
    cents: i64,
}

fn decimal(cents: i64) -> String {
    format!("{}.{:02}", cents / 100, cents % 100)
}

/// A table of orders, and the changes that Debezium would send for it.
struct Shop {
    live: BTreeMap<u32, Order>,
    random: fastrand::Rng,
    clock: i64,
}

impl Shop {
    fn any_order(&mut self) -> Order {
        Order {
            category: self.random.u8(..CATEGORIES),
            cents: self.random.i64(1..999_999_999_999),
        }
    }

    fn change(&mut self, id: u32, after: Option<Order>, is_snapshot: bool) -> Vec<Record> {
        let before = self.live.remove(&id);
        self.live.extend(after.map(|order| (id, order)));
        let op = match (before, after) {
            (None, None) => return Vec::new(),
            (None, _) if is_snapshot => "r",
            (None, _) => "c",
            (_, None) => "d",
            _ => "u",
        };
        let row = |order: Order| json!({"id": id, "category_id": order.category, "amount": decimal(order.cents)});
        let envelope = json!({
            "before": before.map(row), "after": after.map(row), "op": op, "ts_ms": self.clock,
            "source": {"table": "orders", "snapshot": is_snapshot},
        });
        let tombstone = Record {
            partition: id as i32 % 2,
            key: Some(json!({"id": id}).to_string()),
            value: None,
            timestamp: Some(self.clock),
        };
        let value = Some(envelope.to_string().into());
        let mut records = vec![Record {
            value,
            ..tombstone.clone()
        }];
        records.extend((op == "d").then_some(tombstone));
        records
    }

    fn snapshot(&mut self) -> Vec<Record> {
        let read = |id| {
            let order = self.any_order();
            self.change(id, Some(order), true)
        };
        (0..200).flat_map(read).collect()
    }

    /// Inserts, updates and deletes, after a pause of an hour.
    fn trade(&mut self) -> Vec<Record> {
        self.clock += HOUR;
        let change = |_| {
            let after = (self.random.u8(..4) > 0).then(|| self.any_order());
            let id = self.random.u32(..400);
            self.change(id, after, false)
        };
        (0..1000).flat_map(change).collect()
    }

    fn empty_category(&mut self, category: u8) -> Vec<Record> {
        let mut ids = self.live.clone();
        ids.retain(|_, order| order.category == category);
        ids.into_keys()
            .flat_map(|id| self.change(id, None, false))
            .collect()
    }

    fn totals(&self, names: &[&str]) -> Vec<Value> {
        let total = |category: u8| {
            let orders = self
                .live
                .values()
                .filter(|order| order.category == category);
            json!({
                "category_id": category, "name": names.get(usize::from(category)),
                "orders": orders.clone().count(), "revenue": decimal(orders.map(|order| order.cents).sum()),
            })
        };
        (0..CATEGORIES).map(total).collect()
    }
}

fn name_categories(topic: &Topic, names: &[&str]) {
    topic.send_records(names.iter().enumerate().map(|(id, name)| Record {
        key: Some(id.to_string()),
        ..Record::new(json!({"category_id": id, "name": name}).to_string())
    }));
}

#[test]
fn totals_follow_every_change_and_every_name() {
    let (changes, categories, database) = (Topic::new(2), Topic::new(1), Database::new());
    let mut job = example("category-revenue", &[("changes", &changes)])
        .with("tables.categories.topics", json!([categories.name]))
        .with("sinks.revenue_table.url", &*database.url);
    let mut shop = Shop {
        live: BTreeMap::new(),
        random: fastrand::Rng::with_seed(7),
        clock: jiff::Timestamp::now().as_millisecond() - 3 * HOUR,
    };
    changes.send_records([shop.snapshot(), shop.trade()].concat());
    name_categories(&categories, &["books", "games"]);
    let mut process = job.start();
    let mut wait_for = |what, totals: Vec<Value>| {
        process.wait_until(what, |_| are_same_rows(&database.query(TOTALS), &totals));
    };
    wait_for("the first totals", shop.totals(&["books", "games"]));
    let names = ["books", "toys", "music"];
    name_categories(&categories, &names);
    wait_for("the new names, with no order changed", shop.totals(&names));

    changes.send_records(shop.trade());
    crash(&mut job, process);
    changes.send_records([shop.trade(), shop.empty_category(0)].concat());
    job.drain();
    assert_same_rows(&database.query(TOTALS), &shop.totals(&names));
    job.assert_no_dead_letters();
}
