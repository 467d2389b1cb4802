//! What SQL computes over a window.

use std::cmp::Reverse;

use crate::harness::*;

#[test]
fn where_filters_rows_and_having_filters_groups() {
    let events = events(1500, 20);
    let sql = TOTALS_SQL.replace(
        "GROUP BY item",
        "WHERE amount >= 300 AND item <> 'item-1' GROUP BY item HAVING count(*) > 12",
    );
    let job = Job::over_file(&events)
        .query(&sql)
        .window(4, 2)
        .console_sink();

    let kept: Vec<_> = events
        .into_iter()
        .filter(|event| event.amount >= 300 && event.item != "item-1")
        .collect();
    let (expected, too_small): (Vec<_>, Vec<_>) = reference::totals(&kept, 4, 2)
        .into_iter()
        .partition(|row| integer(row, "n") > 12);
    assert!(!expected.is_empty() && !too_small.is_empty());
    assert_same_rows(&job.drain().rows(), &expected);
}

#[test]
fn ties_under_limit_break_by_the_remaining_columns_at_any_parallelism() {
    // So few events per window that counts tie all the time.
    let events = events(200, 300);
    let mut expected = Vec::new();
    let mut ties_at_the_cut = 0;
    for (end, events) in reference::windows(&events, 4, 2) {
        let groups = reference::amounts_by_item(events);
        let mut ranking: Vec<_> = groups
            .iter()
            .map(|(item, amounts)| (Reverse(amounts.len()), item))
            .collect();
        ranking.sort();
        ties_at_the_cut += usize::from(ranking.len() > 3 && ranking[2].0 == ranking[3].0);
        let top = ranking.iter().take(3);
        expected.extend(
            top.map(|(Reverse(n), item)| json!({"until": timestamp(end), "item": item, "n": n})),
        );
    }
    assert!(ties_at_the_cut > 5);

    let sql = "SELECT window_end() AS until, item, count(*) AS n FROM events GROUP BY item ORDER BY n DESC LIMIT 3";
    for parallelism in [1, 2, 5] {
        let job = Job::over_file(&events)
            .with("parallelism", parallelism)
            .query(sql)
            .window(4, 2);
        assert_eq!(
            job.console_sink().drain().rows(),
            expected,
            "parallelism {parallelism}"
        );
    }
}

#[test]
fn order_by_sorts_each_window_across_all_workers() {
    let events = events(800, 20);
    let sql = format!("{TOTALS_SQL} ORDER BY total DESC, item");
    let job = Job::over_file(&events)
        .with("parallelism", 5)
        .query(&sql)
        .window(4, 2)
        .console_sink();
    let rows = job.drain().rows();
    assert_same_rows(&rows, &reference::totals(&events, 4, 2));
    assert!(rows.is_sorted_by_key(|row| {
        (
            reference::window_end(row),
            -integer(row, "total"),
            text(row, "item"),
        )
    }));
}

#[test]
fn groups_and_aggregates_may_be_expressions() {
    let events = events(600, 20);
    let sql = "SELECT window_start() AS since, upper(item) AS loud, id % 2 AS odd, \
        sum(amount * 2) + count(*) AS score FROM events GROUP BY upper(item), id % 2";
    let job = Job::over_file(&events)
        .query(sql)
        .window(4, 2)
        .console_sink();

    let mut expected = Vec::new();
    for (end, events) in reference::windows(&events, 4, 2) {
        for odd in [0, 1] {
            let half = events.iter().copied().filter(|event| event.id % 2 == odd);
            for (item, amounts) in reference::amounts_by_item(half) {
                let score = 2 * amounts.iter().sum::<i64>() + amounts.len() as i64;
                expected.push(json!({
                    "since": timestamp(end - 4000), "loud": item.to_uppercase(), "odd": odd, "score": score,
                }));
            }
        }
    }
    assert_same_rows(&job.drain().rows(), &expected);
}

