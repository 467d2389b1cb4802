//! Families of generated queries.
//!
//! In their text, `@` stands for the window-time columns, which only the job has. Square brackets
//! spell out how ties break, which only the reference needs to be told.

use fastrand::Rng;

use super::pick;

pub struct Query {
    text: String,
    pub can_be_unbounded: bool,
    /// Whether the result is free of rounding, so that it is clear when a row has changed.
    pub is_exact: bool,
    /// Whether `k` is the one result column that comes from a group key.
    pub is_keyed_by_k: bool,
    /// A query for the `id` and group `k` of each row that counts, if groups can expire.
    pub groups_of_rows: Option<String>,
}

impl Query {
    fn new(text: String) -> Self {
        Self {
            text,
            can_be_unbounded: false,
            is_exact: true,
            is_keyed_by_k: false,
            groups_of_rows: None,
        }
    }

    fn maybe_unbounded(mut self) -> Self {
        self.can_be_unbounded = true;
        self
    }

    fn only_bounded(mut self) -> Self {
        self.can_be_unbounded = false;
        self
    }

    fn rounded(mut self) -> Self {
        self.is_exact = false;
        self
    }

    pub fn for_job(&self) -> String {
        let outside_brackets: String = self.text.split(['[', ']']).step_by(2).collect();
        outside_brackets.replace('@', "batch_time() AS tick, window_end() AS until,")
    }

    pub fn for_reference(&self) -> String {
        self.text.replace(['@', '[', ']'], "")
    }
}

const KEYS: &[&str] = &[
    "item",
    "item",
    "shop",
    "paid",
    "price",
    "id % 7",
    "upper(item)",
    "CASE WHEN amount < 0 THEN 'refund' WHEN amount > 12 THEN 'large' END",
];

const FILTERS: &[&str] = &[
    "true",
    "true",
    "amount > 3",
    "item <> 'hot'",
    "paid OR shop IS NULL",
    "shop IN (0, 1, 3) AND price BETWEEN 2 AND 13",
    "item NOT LIKE 'h%' OR amount % 2 = 0",
];

const PLAIN: &[&str] = &[
    "count(*)",
    "count(amount)",
    "sum(amount)",
    "sum(price)",
    "avg(amount)",
    "avg(price)",
    "min(amount)",
    "max(price)",
    "min(item)",
    "max(item)",
    "sum(CASE WHEN paid THEN amount ELSE -1 END)",
    "max(amount) - min(amount)",
];

const FILTERED: &[&str] = &[
    "count(*) FILTER (WHERE paid)",
    "sum(amount) FILTER (WHERE shop = 1)",
    "min(price) FILTER (WHERE amount > 10)",
    "avg(amount) FILTER (WHERE item = 'hot')",
];

const DISTINCT: &[&str] = &[
    "count(DISTINCT amount)",
    "count(DISTINCT item)",
    "count(DISTINCT price)",
    "count(DISTINCT shop) FILTER (WHERE paid)",
];

const PERCENTILES: &[&str] = &[
    "median(price)",
    "percentile_cont(0.75) WITHIN GROUP (ORDER BY price)",
    "percentile_cont(0.25) WITHIN GROUP (ORDER BY price DESC)",
    "percentile_cont(0.875) WITHIN GROUP (ORDER BY amount)",
];

const SPREADS: &[&str] = &[
    "stddev(price)",
    "stddev_pop(amount)",
    "var_samp(amount)",
    "var_pop(price)",
];

const OTHERS: &[&str] = &[
    "bit_or(amount)",
    "bit_xor(id)",
    "bool_and(paid)",
    "sum(DISTINCT amount)",
    "string_agg(item, '|' ORDER BY id)",
];

const PICKS: &[&str] = &[
    "first_value(amount ORDER BY id DESC)",
    "first_value(item ORDER BY id DESC)",
    "last_value(item ORDER BY price, id)",
    "first_value(price ORDER BY item DESC NULLS LAST, id) FILTER (WHERE paid)",
    "last_value(paid ORDER BY id) IGNORE NULLS",
];

