//! Inverse offers ask each framework that holds anything on a scheduled machine whether it can give that up in time.

use std::time::Duration;

use process::{Handle, Set, Timer, message};
use protocol::v1::allocator::InverseOfferStatus;
use protocol::v1::allocator::inverse_offer_status::Status;
use protocol::v1::scheduler::Event;
use protocol::v1::scheduler::event::{self, Type};
use protocol::{AgentId, FrameworkId, OfferId, tags, v1};

use super::Maintenance;
use crate::frameworks::event_of;
use crate::offers::refusal;
use crate::{Master, take_next};

/// Where one framework stands on the maintenance of one agent.
#[derive(Default)]
pub(super) struct Notice {
    stage: Stage,
    pub answer: Option<InverseOfferStatus>,
}

#[derive(Default)]
enum Stage {
    /// It is asked as soon as it holds anything there, and can hear.
    #[default]
    Due,
    Asked {
        id: OfferId,
        _timeout: Option<Timer>,
    },
    Resting {
        _until: Timer,
    },
}

struct InverseOfferTimedOut(OfferId);
struct AskAgain(AgentId, FrameworkId);

message!(InverseOfferTimedOut, about | it | tags!(it.0));
message!(AskAgain, about | it | tags!(it.0, it.1));

impl Maintenance {
    /// Its inverse offers must have been rescinded.
    pub fn forget_answers_about(&mut self, agent: &AgentId) {
        self.notices.swap_remove(agent);
    }

    pub fn forget_answers_of(&mut self, framework: &FrameworkId) {
        self.inverse_offers.retain(|_, (_, asked)| asked != framework);
        self.notices.values_mut().for_each(|notices| drop(notices.swap_remove(framework)));
    }

    /// A scheduler that has gone or been replaced cannot answer what it was asked, and its refusals go with it.
    pub fn start_afresh_with(&mut self, framework: &FrameworkId) {
        self.inverse_offers.retain(|_, (_, asked)| asked != framework);
        self.notices_to(framework).for_each(|notice| notice.stage = Stage::Due);
    }

    fn notices_to(&mut self, framework: &FrameworkId) -> impl Iterator<Item = &mut Notice> {
        self.notices.values_mut().filter_map(move |notices| notices.get_mut(framework))
    }
}

impl Master {
    /// To each framework that is due one about this agent.
    pub(crate) fn send_inverse_offers(&mut self, agent_id: &AgentId) {
        let agent = &self.agents.known[agent_id];
        if agent.unavailability.is_none() || !self.agents.is_active(agent_id) {
            return;
        }
        let holders: Set<_> = (agent.tasks.iter().map(|(framework_id, _)| framework_id))
            .chain(agent.live_executors().map(|executor| &executor.framework_id))
            .chain(agent.offers.iter().map(|id| &self.offers[id].holder.framework_id))
            .filter(|id| self.frameworks[*id].is_active())
            .cloned()
            .collect();
        for framework_id in holders {
            let notices = self.maintenance.notices.entry(agent_id.clone()).or_default();
            let notice = notices.entry(framework_id.clone()).or_default();
            if !matches!(notice.stage, Stage::Due) {
                continue;
            }
            let id = OfferId::from(format!("{}-O{}", self.info.id, take_next(&mut self.serials.offer)));
            let timeout = self.config.offer_timeout.map(|limit| self.cx.after(limit, InverseOfferTimedOut(id.clone())));
            notice.stage = Stage::Asked { id: id.clone(), _timeout: timeout };
            let inverse_offers = vec![self.inverse_offer(&id, agent_id, &framework_id)];
            let inverse_offers = Some(event::InverseOffers { inverse_offers });
            self.frameworks[&framework_id].send(Event { inverse_offers, ..event_of(Type::InverseOffers) });
            self.maintenance.inverse_offers.insert(id, (agent_id.clone(), framework_id));
        }
    }