#[test]
fn aggregates_skip_nulls_and_null_is_a_group() {
    let sql = "SELECT item, count(*) AS n, count(amount) AS known, sum(amount) AS total, \
        avg(amount) AS mean, min(amount) AS low FROM events GROUP BY item";
    let job = Job::over_file(&[]).query(sql).window(2, 1).console_sink();
    let lines = [
        json!({"ts": START, "item": "a", "amount": 6}),
        json!({"ts": START + 1000, "item": "a", "amount": null}),
        json!({"ts": START + 1000, "amount": 3}),
    ];
    job.write(
        "events.jsonl",
        lines.map(|line| format!("{line}\n")).concat(),
    );
    let row = |item: Option<&str>, n, amount: Option<i64>| {
        json!({
            "item": item, "n": n, "known": amount.iter().len(), "total": amount, "mean": amount, "low": amount,
        })
    };
    let expected = [
        row(Some("a"), 1, Some(6)),
        row(Some("a"), 2, Some(6)),
        // The only amount has left, so the sum is NULL again, not 0.
        row(Some("a"), 1, None),
        row(None, 1, Some(3)),
        row(None, 1, Some(3)),
    ];
    assert_same_rows(&job.drain().rows(), &expected);
}

#[test]
fn split_and_explode_count_words() {
    let events = [Event::at(0, "to be  or not"), Event::at(500, "to be")];
    let sql = "SELECT word, count(*) AS n FROM (SELECT explode(split(item, ' +')) AS word FROM events) GROUP BY word";
    let job = Job::over_file(&events)
        .query(sql)
        .window(1, 1)
        .console_sink();
    let expected = [("to", 2), ("be", 2), ("or", 1), ("not", 1)]
        .map(|(word, n)| json!({"word": word, "n": n}));
    assert_same_rows(&job.drain().rows(), &expected);
}

#[test]
fn integers_divide_to_a_double_and_by_zero_to_null() {
    let events = [Event::at(0, "a"), Event::at(4, "a")];
    let job = Job::over_file(&events)
        .query("SELECT id, amount / id AS ratio FROM events")
        .console_sink();
    assert_same_rows(
        &job.drain().rows(),
        &[
            json!({"id": 0, "ratio": null}),
            json!({"id": 4, "ratio": 0.25}),
        ],
    );
}

#[test]
fn a_row_on_which_an_expression_fails_is_a_dead_letter() {
    let events = [Event::at(0, "7"), Event::at(1, "seven"), Event::at(2, "8")];
    let job = Job::over_file(&events)
        .query("SELECT CAST(item AS BIGINT) AS parsed FROM events")
        .console_sink();
    assert_same_rows(
        &job.drain().rows(),
        &[json!({"parsed": 7}), json!({"parsed": 8})],
    );
    let letters = job.dead_letters();
    assert_eq!(letters.len(), 1, "{letters:?}");
    assert_eq!(letters[0]["stream"], "results");
    assert!(text(&letters[0], "record").contains("seven"));
}

#[test]
fn a_float_sum_keeps_no_residue_of_rows_that_have_left() {
    let is_huge = |second: i64| second % 7 == 0;
    let amount = |second: i64| match second {
        _ if is_huge(second) => 1e17,
        ..7 => 1.0,
        _ => 0.1 * (second % 13) as f64,
    };
    let job = Job::over_file(&[])
        .with("sources.events.columns", "amount DOUBLE, ts TIMESTAMP")
        .query("SELECT sum(amount) AS total FROM events")
        .window(2, 1)
        .console_sink();
    let line = |second| {
        format!(
            "{}\n",
            json!({"amount": amount(second), "ts": START + second * 1000})
        )
    };
    job.write("events.jsonl", (0..1000).map(line).collect::<String>());

    let totals: Vec<_> = job
        .drain()
        .rows()
        .iter()
        .map(|row| row["total"].as_f64().unwrap())
        .collect();
    assert_eq!(totals.len(), 1001);
    assert_eq!(totals[2], 2.0);
    for second in 1..1000 {
        // Two addends have one sum in either order, so nothing less than equality will do.
        assert_eq!(
            totals[second as usize],
            amount(second - 1) + amount(second),
            "second {second}"
        );
    }
}
