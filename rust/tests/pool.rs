use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::error::{Error, ensure};
use crate::memory;
use crate::pool::Job;

#[test]
fn results_keep_their_order() {
    let squares = Job::new(4, &|_| Ok(())).map(0..1000, |number| Ok(number * number)).unwrap();
    assert!(squares.into_iter().eq((0..1000).map(|number| number * number)));
}

#[test]
fn the_first_error_is_the_one_reported() {
    let outcome = Job::new(4, &|_| Ok(())).for_each(0..usize::MAX, |number| {
        ensure!(number != 500, "number {number}");
        Ok(())
    });
    assert_eq!(outcome.unwrap_err().to_string(), "number 500");
}

#[test]
fn a_poll_ends_work_that_never_would() {
    let polls = AtomicUsize::new(0);
    let poll = |_| {
        ensure!(polls.fetch_add(1, Relaxed) < 2, "interrupted");
        Ok(())
    };
    let job = Job::new(2, &poll);
    let outcome = job.for_each(0..2, |_| {
        loop {
            job.check()?;
        }
    });
    assert_eq!(outcome.unwrap_err().to_string(), "interrupted");
}

#[test]
fn an_allocation_that_cannot_fit_is_an_error() {
    assert!(matches!(memory::zeroed::<f64>(1 << 50), Err(Error::Memory(_))));
    assert!(matches!(memory::zeroed::<f64>(usize::MAX), Err(Error::Memory(_))));
}
