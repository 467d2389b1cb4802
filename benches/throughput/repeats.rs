//! Measuring a thing several times.

/// How often each thing is measured.
pub fn runs() -> usize {
    std::env::var("BENCH_RUNS").map_or(3, |runs| runs.parse().unwrap())
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