const SCORES: &[&str] = &["count(*)", "sum(amount)", "max(price)"];
const DIRECTIONS: &[&str] = &["DESC", "DESC", "ASC", "DESC NULLS LAST"];
const RANKS: &[&str] = &["rank()", "dense_rank()"];

/// One result column from each list.
fn aggregates(random: &mut Rng, lists: &[&[&str]]) -> String {
    let columns = lists.iter().enumerate();
    let columns = columns.map(|(number, list)| format!("{} AS a{number}", pick(random, list)));
    columns.collect::<Vec<_>>().join(", ")
}

fn grouped(random: &mut Rng, lists: &[&[&str]], ending: &str) -> Query {
    let (key, filter) = (pick(random, KEYS), pick(random, FILTERS));
    let columns = aggregates(random, lists);
    let text = format!(
        "SELECT @ {key} AS k, {columns} FROM events WHERE {filter} GROUP BY {key} {ending}"
    );
    Query {
        is_keyed_by_k: true,
        groups_of_rows: Some(format!("SELECT id, {key} AS k FROM events WHERE {filter}")),
        ..Query::new(text).maybe_unbounded()
    }
}

fn global(random: &mut Rng, lists: &[&[&str]]) -> Query {
    let (columns, filter) = (aggregates(random, lists), pick(random, FILTERS));
    Query::new(format!("SELECT @ {columns} FROM events WHERE {filter}")).maybe_unbounded()
}

/// A subquery with a `score` for each `shop` and `item`.
fn scores(random: &mut Rng) -> String {
    let (score, filter) = (pick(random, SCORES), pick(random, FILTERS));
    format!("(SELECT shop, item, {score} AS score FROM events WHERE {filter} GROUP BY shop, item)")
}

pub fn plain_aggregates(random: &mut Rng) -> Vec<Query> {
    let having = pick(random, &["HAVING count(*) > 2", "HAVING sum(amount) < 15"]);
    vec![
        grouped(random, &[PLAIN, PLAIN, PLAIN], ""),
        grouped(random, &[PLAIN], having),
        grouped(
            random,
            &[PLAIN],
            "HAVING max(amount) < 16 OR min(amount) > 3",
        ),
        global(random, &[PLAIN, PLAIN]),
        Query::new(format!("SELECT @ * FROM {}", scores(random))).maybe_unbounded(),
    ]
}

pub fn harder_aggregates(random: &mut Rng) -> Vec<Query> {
    vec![
        grouped(random, &[FILTERED, FILTERED, PLAIN], ""),
        grouped(random, &[DISTINCT], ""),
        grouped(random, &[DISTINCT, DISTINCT, PLAIN], "HAVING count(*) > 1"),
        grouped(random, &[PERCENTILES, PERCENTILES, PLAIN], "").only_bounded(),
        grouped(random, &[SPREADS, PLAIN], "").rounded(),
        grouped(random, &[OTHERS, OTHERS, PLAIN], "").only_bounded(),
        global(random, &[DISTINCT, PERCENTILES, FILTERED]).only_bounded(),
        Query::new(format!(
            "SELECT @ shop, count(*) AS items, max(score) AS best, avg(score) AS mean \
             FROM {} GROUP BY shop",
            scores(random)
        ))
        .maybe_unbounded(),
        Query::new(format!(
            "SELECT @ score, count(*) AS n FROM {} WHERE score > 1 GROUP BY score",
            scores(random)
        ))
        .maybe_unbounded(),
    ]
}

