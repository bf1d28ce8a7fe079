//! Whether this master may act, and if not, who may.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use process::observer::{Delivery, Observer};
use process::time::Instant;
use protocol::v1::MasterInfo;

#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    Leader,
    Follower(Arc<MasterInfo>),
    /// None is known, or this master has won but may not act yet, or no longer.
    NoLeader,
}

/// The default is that of a master which is alone, and so always leads.
#[derive(Clone, Default)]
pub struct Leadership(Arc<Mutex<State>>);

#[derive(Default)]
enum State {
    #[default]
    Alone,
    Following(Option<Arc<MasterInfo>>),
    /// Once that moment has passed, the state never changes again.
    Leading {
        until: Instant,
    },
}

impl Leadership {
    pub(crate) fn undecided() -> Self {
        Self(Arc::new(Mutex::new(State::Following(None))))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn standing(&self) -> Standing {
        match &*self.state() {
            State::Alone => Standing::Leader,
            State::Leading { until } if Instant::now() < *until => Standing::Leader,
            State::Following(Some(leader)) => Standing::Follower(leader.clone()),
            State::Following(None) | State::Leading { .. } => Standing::NoLeader,
        }
    }

    pub fn is_leading(&self) -> bool {
        matches!(self.standing(), Standing::Leader)
    }

    /// Returns whether that is news.
    pub(crate) fn follow(&self, leader: Option<MasterInfo>) -> bool {
        let mut state = self.state();
        let is_news = matches!(&*state, State::Following(known) if known.as_deref() != leader.as_ref());
        if is_news {
            *state = State::Following(leader.map(Arc::new));
        }
        is_news
    }

    /// Begins a lease, or moves its end. One that has run out stays so, because messages may have been dropped since.
    pub(crate) fn lead(&self, until: Instant) {
        let mut state = self.state();
        if !state.has_lapsed() {
            *state = State::Leading { until };
        }
    }
}

impl State {
    fn has_lapsed(&self) -> bool {
        matches!(self, Self::Leading { until } if Instant::now() >= *until)
    }
}

/// A leader that was frozen wakes up with its sockets full. Its actors must not get to any of that before it exits.
impl Observer for Leadership {
    fn admit(&self, _: &Delivery<'_>) -> bool {
        !self.state().has_lapsed()
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;
    use std::time::Duration;

    use process::store::MemoryStore;
    use process::testing::{advance, on_node};
    use process::time;

    use super::*;
    use crate::{GetMetrics, Registrar};

    #[test]
    fn after_its_lease_a_master_handles_nothing_ever_again() {
        on_node(async |node| {
            let (leadership, lease) = (Leadership::undecided(), Duration::from_secs(1));
            node.observe(Rc::new(leadership.clone()));
            let actor = Registrar::spawn(&node, Rc::new(MemoryStore::default()));
            leadership.lead(time::deadline(lease));
            assert!(leadership.is_leading() && actor.ask(GetMetrics).await.is_ok());
            advance(lease).await;
            leadership.lead(time::deadline(lease));
            assert!(leadership.standing() == Standing::NoLeader && actor.ask(GetMetrics).await.is_err());
        });
    }
}
