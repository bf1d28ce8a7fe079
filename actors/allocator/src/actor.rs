//! The allocator as an actor: it keeps the books, and runs a round whenever they call for one.

use process::time::Instant;
use process::{Context, Handle, Node, Pid, Recipient, Timer, message};

use crate::books::Books;
use crate::messages::{
    Accepted, AgentLedger, Audit, DeactivateFramework, Explain, Freed, Holder, Ledger, Offer, Offers, PutAgent,
    PutFramework, RemoveAgent, RemoveFramework, Returned, Revive, SetQuotas, SetWeights, Suppress, Withhold,
};
use crate::{Config, Explanation};

pub struct Allocator {
    cx: Context<Self>,
    master: Recipient<Offers>,
    books: Books,
    is_round_queued: bool,
    alarm: Option<Timer>,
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
            is_round_queued: false,
            alarm: None,
        })
    }

    fn change<T>(&mut self, change: impl FnOnce(&mut Books) -> T) -> T {
        let value = change(&mut self.books);
        if self.books.agenda.is_due() && !std::mem::replace(&mut self.is_round_queued, true) {
            self.cx.pid().tell(Allocate);
        }
        let due = self.books.next_wake_up();
        if let Some(due) = due.filter(|due| self.alarm.as_ref().is_none_or(|alarm| *due < alarm.due())) {
            self.alarm = Some(self.cx.at(due, WakeUp));
        }
        value
    }

    fn send(&mut self, offers: Vec<Offer>) {
        if !offers.is_empty() {
            self.master.tell(Offers(offers));
        }
        self.change(|_| ());
    }
}

impl Handle<Allocate> for Allocator {
    fn handle(&mut self, _: Allocate) {
        self.is_round_queued = false;
        let offers = self.books.round();
        self.send(offers);
    }
}

impl Handle<WakeUp> for Allocator {
    fn handle(&mut self, _: WakeUp) {
        self.alarm = None;
        let offers = self.books.wake_up(Instant::now());
        self.send(offers);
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
