//! The table of offers.

use master::snapshot::OfferView;
use serde_json::{Value, json};

use super::listing::{self, Key, Row};
use super::{Place, Query, Scene, amounts};
use crate::api::ApiError;

/// In seconds. Frameworks answer in far less, so an offer that is older keeps its resources from everybody else.
const LONG_HELD: f64 = 60.0;

pub fn place(OfferView { holder, .. }: &OfferView) -> Place<'_> {
    Place { framework: &holder.framework_id, role: &holder.role, agent: &holder.agent_id }
}

pub fn standing(offer: &OfferView, scene: &Scene<'_>) -> &'static str {
    if scene.snapshot.taken.seconds() - offer.made.seconds() > LONG_HELD { "stale" } else { "fresh" }
}

pub fn list(scene: &Scene<'_>, query: &Query) -> Result<Value, ApiError> {
    let offers = scene.snapshot.offers.iter().filter(|offer| place(offer).is_within(query));
    listing::page(offers.map(|offer| Listed(offer, scene)), query)
}

struct Listed<'a>(&'a OfferView, &'a Scene<'a>);

impl Row for Listed<'_> {
    const ORDER: &'static str = "made";

    fn state(&self) -> &'static str {
        standing(self.0, self.1)
    }

    fn texts(&self, look_in: &mut impl FnMut(&str)) {
        let (Self(offer, scene), Place { framework, role, agent }) = (self, place(self.0));
        [offer.id.as_str(), scene.framework_name(framework), role.as_str(), scene.host(agent)]
            .into_iter()
            .for_each(look_in);
    }

    fn key(&self, column: &str) -> Option<Key<'_>> {
        let (Self(offer, scene), Place { framework, role, agent }) = (self, place(self.0));
        Some(match column {
            "framework" => Key::Text(scene.framework_name(framework)),
            "role" => Key::Text(role.as_str()),
            "host" => Key::Text(scene.host(agent)),
            "made" => Key::Number(offer.made.seconds()),
            "cpus" | "mem" | "disk" | "gpus" => Key::Number(offer.resources.amount(column).to_f64()),
            _ => return None,
        })
    }

    fn to_json(&self) -> Value {
        let (Self(offer, scene), Place { framework, role, agent }) = (self, place(self.0));
        json!({
            "id": offer.id,
            "state": self.state(),
            "made": offer.made.seconds(),
            "resources": amounts(&offer.resources.quantities()),
            "role": role,
            "framework_id": framework,
            "framework": scene.framework_name(framework),
            "agent_id": agent,
            "host": scene.host(agent),
        })
    }
}