    /// Ends a framework's refusals, and asks it about all that it holds. For when it subscribes or revives.
    pub(crate) fn renew_inverse_offers(&mut self, framework_id: &FrameworkId) {
        if self.maintenance.plan.windows.is_empty() {
            return;
        }
        let resting = self.maintenance.notices_to(framework_id).filter(|it| matches!(it.stage, Stage::Resting { .. }));
        resting.for_each(|notice| notice.stage = Stage::Due);
        let scheduled = self.agents.known.iter().filter(|(_, agent)| agent.unavailability.is_some());
        scheduled.map(|(id, _)| id.clone()).collect::<Vec<_>>().iter().for_each(|id| self.send_inverse_offers(id));
    }

    fn inverse_offer(&self, id: &OfferId, agent_id: &AgentId, framework_id: &FrameworkId) -> v1::InverseOffer {
        let agent = &self.agents.known[agent_id];
        v1::InverseOffer {
            id: id.clone(),
            url: Some(agent.host.url.clone()),
            framework_id: framework_id.clone(),
            agent_id: Some(agent_id.clone()),
            unavailability: agent.unavailability.unwrap_or_default(),
            // None stands for all.
            resources: Vec::new(),
        }
    }

    pub(crate) fn standing_inverse_offers(&self) -> Vec<v1::InverseOffer> {
        let standing = self.maintenance.inverse_offers.iter();
        standing.map(|(id, (agent_id, framework_id))| self.inverse_offer(id, agent_id, framework_id)).collect()
    }

    /// An answer is only a hint to the operator. The framework is asked again when its filter runs out.
    pub(crate) fn answer_inverse_offers(
        &mut self,
        framework_id: &FrameworkId,
        ids: &[OfferId],
        status: Status,
        filters: Option<v1::Filters>,
    ) {
        let (framework_id, timestamp) = (framework_id.clone(), self.now().into());
        let answer = InverseOfferStatus { status: status.into(), framework_id, timestamp };
        for id in ids {
            let is_own =
                self.maintenance.inverse_offers.get(id).is_some_and(|(_, asked)| *asked == answer.framework_id);
            if is_own && let Some(notice) = self.let_rest(id, refusal(filters)) {
                notice.answer = Some(answer.clone());
            }
        }
    }

    fn let_rest(&mut self, id: &OfferId, time: Duration) -> Option<&mut Notice> {
        let (agent_id, framework_id) = self.maintenance.inverse_offers.swap_remove(id)?;
        let notice = self.maintenance.notices.get_mut(&agent_id)?.get_mut(&framework_id)?;
        // With no rest at all, a framework that answers at once would spin the master.
        let until = self.cx.after(time.max(self.config.allocator.interval), AskAgain(agent_id, framework_id));
        notice.stage = Stage::Resting { _until: until };
        Some(notice)
    }

    pub(crate) fn rescind_inverse_offers_on(&mut self, agent_id: &AgentId) {
        for (framework_id, notice) in self.maintenance.notices.get_mut(agent_id).into_iter().flatten() {
            if let Stage::Asked { id, .. } = &notice.stage {
                self.maintenance.inverse_offers.swap_remove(id);
                self.frameworks[framework_id].send(rescission(id.clone()));
                notice.stage = Stage::Due;
            }
        }
    }
}

fn rescission(inverse_offer_id: OfferId) -> Event {
    let rescind_inverse_offer = Some(event::RescindInverseOffer { inverse_offer_id });
    Event { rescind_inverse_offer, ..event_of(Type::RescindInverseOffer) }
}

impl Handle<InverseOfferTimedOut> for Master {
    fn handle(&mut self, InverseOfferTimedOut(id): InverseOfferTimedOut) {
        if let Some((_, framework_id)) = self.maintenance.inverse_offers.get(&id) {
            self.frameworks[framework_id].send(rescission(id.clone()));
            self.let_rest(&id, Duration::ZERO);
        }
    }
}

impl Handle<AskAgain> for Master {
    fn handle(&mut self, AskAgain(agent_id, framework_id): AskAgain) {
        // The notice holds the timer, so it is still there.
        self.maintenance.notices[&agent_id][&framework_id].stage = Stage::Due;
        self.send_inverse_offers(&agent_id);
    }
}
