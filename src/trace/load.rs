//! How busy a daemon's actors are: the running totals that it serves, and the rates between two of them.

use std::collections::BTreeMap;

use process::time::Clock;
use serde::{Deserialize, Serialize};

use super::{Instruments, nanoseconds};

/// What `/mesolith/actors` answers. Every count runs from the daemon's start.
#[derive(Serialize, Deserialize)]
pub struct Totals {
    pub daemon: String,
    pub time_ns: i64,
    pub counters: BTreeMap<String, u64>,
    pub actors: Vec<ActorTotals>,
}

#[derive(Serialize, Deserialize)]
pub struct ActorTotals {
    pub name: String,
    pub mailbox: usize,
    /// Entry `n` counts the messages that waited less than 2^n microseconds, and at least half that.
    pub waits: Vec<u64>,
    pub messages: BTreeMap<String, MessageTotals>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct MessageTotals {
    pub count: u64,
    pub handler_ns: i64,
}

impl Instruments {
    pub fn totals(&self) -> Totals {
        let actors = self.recorder.loads().into_iter().map(|load| {
            let mut messages = BTreeMap::<String, MessageTotals>::new();
            for message in load.messages.into_values() {
                let totals = messages.entry(message.name.to_owned()).or_default();
                (totals.count, totals.handler_ns) =
                    (totals.count + message.count, totals.handler_ns + nanoseconds(message.busy));
            }
            ActorTotals {
                name: load.actor.name.to_string(),
                mailbox: load.actor.mailbox_depth(),
                waits: load.waits.to_vec(),
                messages,
            }
        });
        Totals {
            daemon: self.daemon.clone(),
            time_ns: Clock::System.now().nanoseconds(),
            counters: self.counters(),
            actors: actors.collect(),
        }
    }
}

/// What `top` shows. Actors and messages are in order of cost.
#[derive(Serialize)]
pub struct Sample {
    pub daemon: String,
    pub seconds: f64,
    pub counters: BTreeMap<String, u64>,
    pub actors: Vec<ActorRates>,
    pub messages: Vec<MessageRates>,
}

#[derive(Serialize)]
pub struct ActorRates {
    pub name: String,
    pub mailbox: usize,
    pub messages_per_second: f64,
    /// The fraction of the time that it spent in handlers.
    pub busy: f64,
    /// A power of two, and an upper bound.
    pub p99_wait_us: Option<u64>,
}

#[derive(Serialize)]
pub struct MessageRates {
    pub actor: String,
    pub name: String,
    pub per_second: f64,
    pub busy: f64,
    pub mean_handler_us: f64,
}

impl Sample {
    /// Counts that have fallen, because the daemon has restarted, are taken as zero.
    pub fn between(before: &Totals, now: &Totals) -> Self {
        let seconds = (now.time_ns.saturating_sub(before.time_ns) as f64 / 1e9).max(1e-3);
        let (mut actors, mut messages) = (Vec::new(), Vec::new());
        for actor in &now.actors {
            let earlier = before.actors.iter().find(|earlier| earlier.name == actor.name);
            let rates = actor.messages.iter().filter_map(|(name, totals)| {
                let earlier = earlier.and_then(|earlier| earlier.messages.get(name)).copied().unwrap_or_default();
                let (count, busy) = (
                    totals.count.saturating_sub(earlier.count) as f64,
                    totals.handler_ns.saturating_sub(earlier.handler_ns).max(0) as f64,
                );
                let (actor, name) = (actor.name.clone(), name.clone());
                (count > 0.0).then(|| MessageRates {
                    actor,
                    name,
                    per_second: count / seconds,
                    busy: busy / 1e9 / seconds,
                    mean_handler_us: busy / count / 1e3,
                })
            });
            let rates: Vec<_> = rates.collect();
            let earlier_waits =
                earlier.iter().flat_map(|earlier| earlier.waits.iter().copied()).chain(std::iter::repeat(0));
            let waits: Vec<_> =
                actor.waits.iter().zip(earlier_waits).map(|(now, earlier)| now.saturating_sub(earlier)).collect();
            let sum = |of: fn(&MessageRates) -> f64| rates.iter().map(of).fold(0.0, |sum, each| sum + each);
            let (messages_per_second, busy) = (sum(|rate| rate.per_second), sum(|rate| rate.busy));
            actors.push(ActorRates {
                name: actor.name.clone(),
                mailbox: actor.mailbox,
                messages_per_second,
                busy,
                p99_wait_us: p99(&waits),
            });
            messages.extend(rates);
        }
        actors.sort_by(|a, b| b.busy.total_cmp(&a.busy));
        messages.sort_by(|a, b| b.busy.total_cmp(&a.busy));
        Self { daemon: now.daemon.clone(), seconds, counters: now.counters.clone(), actors, messages }
    }
}

fn p99(buckets: &[u64]) -> Option<u64> {
    let (mut above, mut seen) = (buckets.iter().sum::<u64>() / 100, None);
    for (bucket, count) in buckets.iter().enumerate().rev().filter(|(_, count)| **count > 0) {
        seen = 1_u64.checked_shl(u32::try_from(bucket).ok()?);
        let Some(left) = above.checked_sub(*count) else { break };
        above = left;
    }
    seen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_come_from_the_difference_of_two_totals() {
        let totals = |time_ns, count, handler_ns, waits: &[u64]| {
            let messages = [("ACCEPT".to_owned(), MessageTotals { count, handler_ns })].into();
            let actors = vec![ActorTotals { name: "master".to_owned(), mailbox: 3, waits: waits.to_vec(), messages }];
            Totals { daemon: String::new(), time_ns, counters: BTreeMap::new(), actors }
        };
        let sample = Sample::between(
            &totals(0, 50, 0, &[0, 0, 0, 50]),
            &totals(2_000_000_000, 250, 500_000_000, &[190, 8, 0, 52]),
        );
        let actor = &sample.actors[0];
        assert_eq!((actor.messages_per_second, actor.busy, actor.p99_wait_us), (100.0, 0.25, Some(2)));
        assert_eq!((sample.messages[0].mean_handler_us, p99(&[0, 0])), (2500.0, None));
    }
}
