//! One container's state, which the actor shares with the launch and destroy chains that it has started.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{LocalBoxFuture, Shared, ready};
use isolator::{Limitation, Subject};
use process::Timer;
use process::trace::Tags;
use protocol::{ContainerId, tags};
use tokio::sync::{Mutex, Notify, OnceCell, SetOnce};
use tokio_util::sync::CancellationToken;

use crate::docker::{Docker, Reach};
use crate::leaks::Remains;
use crate::{LaunchError, Termination};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Provisioning,
    Preparing,
    Isolating,
    Fetching,
    Running,
    Destroying,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Provisioning => "provisioning",
            Self::Preparing => "preparing",
            Self::Isolating => "isolating",
            Self::Fetching => "fetching",
            Self::Running => "running",
            Self::Destroying => "destroying",
        }
    }
}

pub struct Container {
    id: ContainerId,
    /// As of the last update.
    pub subject: RefCell<Arc<Subject>>,
    pub parent: Option<Rc<Container>>,
    /// If it is a Docker container, or a command inside one.
    pub docker: Option<Rc<Docker>>,
    pub reach: Cell<Reach>,
    pub is_standalone: bool,
    state: Cell<State>,
    state_changed: Notify,
    /// Resolves when the launch stage that was last begun is over.
    stage: RefCell<Shared<LocalBoxFuture<'static, ()>>>,
    /// Cancelled when the destroy begins.
    pub doomed: CancellationToken,
    pub started: Cell<Option<u32>>,
    /// Held during an update, so that the isolators get one at a time.
    pub updating: Mutex<()>,
    pub launch_error: RefCell<Option<LaunchError>>,
    pub limitations: RefCell<Vec<Limitation>>,
    /// Destroys the container if a kill has not ended it in time.
    pub backstop: RefCell<Option<Timer>>,
    pub termination: SetOnce<Arc<Termination>>,
    /// What a failed destroy has left.
    pub remains: Remains,
    /// Set when nothing is left, which a failed destroy puts off until a retry succeeds.
    pub released: SetOnce<()>,
    /// Set once anybody has asked for the termination.
    pub awaited: SetOnce<()>,
    /// Filled when the launcher has let go of it.
    pub forgotten: OnceCell<()>,
}

impl Container {
    pub fn new(
        subject: Subject,
        parent: Option<Rc<Self>>,
        docker: Option<Rc<Docker>>,
        is_standalone: bool,
        state: State,
    ) -> Self {
        Self {
            id: subject.id.clone(),
            subject: RefCell::new(Arc::new(subject)),
            parent,
            docker,
            reach: Cell::default(),
            is_standalone,
            state: Cell::new(state),
            state_changed: Notify::new(),
            stage: RefCell::new(ready(()).boxed_local().shared()),
            doomed: CancellationToken::new(),
            started: Cell::new(None),
            updating: Mutex::new(()),
            launch_error: RefCell::default(),
            limitations: RefCell::default(),
            backstop: RefCell::default(),
            termination: SetOnce::new(),
            remains: Remains::default(),
            released: SetOnce::new(),
            awaited: SetOnce::new(),
            forgotten: OnceCell::new(),
        }
    }

    pub fn id(&self) -> &ContainerId {
        &self.id
    }

    pub fn subject(&self) -> Arc<Subject> {
        self.subject.borrow().clone()
    }

    /// Its own, and then those of the containers that it is nested in, which end it too.
    pub fn all_limitations(&self) -> Vec<Limitation> {
        let lineage = std::iter::successors(Some(self), |container| container.parent.as_deref());
        lineage.flat_map(|container| container.limitations.borrow().clone()).collect()
    }

    pub fn tags(&self) -> Tags {
        tags!(self.id())
    }

    pub fn state(&self) -> State {
        self.state.get()
    }

    /// Resolves once the container is in this state or a later one, as every container is in the end.
    pub async fn reached(&self, state: State) {
        while self.state() < state {
            self.state_changed.notified().await;
        }
    }

    /// The only way in which the state changes. It fails once the destroy has begun.
    pub fn transition(&self, next: State) -> Result<(), LaunchError> {
        if self.state() == State::Destroying {
            return Err(LaunchError::Destroyed);
        }
        debug_assert!(self.state() <= next);
        self.state.set(next);
        self.state_changed.notify_waiters();
        if next == State::Destroying {
            self.doomed.cancel();
        }
        Ok(())
    }

    /// Enters a launch stage, which a destroy will wait for until the returned token is dropped.
    pub fn begin(&self, stage: State) -> Result<oneshot::Sender<()>, LaunchError> {
        self.transition(stage)?;
        let (token, over) = oneshot::channel();
        *self.stage.borrow_mut() = over.map(drop).boxed_local().shared();
        Ok(token)
    }

    pub fn stage_over(&self) -> impl Future<Output = ()> + use<> {
        self.stage.borrow().clone()
    }
}
