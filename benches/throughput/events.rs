//! The seeded events of each workload. `BENCH_SEED` picks the seed.

use std::fmt::{self, Display, Formatter};

pub const EVENTS_PER_SECOND: u64 = 50_000;
/// November 2023, on a multiple of every slide.
pub const FIRST_TIME: i64 = 1_700_000_000_000;
const ADS: u64 = 1000;
pub const CAMPAIGNS: u64 = 100;

pub fn seed() -> u64 {
    std::env::var("BENCH_SEED").map_or(1, |seed| seed.parse().expect("BENCH_SEED is a number"))
}

pub fn time_of(event: u64) -> i64 {
    FIRST_TIME + (event * 1000 / EVENTS_PER_SECOND) as i64
}

pub fn zipf(random: &mut fastrand::Rng, over: f64) -> u64 {
    over.powf(random.f64()) as u64
}

/// What `make` gives for each event's time, without end.
pub fn seeded<T>(mut make: impl FnMut(&mut fastrand::Rng, i64) -> T) -> impl Iterator<Item = T> {
    let mut random = fastrand::Rng::with_seed(seed());
    (0..).map(move |event| make(&mut random, time_of(event)))
}

pub struct Line(pub [u64; 10]);

pub fn lines() -> impl Iterator<Item = Line> {
    seeded(|random, _| Line(std::array::from_fn(|_| zipf(random, 50_000.0))))
}

impl Display for Line {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "w{}", self.0[0])?;
        self.0[1..]
            .iter()
            .try_for_each(|word| write!(f, " w{word}"))
    }
}

pub struct Bid {
    pub auction: u64,
    pub bidder: u64,
    pub price: u64,
    pub ts: i64,
}

pub fn bids() -> impl Iterator<Item = Bid> {
    seeded(|random, ts| Bid {
        auction: zipf(random, 1e6),
        bidder: random.u64(..10_000),
        price: random.u64(..10_000),
        ts,
    })
}

impl Display for Bid {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self {
            auction,
            bidder,
            price,
            ts,
        } = self;
        write!(
            f,
            r#"{{"auction":{auction},"bidder":{bidder},"price":{price},"ts":{ts}}}"#
        )
    }
}

pub struct Uuid(u128);

impl Display for Uuid {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let hex = format!("{:032x}", self.0);
        let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|digits| &hex[digits]);
        f.write_str(&groups.join("-"))
    }
}

pub struct AdEvent {
    pub user_id: Uuid,
    pub page_id: Uuid,
    pub ad_id: u64,
    pub ad_type: &'static str,
    pub event_type: &'static str,
    pub cost: u64,
    pub ts: i64,
    pub ip: std::net::Ipv4Addr,
}

pub fn ad_events() -> impl Iterator<Item = AdEvent> {
    seeded(|random, ts| AdEvent {
        user_id: Uuid(random.u128(..)),
        page_id: Uuid(random.u128(..)),
        ad_id: random.u64(..ADS),
        ad_type: ["banner", "modal", "search", "mail", "mobile"][random.usize(..5)],
        event_type: ["view", "click", "purchase"][random.usize(..3)],
        cost: random.u64(..1000),
        ts,
        ip: random.u32(..).into(),
    })
}

impl Display for AdEvent {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self {
            user_id,
            page_id,
            ad_id,
            ad_type,
            event_type,
            cost,
            ts,
            ip,
        } = self;
        write!(
            f,
            r#"{{"user_id":"{user_id}","page_id":"{page_id}","ad_id":{ad_id},"#
        )?;
        write!(f, r#""ad_type":"{ad_type}","event_type":"{event_type}","#)?;
        write!(f, r#""cost":{cost},"ts":{ts},"ip":"{ip}"}}"#)
    }
}

pub fn campaign_of(ad_id: u64) -> u64 {
    ad_id * 37 % CAMPAIGNS
}

/// Each ad and its campaign.
pub fn campaigns() -> impl Iterator<Item = (u64, u64)> {
    (0..ADS).map(|ad_id| (ad_id, campaign_of(ad_id)))
}

pub fn campaigns_csv() -> String {
    let rows = campaigns().map(|(ad_id, campaign)| format!("{ad_id},{campaign}\n"));
    rows.fold("ad_id,campaign\n".to_owned(), |text, row| text + &row)
}
