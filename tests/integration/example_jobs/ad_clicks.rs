use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::{are_same_rows, crash, example};
use crate::harness::*;

/// 2024-05-02T00:00:00+08:00, in Unix seconds.
const MIDNIGHT: i64 = 1_714_579_200;
const BATCH_SECONDS: i64 = 5;

struct Click {
    /// After [`MIDNIGHT`].
    second: i64,
    province: &'static str,
    city: &'static str,
    user: String,
    ad: String,
}

impl Click {
    fn day(&self) -> &'static str {
        ["2024-05-01", "2024-05-02"][usize::from(self.second >= 0)]
    }

    fn record(&self) -> Record {
        let Self {
            province,
            city,
            user,
            ad,
            ..
        } = self;
        let millis = (MIDNIGHT + self.second) * 1000;
        Record::new(format!("{millis} {province} {city} {user} {ad}"))
    }
}

fn clicks() -> Vec<Click> {
    let places = [("Hubei", "Wuhan"), ("Hubei", "Yichang"), ("浙江", "杭州")];
    let (mut random, mut clicks) = (fastrand::Rng::with_seed(1), Vec::new());
    for second in -100..50 {
        // Later ads are clicked more and more, so the early leaders drop out.
        let stage = (second + 100) / 20;
        let mut of_second = vec![
            ("bot".to_owned(), 0),
            ("bot".to_owned(), 0),
            ("bot".to_owned(), 0),
            ("never-past-100-a-day".to_owned(), 20),
            ("spreads-its-clicks".to_owned(), 21),
            ("spreads-its-clicks".to_owned(), 22),
        ];
        for _ in 0..10 + 10 * stage {
            of_second.push((
                format!("user-{}", random.u32(..200)),
                stage + random.i64(0..3),
            ));
        }
        for (user, ad) in of_second {
            let ((province, city), ad) = (places[random.usize(..3)], format!("ad-{ad}"));
            clicks.push(Click {
                second,
                province,
                city,
                user,
                ad,
            });
        }
    }
    clicks
}

/// The rows of both tables, once the clicks before `end` are counted.
fn tables(clicks: &[Click], end: i64) -> [Vec<Value>; 2] {
    let (mut banned, mut by_user) = (BTreeSet::new(), BTreeMap::<_, u32>::new());
    let (mut by_city, mut by_province) = (
        BTreeMap::<_, u32>::new(),
        BTreeMap::<_, BTreeMap<_, u32>>::new(),
    );
    let batch = |click: &Click| click.second.div_euclid(BATCH_SECONDS);
    let counted = &clicks[..clicks.partition_point(|click| click.second < end)];
    for batch in counted.chunk_by(|a, b| batch(a) == batch(b)) {
        for click in batch.iter().filter(|click| !banned.contains(&click.user)) {
            let (day, ad) = (click.day(), &click.ad);
            *by_city
                .entry((day, click.province, click.city, ad))
                .or_default() += 1;
            *by_province
                .entry((day, click.province))
                .or_default()
                .entry(ad)
                .or_default() += 1;
        }
        for click in batch {
            let count = by_user
                .entry((click.day(), &click.user, &click.ad))
                .or_default();
            *count += 1;
            banned.extend((*count > 100).then_some(&click.user));
        }
    }
    assert_eq!(Vec::from_iter(banned), ["bot"]);
    let cities = by_city.into_iter().map(|((day, province, city, ad), clicks)| {
        json!({"day": day, "province": province, "city": city, "ad": ad, "clicks": clicks})
    });
    let mut top = Vec::new();
    for ((day, province), ads) in by_province {
        let mut ads = Vec::from_iter(ads);
        ads.sort_by_key(|(ad, clicks)| (Reverse(*clicks), *ad));
        top.extend((1..=3).zip(ads).map(|(place, (ad, clicks))| {
            json!({"day": day, "province": province, "ad": ad, "clicks": clicks, "place": place})
        }));
    }
    [cities.collect(), top]
}

#[test]
fn a_ban_outlives_its_day_and_only_todays_top_three_change() {
    let (input, database) = (Topic::new(1), Database::new());
    let mut job = example("ad-clicks", &[("clicks", &input)])
        .with("sinks.city_table.url", &*database.url)
        .with("sinks.top_table.url", &*database.url);
    let clicks = clicks();
    let (before, after) = clicks.split_at(clicks.partition_point(|click| click.second <= -55));
    input.send_records(before.iter().map(Click::record));
    let mut process = job.start();
    let [_, early_top] = tables(&clicks, -60);
    process.wait_until("the top three so far", |_| {
        are_same_rows(&database.rows("ad_province_top"), &early_top)
    });
    input.send_records(after.iter().map(Click::record));
    crash(&mut job, process);
    job.drain();

    let [cities, top] = tables(&clicks, i64::MAX);
    assert_same_rows(&database.rows("ad_city_counts"), &cities);
    assert_same_rows(&database.rows("ad_province_top"), &top);
    let has_bots_ad = |rows: &[Value]| rows.iter().any(|row| row["ad"] == "ad-0");
    assert!(
        has_bots_ad(&early_top) && !has_bots_ad(&top),
        "no ad had to be deleted"
    );
    job.assert_no_dead_letters();
}
