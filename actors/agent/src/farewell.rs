//! An agent that leaves on purpose: it ends all its tasks, with no word to their frameworks, and then halts.

use std::fmt;
use std::time::Duration;

use containerizer::messages::Forget;
use futures::future::join_all;
use process::{Handle, Timer, message, time};
use protocol::ContainerId;
use protocol::link::ToMaster;

use crate::Agent;

/// How long the master may take to note that we have left, and the containerizer to drop its last records.
const PATIENCE: Duration = Duration::from_secs(5);

/// Why an agent has left.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Farewell {
    /// It was asked to [`Retire`].
    Retired,
    /// It was started only to end what an earlier one had left running.
    CleanedUp,
    Dismissed {
        cause: String,
        is_gone: bool,
    },
}

impl fmt::Display for Farewell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Retired => write!(f, "it was asked to retire"),
            Self::CleanedUp => write!(f, "it was started with --recover=cleanup"),
            Self::Dismissed { cause, is_gone: false } => write!(f, "the master says {cause:?}"),
            Self::Dismissed { cause, is_gone: true } => {
                write!(f, "the master says {cause:?}; after one run with --recover=cleanup it can join as a new agent")
            }
        }
    }
}

pub struct Leaving {
    farewell: Farewell,
    /// Those that it had, once it has begun to end them.
    containers: Option<Vec<ContainerId>>,
    _master_deadline: Option<Timer>,
}

/// Unregisters, ends every task, and halts.
pub struct Retire;
struct MasterOverdue;
struct CheckIfEmpty;
struct Left(Farewell);

message!(Retire);
message!(MasterOverdue);
message!(CheckIfEmpty);
message!(Left);

impl Agent {
    /// The first reason counts.
    pub(crate) fn leave(&mut self, farewell: Farewell) {
        if farewell != Farewell::Retired || (self.leaving.is_none() && !self.session.is_registered()) {
            self.session.close();
        }
        if matches!(farewell, Farewell::Dismissed { is_gone: true, .. }) {
            self.save_gone(true);
        }
        if self.leaving.is_none() {
            tracing::warn!("ending every task and leaving: {farewell}");
            let deadline = self.session.is_registered().then(|| self.cx.after(PATIENCE, MasterOverdue));
            self.leaving = Some(Leaving { farewell, containers: None, _master_deadline: deadline });
            if self.recovery_time.is_some() {
                self.end_everything();
            }
        }
        self.check_if_empty();
    }

    pub(crate) fn end_everything(&mut self) {
        let of_executors = self.executors.values().map(|executor| &executor.record.container);
        let containers = self.runs.values().map(|run| &run.record.container).chain(of_executors).cloned().collect();
        if let Some(leaving) = &mut self.leaving {
            leaving.containers = Some(containers);
        }
        // It goes first, so that the master gives one reason for the loss of every task.
        self.session.send(ToMaster::Unregister);
        self.executors.keys().cloned().collect::<Vec<_>>().iter().for_each(|key| self.shut_down_executor(key, true));
        self.keys_where(|_| true).into_iter().for_each(|key| self.abandon_task(key));
        self.check_if_empty();
    }

    /// By a message, because the caller may have more to store.
    pub(crate) fn check_if_empty(&self) {
        if self.leaving.is_some() {
            self.cx.pid().tell(CheckIfEmpty);
        }
    }
}

impl Handle<Retire> for Agent {
    fn handle(&mut self, _: Retire) {
        self.leave(Farewell::Retired);
    }
}

impl Handle<MasterOverdue> for Agent {
    fn handle(&mut self, _: MasterOverdue) {
        self.session.close();
        self.check_if_empty();
    }
}

impl Handle<CheckIfEmpty> for Agent {
    fn handle(&mut self, _: CheckIfEmpty) {
        let is_empty = self.runs.is_empty() && self.executors.is_empty() && !self.session.is_registered();
        let Some(leaving) = self.leaving.as_mut().filter(|_| is_empty) else { return };
        let Some(containers) = leaving.containers.take() else { return };
        let (farewell, synced, containerizer) =
            (leaving.farewell.clone(), self.journal.synced(), self.containerizer.clone());
        self.cx.pipe(async move {
            synced.await;
            // What a failed destroy still holds is in the leak ledger, for the next start.
            let _ =
                time::within(PATIENCE, join_all(containers.into_iter().map(|id| containerizer.ask(Forget(id))))).await;
            Left(farewell)
        });
    }
}

impl Handle<Left> for Agent {
    fn handle(&mut self, Left(farewell): Left) {
        self.halt(Ok(farewell));
    }
}
