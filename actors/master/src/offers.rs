//! Offers that stand: made, declined, rescinded and timed out.

use std::time::Duration;

use allocator::messages::{Holder, Offers, Returned};
use process::time::Timestamp;
use process::{Handle, Map, Timer, message};
use protocol::v1::scheduler::event::{self, Type};
use protocol::v1::scheduler::{Event, call};
use protocol::{AgentId, FrameworkId, OfferId, Resources, duration, tags, v1};

use crate::frameworks::{Offered, event_of};
use crate::snapshot::OfferView;
use crate::{Master, take_next};

/// Some clients read events of at most 4 MiB, so a large round goes out in several.
const OFFERS_PER_EVENT: usize = 1000;
const DEFAULT_REFUSAL: Duration = Duration::from_secs(5);
const LONGEST_REFUSAL: Duration = Duration::from_secs(365 * 24 * 3600);

pub struct Offer {
    pub holder: Holder,
    pub resources: Resources,
    pub made: Timestamp,
    _timeout: Option<Timer>,
}

struct OfferTimedOut(OfferId);
message!(OfferTimedOut, about | it | tags!(it.0));

impl Handle<Offers> for Master {
    fn handle(&mut self, Offers(offers): Offers) {
        let (mut by_framework, now) = (Map::<FrameworkId, Vec<Offered>>::default(), self.now());
        let mut scheduled = Vec::new();
        for allocator::messages::Offer { holder, epoch, resources } in offers {
            // The allocator has already been told of whatever made the epoch change.
            let Some(agent) = self.agents.known.get_mut(&holder.agent_id).filter(|agent| agent.epoch == epoch) else {
                continue;
            };
            let framework = self.frameworks.get_mut(&holder.framework_id);
            // A shared volume can be destroyed through one offer while another with a copy of it is on its way.
            let framework = framework.filter(|_| agent.total.contains(&resources));
            let Some(state) =
                framework.filter(|state| state.is_active() && state.framework.roles.contains(&holder.role))
            else {
                self.allocator.tell(Returned { holder, resources, refuse: Duration::ZERO });
                continue;
            };
            let id = OfferId::from(format!("{}-O{}", self.info.id, take_next(&mut self.serials.offer)));
            state.offers.insert(id.clone());
            agent.offers.push(id.clone());
            scheduled.extend(agent.unavailability.map(|_| holder.agent_id.clone()));
            let timeout = self.config.offer_timeout.map(|timeout| self.cx.after(timeout, OfferTimedOut(id.clone())));
            let offer = Offer { holder: holder.clone(), resources: resources.clone(), made: now, _timeout: timeout };
            self.offers.insert(id.clone(), offer);
            let view = OfferView { id, holder, resources, made: now, unavailability: agent.unavailability };
            let own = agent.live_executors().filter(|executor| executor.framework_id == view.holder.framework_id);
            let executor_ids = own.map(|executor| executor.id().clone()).collect();
            let offered = Offered { view, host: agent.host.clone(), executor_ids };
            by_framework.entry(state.framework.id.clone()).or_default().push(offered);
        }
        for (id, offers) in by_framework {
            let mut offers = offers.into_iter();
            while offers.len() > 0 {
                self.frameworks[&id].send_offers(offers.by_ref().take(OFFERS_PER_EVENT).collect());
            }
        }
        scheduled.iter().for_each(|agent| self.send_inverse_offers(agent));
    }
}

impl Handle<OfferTimedOut> for Master {
    fn handle(&mut self, OfferTimedOut(id): OfferTimedOut) {
        self.rescind(&id);
    }
}

impl Master {
    pub(crate) fn decline(&mut self, framework_id: &FrameworkId, decline: &call::Decline) {
        let (refuse, mut declined) = (refusal(decline.filters), 0);
        for id in &decline.offer_ids {
            if self.offers.get(id).is_some_and(|offer| offer.holder.framework_id == *framework_id) {
                declined += 1;
                self.return_offer(id, refuse);
            }
        }
        self.frameworks[framework_id].count_offers("declined", declined);
    }

    /// Takes an offer out of the books. Its resources are the caller's to account for.
    pub(crate) fn take_offer(&mut self, id: &OfferId) -> Option<Offer> {
        let offer = self.offers.swap_remove(id)?;
        self.frameworks[&offer.holder.framework_id].offers.swap_remove(id);
        self.agents.known[&offer.holder.agent_id].offers.retain(|standing| standing != id);
        Some(offer)
    }

    pub(crate) fn return_offer(&mut self, id: &OfferId, refuse: Duration) {
        if let Some(Offer { holder, resources, .. }) = self.take_offer(id) {
            self.allocator.tell(Returned { holder, resources, refuse });
        }
    }

    pub(crate) fn rescind(&mut self, id: &OfferId) {
        if let Some(offer) = self.offers.get(id) {
            let rescind = event::Rescind { offer_id: id.clone() };
            self.frameworks[&offer.holder.framework_id]
                .send(Event { rescind: Some(rescind), ..event_of(Type::Rescind) });
            self.return_offer(id, Duration::ZERO);
        }
    }

    pub(crate) fn rescind_all_on(&mut self, agent: &AgentId) {
        self.agents.known[agent].offers.clone().iter().for_each(|offer| self.rescind(offer));
        self.rescind_inverse_offers_on(agent);
    }
}

/// For how long a call's filters refuse what it leaves. Like Mesos, we take nonsense for the default.
pub fn refusal(filters: Option<v1::Filters>) -> Duration {
    let seconds = filters.unwrap_or_default().refuse_seconds();
    duration::from_seconds(seconds).unwrap_or(DEFAULT_REFUSAL).min(LONGEST_REFUSAL)
}