pub fn rankings(random: &mut Rng) -> Vec<Query> {
    let (direction, limit) = (pick(random, DIRECTIONS), random.u8(1..=4));
    let top = format!("ORDER BY a0 {direction}[, k] LIMIT {limit}");
    let ranked = |rows: String, place: String| {
        Query::new(format!(
            "SELECT @ * FROM (SELECT *, {place} AS place FROM {rows}) WHERE place <= {limit}"
        ))
    };
    let (rank, by_score) = (pick(random, RANKS), format!("ORDER BY score {direction}"));
    vec![
        grouped(random, &[SCORES], &top),
        grouped(random, &[DISTINCT], &format!("{top} OFFSET 1")),
        ranked(
            scores(random),
            format!("row_number() OVER (PARTITION BY shop {by_score}[, item])"),
        )
        .maybe_unbounded(),
        ranked(
            scores(random),
            format!("{rank} OVER (PARTITION BY shop {by_score})"),
        ),
        ranked(scores(random), format!("{rank} OVER ({by_score})")),
        ranked(
            "(SELECT id, item, amount AS score FROM events)".to_owned(),
            format!("row_number() OVER (PARTITION BY item {by_score}[, id])"),
        ),
        Query::new(format!(
            "SELECT @ id, amount FROM events ORDER BY amount {direction}[, id] LIMIT {limit}"
        )),
    ]
}

pub fn first_rows(random: &mut Rng) -> Vec<Query> {
    let (key, filter) = (pick(random, KEYS), pick(random, FILTERS));
    let direction = pick(random, DIRECTIONS);
    let firsts = format!(
        "(SELECT id, shop, amount, row_number() OVER \
         (PARTITION BY {key} ORDER BY price {direction}, id) AS place FROM events WHERE {filter})"
    );
    let others = [
        format!("SELECT @ * FROM {firsts} WHERE place = 1"),
        format!(
            "SELECT @ shop, count(*) AS n, sum(amount) AS total \
             FROM {firsts} WHERE place < 2 AND amount > 0 GROUP BY shop"
        ),
        format!(
            "SELECT DISTINCT ON (item, paid) @ id, item FROM events \
             ORDER BY item, paid, amount {direction}, id"
        ),
    ];
    let mut queries = vec![
        grouped(random, &[PICKS, PICKS, PLAIN], ""),
        grouped(random, &[PICKS, PICKS], "HAVING count(*) > 1 ORDER BY a1"),
        global(random, &[PICKS, PICKS]),
    ];
    queries.extend(others.map(|text| Query::new(text).maybe_unbounded()));
    queries
}

pub fn rows_and_sets(random: &mut Rng) -> Vec<Query> {
    let (key, filter) = (pick(random, KEYS), pick(random, FILTERS));
    let operator = pick(random, &["UNION", "INTERSECT", "EXCEPT"]);
    vec![
        // Rows repeat, so "changes" has to count them.
        Query::new(format!("SELECT @ {key} AS k FROM events WHERE {filter}")),
        Query::new(format!(
            "SELECT DISTINCT @ {key} AS k, paid FROM events WHERE {filter}"
        ))
        .maybe_unbounded(),
        Query::new(format!(
            "SELECT @ item, amount FROM events WHERE {filter} \
             UNION ALL SELECT @ item, -amount FROM orders"
        )),
        Query::new(format!(
            "SELECT @ {key} AS k, {} FROM (SELECT * FROM events UNION ALL SELECT * FROM orders) \
             GROUP BY {key}",
            aggregates(random, &[PLAIN, DISTINCT])
        )),
        Query::new(format!(
            "SELECT @ * FROM (SELECT item, shop FROM events {operator} SELECT item, shop FROM orders)"
        )),
        Query::new(
            "SELECT @ id, sum(amount) OVER (PARTITION BY item ORDER BY id) AS so_far, \
             lag(price) OVER (PARTITION BY item ORDER BY id) AS previous FROM events"
                .to_owned(),
        ),
    ]
}

