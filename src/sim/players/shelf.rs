//! The offers that a framework holds, by agent.

use std::collections::VecDeque;

use process::Map;
use process::time::Instant;
use protocol::{AgentId, OfferId, Quantities, Resources, v1};

use super::Shape;

#[derive(Default)]
pub struct Shelf {
    /// What an executor takes of an agent before any task can.
    pub overhead: Quantities,
    agents: Map<AgentId, Held>,
    agent_of: Map<OfferId, AgentId>,
    /// In order of time. An offer may have gone since.
    expiries: VecDeque<(Instant, OfferId)>,
}

#[derive(Default)]
pub struct Held {
    pub offers: Vec<OfferId>,
    /// What each of them has.
    parts: Vec<Resources>,
    /// What is there for tasks.
    quantities: Quantities,
    pub model: Option<String>,
}

impl Held {
    pub fn resources(&self) -> Resources {
        self.parts.iter().sum()
    }

    pub fn fits(&self, shape: &Shape) -> bool {
        shape.fits(&self.quantities, self.model.as_deref())
    }

    fn recount(&mut self, overhead: &Quantities) {
        let all = self.resources().filter(|kind| kind.disk.is_none()).quantities();
        self.quantities = Some(all).filter(|all| all.contains(overhead)).unwrap_or_default();
        self.quantities -= overhead;
    }
}

impl Shelf {
    pub fn new(overhead: Quantities) -> Self {
        Self { overhead, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.agents.len()
    }

    pub fn get(&self, agent: &AgentId) -> Option<&Held> {
        self.agents.get(agent)
    }

    pub fn put(&mut self, offer: v1::Offer) -> AgentId {
        let held = self.agents.entry(offer.agent_id.clone()).or_default();
        held.offers.push(offer.id.clone());
        held.parts.push(Resources::from_wire(&offer.resources).unwrap_or_default());
        held.model = offer
            .attributes
            .into_iter()
            .find(|attribute| attribute.name == "model")
            .and_then(|model| Some(model.text?.value));
        held.recount(&self.overhead);
        self.agent_of.insert(offer.id, offer.agent_id.clone());
        offer.agent_id
    }

    pub fn first_fit(&self, shape: &Shape) -> Option<AgentId> {
        self.agents.iter().find(|(_, held)| held.fits(shape)).map(|(agent, _)| agent.clone())
    }

    pub fn take(&mut self, agent: &AgentId) -> Option<Held> {
        let held = self.agents.swap_remove(agent)?;
        held.offers.iter().for_each(|offer| drop(self.agent_of.swap_remove(offer)));
        Some(held)
    }

    pub fn rescind(&mut self, offer: &OfferId) {
        let Some(agent) = self.agent_of.swap_remove(offer) else { return };
        let held = &mut self.agents[&agent];
        if let Some(place) = held.offers.iter().position(|own| own == offer) {
            drop((held.offers.remove(place), held.parts.remove(place)));
        }
        held.recount(&self.overhead);
        if held.offers.is_empty() {
            self.agents.swap_remove(&agent);
        }
    }

    /// Calls must come in order of `until`.
    pub fn keep_until(&mut self, agent: &AgentId, until: Instant) {
        self.expiries
            .extend(self.agents.get(agent).and_then(|held| held.offers.last()).map(|offer| (until, offer.clone())));
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        self.expiries.front().map(|(until, _)| *until)
    }

    pub fn take_expired(&mut self, now: Instant) -> Vec<OfferId> {
        let mut offers = Vec::new();
        while let Some((_, offer)) = self.expiries.pop_front_if(|(until, _)| *until <= now) {
            let held = self.agent_of.get(&offer).cloned().and_then(|agent| self.take(&agent));
            offers.extend(held.into_iter().flat_map(|held| held.offers));
        }
        offers
    }
}
