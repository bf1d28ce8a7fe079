//! The allocator's benchmark. It lives here because the books are private.

#![allow(clippy::disallowed_methods, reason = "it measures real time")]

use std::time::{Duration, Instant};

use super::{Bench, resources};

const AGENTS: usize = 10_000;
const FRAMEWORKS: usize = 1_000;
const TASK: &str = "cpus:1;mem:1024";
const AGENT: &str = "cpus:8;mem:32768;disk:100000;ports:[31000-32000]";

fn timed_round(bench: &mut Bench, expected_offers: usize) -> (Vec<super::Offer>, Duration) {
    let start = Instant::now();
    let offers = bench.offers();
    let took = start.elapsed();
    assert_eq!(offers.len(), expected_offers);
    (offers, took)
}

#[test]
#[ignore = "a benchmark, which tests/bench/run runs"]
fn rounds_in_a_large_cluster() {
    for with_quota in [false, true] {
        let mut bench = Bench::new();
        for name in (0..FRAMEWORKS).map(|number| format!("f{number}")) {
            bench.framework(&name, &[&name]);
            if with_quota {
                bench.quota(&name, "cpus:40;mem:163840", "cpus:160;mem:655360");
            }
        }
        for number in 0..AGENTS {
            bench.agent(&format!("a{number}"), AGENT);
        }
        let (offers, full) = timed_round(&mut bench, AGENTS);
        for offer in &offers {
            bench.launch(offer, offer.resources.clone(), 0);
        }
        bench.offers();
        let task_ends = |offer| {
            bench.free(offer, resources(TASK));
            timed_round(&mut bench, 1).1
        };
        let mut small: Vec<_> = offers.iter().step_by(10).map(task_ends).collect();
        small.sort();
        println!("quota {with_quota}: full round {full:.1?}, median after a task ends {:.1?}", small[small.len() / 2]);
    }
}