pub fn joins(random: &mut Rng) -> Vec<Query> {
    let conditions = [
        "e.item = o.item",
        "e.amount = o.amount",
        "e.shop = o.shop AND e.paid = o.paid",
        "e.shop = o.amount % 4",
        "e.item = o.item AND e.price < o.price",
    ];
    let outer = ["LEFT", "RIGHT", "FULL"];
    let mut queries = Vec::new();
    for kinds in [&["INNER"][..], &outer] {
        let mut joined = || {
            let (kind, on) = (pick(random, kinds), pick(random, &conditions));
            let filter = pick(random, &["true", "coalesce(e.id, 0) % 3 <> 1"]);
            format!("events e {kind} JOIN orders o ON {on} WHERE {filter}")
        };
        queries.extend([
            format!("SELECT @ e.id AS event, o.id AS sale FROM {}", joined()),
            format!("SELECT @ e.item, o.paid FROM {}", joined()),
            format!(
                "SELECT @ e.shop, count(*) AS n, sum(o.amount) AS total, min(e.price) AS low \
                 FROM {} GROUP BY e.shop",
                joined()
            ),
        ]);
    }
    queries.push(
        pick(
            random,
            &[
                "SELECT @ a.id AS one, b.id AS other FROM orders a JOIN orders b \
                 ON a.shop = b.shop AND a.id < b.id",
                "SELECT @ count(*) AS n FROM events e JOIN orders o ON e.amount > o.amount + 10",
                "SELECT @ item, n, m FROM (SELECT item, count(*) AS n FROM events GROUP BY item) e \
                 JOIN (SELECT item, count(*) AS m FROM orders GROUP BY item) o USING (item)",
            ],
        )
        .to_owned(),
    );
    queries.into_iter().map(Query::new).collect()
}

pub fn subqueries(random: &mut Rng) -> Vec<Query> {
    let mut maybe_not = || pick(random, &["", "NOT"]);
    let queries = [
        format!(
            "SELECT @ id FROM events WHERE item {} IN (SELECT item FROM orders WHERE paid)",
            maybe_not()
        ),
        format!(
            "SELECT @ shop, count(*) AS n FROM events e WHERE {} EXISTS \
             (SELECT 1 FROM orders o WHERE o.item = e.item) GROUP BY shop",
            maybe_not()
        ),
        "SELECT @ id FROM events WHERE price > (SELECT avg(price) FROM events)".to_owned(),
        "SELECT @ item, count(*) AS n, (SELECT count(*) FROM orders) AS sales \
         FROM events GROUP BY item"
            .to_owned(),
    ];
    queries.map(Query::new).into()
}

pub fn lookups(random: &mut Rng) -> Vec<Query> {
    let mut kind = || pick(random, &["INNER", "LEFT"]);
    let (first, second) = (kind(), kind());
    let not = pick(random, &["", "NOT"]);
    vec![
        Query::new(format!(
            "SELECT @ id, label FROM events {first} JOIN labels USING (item)"
        )),
        Query::new(format!(
            "SELECT @ label, count(*) AS n, sum(amount * weight) AS total \
             FROM events e {second} JOIN labels l ON e.item = l.item GROUP BY label"
        ))
        .maybe_unbounded(),
        Query::new(format!(
            "SELECT @ shop, {} FROM events WHERE item {not} IN \
             (SELECT item FROM labels WHERE weight > 4) GROUP BY shop",
            aggregates(random, &[PLAIN])
        ))
        .maybe_unbounded(),
        Query::new(format!(
            "SELECT @ shop, label, score FROM {} s {first} JOIN labels l ON s.item = l.item",
            scores(random)
        ))
        .maybe_unbounded(),
        Query::new(format!(
            "SELECT @ label, sum(weight) AS total FROM {} s {second} JOIN labels l \
             ON s.item = l.item GROUP BY label",
            scores(random)
        ))
        .maybe_unbounded(),
        Query::new(format!(
            "SELECT @ event, sale, label FROM (SELECT e.id AS event, o.id AS sale, \
             lower(o.item) AS item FROM events e JOIN orders o ON e.amount = o.amount) p \
             {first} JOIN labels l ON p.item = l.item"
        )),
    ]
}
