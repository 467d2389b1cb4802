//! The headline workloads: their records, and the results that they must give.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use crate::events::{
    Bid, CAMPAIGNS, EVENTS_PER_SECOND, FIRST_TIME, ad_events, bids, campaign_of, lines,
};
use crate::topic::{PLAIN, filled};

/// Each row's count, by its other columns.
pub type Digest = BTreeMap<String, u64>;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Workload {
    /// Lines of ten words, Zipf over 50,000.
    Words,
    /// Views, clicks and purchases of 1,000 ads.
    Ads,
    /// Bids on auctions, Zipf over 1,000,000, counted over a window of this many seconds.
    Hot(i64),
}

impl Workload {
    pub fn named(name: &str) -> Self {
        match name {
            "words" => Self::Words,
            "ads" => Self::Ads,
            "hot" => Self::Hot(10),
            "hot-long" => Self::Hot(600),
            _ => panic!("there is no workload {name}"),
        }
    }

    pub fn records(self) -> Box<dyn Iterator<Item = String>> {
        match self {
            Self::Words => Box::new(lines().map(|line| line.to_string())),
            Self::Ads => Box::new(ad_events().map(|event| event.to_string())),
            Self::Hot(_) => Box::new(bids().map(|bid| bid.to_string())),
        }
    }

    /// A topic that holds the first `events`.
    pub fn topic(self, brokers: &str, events: u64) -> String {
        let name = match self {
            Self::Words => "words",
            Self::Ads => "ads",
            Self::Hot(_) => "bids",
        };
        filled(brokers, name, PLAIN, events, self.records())
    }

    /// What the rows of a right run over `events` come to in [`Workload::digest`].
    pub fn expected(self, events: u64) -> Digest {
        match self {
            Self::Words => word_totals(events),
            Self::Ads => campaign_views(events),
            Self::Hot(seconds) => hot_auctions(bids().take(events as usize), seconds),
        }
    }

    pub fn digest(self, rows: impl Iterator<Item = Value>) -> Digest {
        let mut digest = Digest::new();
        for row in rows {
            let until = || {
                let time: jiff::Timestamp = row["until"].as_str().unwrap().parse().unwrap();
                time.as_millisecond()
            };
            let key = match self {
                Self::Words => row["word"].as_str().unwrap().to_owned(),
                Self::Ads => format!("{} {} {}", until(), row["campaign"], row["cost"]),
                Self::Hot(_) => format!("{} {} {}", until(), row["auction"], row["price"]),
            };
            *digest.entry(key).or_default() += row["n"].as_u64().unwrap();
        }
        digest
    }
}

/// Each word is in four windows, wherever the batches happen to be cut.
fn word_totals(events: u64) -> Digest {
    let mut counts = vec![0; 50_001];
    let words = lines().take(events as usize).flat_map(|line| line.0);
    words.for_each(|word| counts[word as usize] += 4);
    let used = counts.into_iter().enumerate().filter(|(_, n)| *n > 0);
    used.map(|(word, n)| (format!("w{word}"), n)).collect()
}

fn campaign_views(events: u64) -> Digest {
    let seconds = events.div_ceil(EVENTS_PER_SECOND) as usize;
    let mut windows = vec![[(0, 0); CAMPAIGNS as usize]; seconds + 9];
    let events = ad_events().take(events as usize);
    for view in events.filter(|event| event.event_type == "view") {
        let second = (view.ts - FIRST_TIME) as usize / 1000;
        for window in &mut windows[second..second + 10] {
            let (n, cost) = &mut window[campaign_of(view.ad_id) as usize];
            (*n, *cost) = (*n + 1, *cost + view.cost);
        }
    }
    let mut expected = Digest::new();
    for (window, second) in windows.iter().zip(1..) {
        let until = FIRST_TIME + 1000 * second;
        for (campaign, (n, cost)) in window.iter().enumerate().filter(|(_, (n, _))| *n > 0) {
            expected.insert(format!("{until} {campaign} {cost}"), *n);
        }
    }
    expected
}

pub fn hot_auctions(bids: impl Iterator<Item = Bid>, seconds: i64) -> Digest {
    let (per_slide, panes) = (2 * EVENTS_PER_SECOND as usize, seconds as usize / 2);
    let all: Vec<_> = bids
        .map(|bid| (bid.auction as u32, bid.price as u32))
        .collect();
    let slides: Vec<_> = all.chunks(per_slide).collect();
    let highest = |slide: &&[(u32, u32)]| {
        let mut prices = HashMap::<u32, u32>::new();
        // Only the commonest auctions can lead.
        for (auction, price) in slide.iter().filter(|(auction, _)| *auction < 100) {
            prices
                .entry(*auction)
                .and_modify(|highest| *highest = *price.max(highest))
                .or_insert(*price);
        }
        prices
    };
    let prices: Vec<_> = slides.iter().map(highest).collect();
    let (mut counts, mut expected) = (vec![0_u64; 1_000_001], BTreeMap::new());
    for newest in 0..slides.len() + panes - 1 {
        slides
            .get(newest)
            .copied()
            .into_iter()
            .flatten()
            .for_each(|(auction, _)| counts[*auction as usize] += 1);
        let leaving = newest.checked_sub(panes).map(|oldest| slides[oldest]);
        leaving
            .into_iter()
            .flatten()
            .for_each(|(auction, _)| counts[*auction as usize] -= 1);
        let mut leaders: Vec<usize> = (0..100).collect();
        leaders.sort_by_key(|auction| std::cmp::Reverse(counts[*auction]));
        let until = FIRST_TIME + 2000 * (newest as i64 + 1);
        for auction in &leaders[..10] {
            let window = prices
                .iter()
                .take(newest + 1)
                .skip((newest + 1).saturating_sub(panes));
            let price = window
                .filter_map(|prices| prices.get(&(*auction as u32)))
                .max()
                .unwrap();
            expected.insert(format!("{until} {auction} {price}"), counts[*auction]);
        }
    }
    expected
}
