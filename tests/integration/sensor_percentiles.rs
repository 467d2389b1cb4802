//! `config/sensor-percentiles.toml`, with a real registry and a real database.

use std::collections::BTreeMap;

use crate::harness::*;
use crate::many_streams::{job_from_toml, read_from_repository};

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;
/// The start of an hour.
const FIRST: i64 = START / HOUR * HOUR;
/// From this minute on, `boiler` has another correction.
const RECALIBRATED: i64 = 50;
/// From this minute on, readings have the second schema.
const UPGRADED: i64 = 100;

struct Reading {
    device: &'static str,
    celsius: f64,
    taken: i64,
    /// The minute in which it reached Kafka.
    sent: i64,
}

/// Three hours of them, in the order sent.
fn readings() -> Vec<Reading> {
    let mut readings = Vec::new();
    for minute in 0..180 {
        for (number, device) in (0..).zip(["boiler", "cellar", "unlisted"]) {
            // The cellar's gateway is silent across the end of the first hour.
            let is_held = device == "cellar" && (54..66).contains(&minute);
            readings.extend((0..4).map(|nth| Reading {
                device,
                celsius: ((minute * 4 + nth) * 37 % (101 + number)) as f64 / 4.0,
                taken: FIRST + minute * MINUTE + nth * 15_000,
                sent: if is_held { 66 } else { minute },
            }));
        }
    }
    readings.sort_by_key(|reading| reading.sent);
    readings
}

impl Reading {
    fn record(&self, [old, new]: [u32; 2]) -> Record {
        let long = |number: i64| {
            let zigzag = number << 1;
            let groups = (1..).find(|groups| zigzag >> (7 * groups) == 0).unwrap();
            let group = |at| (zigzag >> (7 * at)) as u8 & 0x7f | u8::from(at + 1 < groups) << 7;
            Vec::from_iter((0..groups).map(group))
        };
        let device = [long(self.device.len() as i64), self.device.into()].concat();
        let record = if self.sent < UPGRADED {
            let celsius = (self.celsius as f32).to_le_bytes().into();
            Record::framed(old, &[device, celsius, long(self.taken)].concat())
        } else {
            let celsius = self.celsius.to_le_bytes().into();
            let fields = [long(self.taken * 1000), long(99), device, celsius];
            Record::framed(new, &fields.concat())
        };
        Record {
            partition: i32::from(self.device == "cellar"),
            timestamp: Some(FIRST + (self.sent + 1) * MINUTE),
            ..record
        }
    }

    fn corrected(&self) -> f64 {
        match self.device {
            "boiler" if self.sent < RECALIBRATED => self.celsius + 0.5,
            "boiler" => self.celsius - 2.0,
            _ => self.celsius,
        }
    }
}

fn register_schemas(registry: &Registry) -> [u32; 2] {
    let field = |name, of: Value| json!({"name": name, "type": of});
    let taken = |unit| field("taken", json!({"type": "long", "logicalType": unit}));
    let (device, battery) = (
        field("device", json!("string")),
        field("battery", json!("int")),
    );
    let old = json!([
        device,
        field("celsius", json!("float")),
        taken("timestamp-millis")
    ]);
    let new = json!([
        taken("timestamp-micros"),
        battery,
        device,
        field("celsius", json!("double"))
    ]);
    [old, new].map(|fields| {
        let schema = json!({"type": "record", "name": "Reading", "fields": fields});
        registry.register("readings-value", json!({"schema": schema.to_string()}))
    })
}

fn hours(readings: &[Reading]) -> Vec<Value> {
    let mut groups = BTreeMap::<_, Vec<f64>>::new();
    for reading in readings {
        let group = groups.entry((reading.device, reading.taken / HOUR * HOUR));
        group.or_default().push(reading.corrected());
    }
    let row = |((device, hour), mut values): ((&str, i64), Vec<f64>)| {
        values.sort_by(f64::total_cmp);
        let (count, rank) = (values.len(), 0.95 * (values.len() - 1) as f64);
        let (below, above) = (values[rank as usize], values[rank.ceil() as usize]);
        json!({
            "device": device, "hour": timestamp(hour), "readings": count,
            "mean": values.iter().sum::<f64>() / count as f64,
            "least": values[0], "greatest": values[count - 1],
            "p95": below + (above - below) * rank.fract(),
        })
    };
    groups.into_iter().map(row).collect()
}

#[test]
fn sensor_percentiles_are_right_across_a_kill() {
    let (registry, input, database) = (Registry::start(), Topic::new(2), Database::new());
    database.execute(
        "CREATE TABLE devices (device text, correction float8);
         INSERT INTO devices VALUES ('boiler', 0.5), ('cellar', 0)",
    );
    let job = job_from_toml(&read_from_repository("config/sensor-percentiles.toml"))
        .with("sources.readings.topics", json!([input.name]))
        .with("sources.readings.registry", &*registry.url)
        // The test sends hours at once, and must not be overtaken by the wall clock.
        .with("sources.readings.event_time.idle", "1h")
        .with("tables.devices.url", &*database.url)
        .with("tables.devices.refresh", "1s")
        .with("sinks.hours.url", &*database.url);
    let (ids, readings) = (register_schemas(&registry), readings());
    let send = |minutes: std::ops::Range<i64>| {
        let due = readings.iter().filter(|r| minutes.contains(&r.sent));
        input.send_records(due.map(|reading| reading.record(ids)));
    };

    let mut process = job.start();
    send(0..RECALIBRATED);
    input.wait_until_consumed(&job, &mut process);
    process.wait_until("the open hour", |_| database.count("sensor_hours") == 3);
    database.execute("UPDATE devices SET correction = -2 WHERE device = 'boiler'");
    process.wait_until("the reload", |log| log.count_logged("table loaded") == 2);
    let wrong_clock = |off_by: i64| Reading {
        device: "boiler",
        celsius: 999.0,
        taken: FIRST + RECALIBRATED * MINUTE + off_by,
        sent: RECALIBRATED,
    };
    input.send_records([HOUR, -3 * HOUR].map(|off_by| wrong_clock(off_by).record(ids)));
    send(RECALIBRATED..110);
    process.wait_until("the second hour", |_| database.count("sensor_hours") == 6);
    send(110..150);
    process.kill();
    send(150..180);
    job.drain();

    assert_same_rows(&database.rows("sensor_hours"), &hours(&readings));
    let letters = job.dead_letters();
    let late = letters
        .iter()
        .filter(|l| text(l, "reason").starts_with("late"));
    assert_eq!((letters.len(), late.count()), (2, 1), "{letters:#?}");
}
