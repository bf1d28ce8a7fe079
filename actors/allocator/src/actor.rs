//! The allocator as an actor: it keeps the books, and runs a round whenever they call for one.

use process::time::Instant;
use process::{Context, Handle, Node, Pid, Recipient, Timer, message};
use protocol::metrics::{Metrics, Timings};

use crate::books::Books;
use crate::messages::{
    Accepted, AgentLedger, Audit, DeactivateFramework, Explain, Freed, GetMetrics, Holder, Ledger, Offer, Offers,
    PutAgent, PutFramework, RemoveAgent, RemoveFramework, Returned, Revive, SetQuotas, SetWeights, Suppress, Withhold,
};
use crate::{Config, Explanation};

pub struct Allocator {
    cx: Context<Self>,
    master: Recipient<Offers>,
    books: Books,
    /// When the next round was called for, if it has been.
    round_queued: Option<Instant>,
    alarm: Option<Timer>,
    rounds: usize,
    round_times: Timings,
    round_latencies: Timings,
}

/// Queued behind whatever is in the mailbox, so that a burst of changes shares one round.
struct Allocate;
/// A filter has run out, or an agent has rested.
struct WakeUp;
message!(Allocate);
message!(WakeUp);

impl Allocator {
    pub fn spawn(node: &Node, config: Config, master: Recipient<Offers>) -> Pid<Self> {
        node.spawn("allocator", |cx| Self {
            cx,
            master,
            books: Books::new(config),
            round_queued: None,
            alarm: None,
            rounds: 0,
            round_times: Timings::default(),
            round_latencies: Timings::default(),
        })
    }

    fn change<T>(&mut self, change: impl FnOnce(&mut Books) -> T) -> T {
        let value = change(&mut self.books);
        if self.books.agenda.is_due() && self.round_queued.is_none() {
            self.round_queued = Some(Instant::now());
            self.cx.pid().tell(Allocate);
        }
        let due = self.books.next_wake_up();
        if let Some(due) = due.filter(|due| self.alarm.as_ref().is_none_or(|alarm| *due < alarm.due())) {
            self.alarm = Some(self.cx.at(due, WakeUp));
        }
        value
    }

    fn allocate(&mut self, round: impl FnOnce(&mut Books) -> Vec<Offer>) {
        let began = Instant::now();
        let offers = round(&mut self.books);
        self.rounds += 1;
        self.round_times.record(began.elapsed());
        if !offers.is_empty() {
            self.master.tell(Offers(offers));
        }
        self.change(|_| ());
    }
}

impl Handle<Allocate> for Allocator {
    fn handle(&mut self, _: Allocate) {
        self.round_queued.take().inspect(|queued| self.round_latencies.record(queued.elapsed()));
        self.allocate(Books::round);
    }
}

impl Handle<WakeUp> for Allocator {
    fn handle(&mut self, _: WakeUp) {
        self.alarm = None;
        self.allocate(|books| books.wake_up(Instant::now()));
    }
}

impl Handle<GetMetrics> for Allocator {
    fn handle(&mut self, GetMetrics(approver): GetMetrics) -> Metrics {
        let mut metrics = self.books.metrics(&approver);
        metrics.set_count("allocator/mesos/allocation_runs", self.rounds);
        metrics.add_timings("allocator/mesos/allocation_run_ms", &self.round_times);
        metrics.add_timings("allocator/mesos/allocation_run_latency_ms", &self.round_latencies);
        metrics
    }
}

impl Handle<SetQuotas> for Allocator {
    fn handle(&mut self, SetQuotas(quotas): SetQuotas) -> Vec<Holder> {
        self.change(|books| books.set_quotas(quotas))
    }
}

impl Handle<Explain> for Allocator {
    fn handle(&mut self, Explain(id): Explain) -> Explanation {
        self.books.explain(&id)
    }
}

impl Handle<Audit> for Allocator {
    fn handle(&mut self, _: Audit) -> Ledger {
        let agents = self.books.agents.iter().map(|(key, agent)| {
            let holdings =
                agent.holdings.iter().map(|(leaf, holding)| (self.books.holder(*leaf, key), holding.clone()));
            let (total, free, withheld) = (agent.total.clone(), agent.free.clone(), agent.withheld.clone());
            (agent.id.clone(), AgentLedger { total, free, withheld, holdings: holdings.collect() })
        });
        Ledger { agents: agents.collect(), overlooked: self.books.overlooked() }
    }
}

/// Each of these only changes the books.
macro_rules! bookings {
    ($($message:ident => |$books:ident, $it:ident| $change:expr,)+) => {$(
        impl Handle<$message> for Allocator {
            fn handle(&mut self, $it: $message) {
                self.change(|$books| $change);
            }
        }
    )+};
}

bookings! {
    PutFramework => |books, it| books.put_framework(it),
    DeactivateFramework => |books, it| books.deactivate_framework(&it.0),
    RemoveFramework => |books, it| books.remove_framework(&it.0),
    Suppress => |books, it| books.suppress(&it.framework_id, it.roles),
    Revive => |books, it| books.revive(&it.framework_id, &it.roles),
    PutAgent => |books, it| books.put_agent(it),
    RemoveAgent => |books, it| books.remove_agent(&it.0),
    Returned => |books, it| books.returned(it, Instant::now()),
    Accepted => |books, it| books.accepted(it, Instant::now()),
    Freed => |books, it| books.freed(it),
    SetWeights => |books, it| books.set_weights(it.0),
    Withhold => |books, it| books.withhold(&it.agent_id, it.withheld),
}
