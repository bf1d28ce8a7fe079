//! An event on its way to a scheduler.

use std::sync::Arc;

use protocol::v1::scheduler::Event;
use protocol::v1::scheduler::event::{self, Type};
use protocol::wire::{Encoding, Writer};
use protocol::{ExecutorId, Framework, v1};

use super::event_of;
use crate::snapshot::{Host, OfferView};

pub enum Notice {
    /// Spelt out, an offer takes two kilobytes, and a round can make one of every agent. So that is left until last.
    Offers(Arc<Framework>, Vec<Offered>),
    Other(Box<Event>),
}

pub struct Offered {
    pub(crate) view: OfferView,
    pub(crate) host: Arc<Host>,
    pub(crate) executor_ids: Vec<ExecutorId>,
}

impl Notice {
    pub fn into_event(self) -> Event {
        match self {
            Self::Offers(framework, offers) => {
                let offers = event::Offers { offers: spell_out(&framework, offers).collect() };
                Event { offers: Some(offers), ..event_of(Type::Offers) }
            }
            Self::Other(event) => *event,
        }
    }

    pub fn encode(self, encoding: Encoding) -> Vec<u8> {
        match self {
            Self::Offers(framework, offers) => {
                let fill = |out: &mut Writer| {
                    out.fields(&event_of(Type::Offers));
                    out.message("offers", |out| out.messages("offers", spell_out(&framework, offers)));
                };
                Writer::write::<Event>(encoding, fill).concat()
            }
            Self::Other(event) => encoding.encode(&*event),
        }
    }
}

fn spell_out(framework: &Framework, offers: Vec<Offered>) -> impl Iterator<Item = v1::Offer> {
    let spell = |Offered { view, host, executor_ids }| v1::Offer { executor_ids, ..view.to_wire(framework, &host) };
    offers.into_iter().map(spell)
}
