//! The allocator's books, driven without an actor.

mod model;
mod pitfalls;
mod speed;

use std::sync::Arc;
use std::time::Duration;

use process::time::Instant;
use protocol::quota::{Quota, RoleQuota};
use protocol::{Capability, Framework, Resources, Role, v1};

use crate::Config;
use crate::books::Books;
use crate::messages::{Accepted, Freed, Offer, PutAgent, PutFramework, Returned, Wishes};

fn resources(text: &str) -> Resources {
    text.parse().unwrap()
}

fn role(name: &str) -> Role {
    name.parse().unwrap()
}

struct Bench {
    books: Books,
    now: Instant,
}

impl Bench {
    fn new() -> Self {
        Self { books: Books::new(Config::default()), now: Instant::now() }
    }

    fn agent(&mut self, id: &str, total: &str) -> &mut Self {
        let (info, withheld, holdings) = Default::default();
        self.books.put_agent(PutAgent {
            agent_id: id.into(),
            epoch: 0,
            info,
            total: resources(total),
            withheld,
            holdings,
            active: true,
        });
        self
    }

    fn framework(&mut self, id: &str, roles: &[&str]) -> &mut Self {
        let capabilities = vec![v1::framework_info::Capability { r#type: Some(Capability::MultiRole.into()) }];
        let info = v1::FrameworkInfo {
            id: Some(id.into()),
            roles: roles.iter().map(ToString::to_string).collect(),
            capabilities,
            ..Default::default()
        };
        self.books.put_framework(PutFramework {
            framework: Arc::new(Framework::try_from(info).unwrap()),
            active: true,
            wishes: Wishes::default(),
        });
        self
    }

    fn quota(&mut self, name: &str, guarantees: &str, limits: &str) -> &mut Self {
        let limits = resources(limits).quantities().iter().map(|(name, limit)| (name.to_owned(), limit)).collect();
        self.books
            .set_quotas(vec![RoleQuota(role(name), Quota { guarantees: resources(guarantees).quantities(), limits })]);
        self
    }

    fn offers(&mut self) -> Vec<Offer> {
        self.books.round()
    }

    /// Moves time on, and returns the offers that are made then.
    fn after(&mut self, seconds: u64) -> Vec<Offer> {
        self.now += Duration::from_secs(seconds);
        self.books.wake_up(self.now)
    }

    fn decline(&mut self, offer: &Offer, seconds: u64) {
        self.books.returned(
            Returned {
                holder: offer.holder.clone(),
                resources: offer.resources.clone(),
                refuse: Duration::from_secs(seconds),
            },
            self.now,
        );
    }

    fn launch(&mut self, offer: &Offer, used: Resources, refuse: u64) {
        let (holder, offered, refuse) = (offer.holder.clone(), offer.resources.clone(), Duration::from_secs(refuse));
        self.books.accepted(
            Accepted { holder, declined: offered.clone() - &used, offered, used, change: None, refuse },
            self.now,
        );
    }

    fn free(&mut self, offer: &Offer, resources: Resources) {
        self.books.freed(Freed { holder: offer.holder.clone(), resources, withheld: Resources::default() });
    }
}

fn summary(offers: &[Offer]) -> Vec<String> {
    offers.iter().map(|offer| format!("{} gets {}", offer.holder.framework_id, offer.resources)).collect()
}
