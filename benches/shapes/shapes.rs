//! The queries to time. Each prints little, or only changes, so that the time is the slide's.

pub struct Shape {
    pub name: &'static str,
    pub emit: &'static str,
    pub sql: &'static str,
}

pub const SHAPES: [Shape; 10] = [
    Shape {
        name: "sum",
        emit: "all",
        sql: "SELECT item, sum(amount) AS total FROM events GROUP BY item HAVING total = 1",
    },
    Shape {
        name: "count-distinct",
        emit: "all",
        sql: "SELECT shop, count(DISTINCT item) AS items FROM events GROUP BY shop",
    },
    Shape {
        name: "filter",
        emit: "all",
        sql: "SELECT item, count(*) FILTER (WHERE amount < 2) / count(*) AS share \
              FROM events GROUP BY item HAVING share > 0.9",
    },
    Shape {
        name: "percentile",
        emit: "all",
        sql: "SELECT item, percentile_cont(0.95) WITHIN GROUP (ORDER BY amount) AS p95 \
              FROM events GROUP BY item HAVING p95 < 2",
    },
    Shape {
        name: "top-n",
        emit: "all",
        sql: "SELECT item, count(*) AS n FROM events GROUP BY item ORDER BY n DESC LIMIT 10",
    },
    Shape {
        name: "top-n-per-group",
        emit: "all",
        sql: "SELECT * FROM (SELECT shop, item, sum(amount) AS total, \
              row_number() OVER (PARTITION BY shop ORDER BY sum(amount) DESC) AS place \
              FROM events GROUP BY shop, item) WHERE place <= 3",
    },
    Shape {
        name: "aggregate-of-aggregate",
        emit: "all",
        sql: "SELECT shop, count(*) AS items, avg(n) AS mean, max(n) AS most \
              FROM (SELECT shop, item, count(*) AS n FROM events GROUP BY shop, item) GROUP BY shop",
    },
    Shape {
        name: "distinct",
        emit: "changes",
        sql: "SELECT DISTINCT item FROM events",
    },
    // Joining on `id` too gives both windows the same pairs, however few the items.
    Shape {
        name: "join",
        emit: "changes",
        sql: "SELECT e.id, e.amount FROM events e JOIN refunds r ON e.item = r.item AND e.id = r.id",
    },
    Shape {
        name: "join-then-aggregate",
        emit: "all",
        sql: "SELECT e.shop, sum(r.amount) AS refunded \
              FROM events e JOIN refunds r ON e.item = r.item AND e.id = r.id GROUP BY e.shop",
    },
];
