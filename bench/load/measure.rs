//! Timing and reporting.

use std::time::{Duration, Instant};

pub fn time(work: impl FnOnce()) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

pub fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

/// The median time of each job. They take turns in ten rounds, so that noise falls on all alike.
pub fn race<const N: usize>(runs: usize, jobs: [&mut dyn FnMut(); N]) -> [Duration; N] {
    race_paced(runs, Duration::ZERO, jobs)
}

/// The same, with a pause before each run, as an agent leaves while its model thinks.
pub fn race_paced<const N: usize>(runs: usize, pause: Duration, mut jobs: [&mut dyn FnMut(); N]) -> [Duration; N] {
    let mut times = [(); N].map(|()| Vec::new());
    jobs.iter_mut().for_each(|job| job());
    for _ in 0..10 {
        for (job, times) in jobs.iter_mut().zip(&mut times) {
            times.extend((0..runs.div_ceil(10)).inspect(|_| std::thread::sleep(pause)).map(|_| time(&mut **job)));
        }
    }
    times.map(median)
}

pub fn ratio(what: &str, ours: Duration, theirs: Duration, goal: &str) {
    report(what, format!("{:.2}x  ({ours:.3?} against {theirs:.3?})", ours.div_duration_f64(theirs)), goal);
}

pub fn report(what: &str, figure: String, goal: &str) {
    println!("  {what:<52} {figure:<46} {goal}");
}
