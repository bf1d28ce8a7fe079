//! The containerizer as an actor. It knows which containers there are, and starts their chains.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{LocalBoxFuture, join_all};
use isolator::{Isolation, Isolator, Limitation, Subject};
use process::{Context, Handle, Later, Map, Node, Pid, Recipient, Set, detach, message, time};
use protocol::{ContainerId, tags};
use provisioner::Provisioner;
use tokio::sync::SetOnce;

use crate::container::{Container, State};
use crate::destroy::Destroying;
use crate::docker::{Docker, Reach};
use crate::host::{Fetcher, Launcher, Premises};
use crate::launch::{Launching, Plan};
use crate::messages::{Attached, Destroy, Forget, Launch, Ready, Recover, RecoveryError, Terminate, Wait};
use crate::recovery::{self, Kept, Recovered};
use crate::{Config, LaunchError, Termination, nesting};

/// How long after its grace period a container may take to die of the launcher's own SIGKILL.
const KILL_SLACK: Duration = Duration::from_secs(5);

/// What a containerizer is built from.
pub struct Parts {
    pub launcher: Rc<dyn Launcher>,
    pub fetcher: Rc<dyn Fetcher>,
    pub premises: Rc<dyn Premises>,
    /// By name, in order of preparation.
    pub isolators: Vec<(String, Box<dyn Isolation>)>,
    pub root_filesystems: Box<dyn provisioner::Backend>,
    pub docker: Option<Docker>,
}

/// Everyone whom the chains call on.
pub(crate) struct Crew {
    pub cx: Context<Containerizer>,
    pub config: Config,
    pub launcher: Rc<dyn Launcher>,
    pub fetcher: Rc<dyn Fetcher>,
    pub premises: Rc<dyn Premises>,
    pub isolators: Vec<(String, Pid<Isolator>)>,
    pub provisioner: Pid<Provisioner>,
    pub docker: Option<Rc<Docker>>,
    /// Whoever hears of containers' addresses.
    pub watcher: SetOnce<Recipient<Attached>>,
    /// How many destroys have failed at their first try.
    pub destroy_errors: Cell<u64>,
    is_ready: SetOnce<()>,
}

pub struct Containerizer {
    pub(crate) crew: Rc<Crew>,
    pub(crate) containers: Map<ContainerId, Rc<Container>>,
    /// The children of each container that has any.
    nested: Map<ContainerId, Set<ContainerId>>,
    /// Those that isolators found as they recovered, before the containers were taken up.
    early_limitations: Vec<Limitation>,
}

struct Adopt(Recovered);
struct Forgotten(ContainerId);
message!(Adopt);
message!(Forgotten, about | it | tags!(it.0));

impl Containerizer {
    /// Starts a containerizer, with an actor for each isolator and one for the provisioner.
    pub fn spawn(
        node: &Node,
        config: Config,
        Parts { launcher, fetcher, premises, isolators, root_filesystems, docker }: Parts,
    ) -> Pid<Self> {
        let isolators = isolators.into_iter().map(|(name, isolation)| (Isolator::spawn(node, &name, isolation), name));
        let isolators = isolators.map(|(pid, name)| (name, pid)).collect();
        let provisioner = Provisioner::spawn(node, root_filesystems);
        node.spawn("containerizer", |cx| Self {
            crew: Rc::new(Crew {
                cx,
                config,
                launcher,
                fetcher,
                premises,
                isolators,
                provisioner,
                docker: docker.map(Rc::new),
                watcher: SetOnce::new(),
                destroy_errors: Cell::new(0),
                is_ready: SetOnce::new(),
            }),
            containers: Map::default(),
            nested: Map::default(),
            early_limitations: Vec::new(),
        })
    }

    fn add(&mut self, subject: Subject, is_standalone: bool, is_docker: bool, state: State) -> Rc<Container> {
        let parent = subject.id.parent().and_then(|parent| self.containers.get(&parent).cloned());
        let docker = self.crew.docker.clone().filter(|_| is_docker);
        let container = Rc::new(Container::new(subject, parent, docker, is_standalone, state));
        self.containers.insert(container.id().clone(), container.clone());
        if let Some(parent) = container.id().parent() {
            self.nested.entry(parent).or_default().insert(container.id().clone());
        }
        if is_standalone {
            detach(nesting::forget_in_time(self.crew.clone(), container.clone()));
        }
        container
    }

    /// The container is known from this call on, unless it is refused.
    pub(crate) fn launch(
        &mut self,
        subject: Subject,
        plan: Plan,
    ) -> impl Future<Output = Result<u32, LaunchError>> + use<> {
        let is_in_docker = self.is_in_docker(&subject.id);
        let choice = self.crew.docker.as_ref().map_or(Ok(false), |docker| docker.takes(&subject, &plan, is_in_docker));
        let admitted = self.place(subject, &plan);
        let admitted =
            admitted.map(|subject| self.add(subject, plan.is_standalone, choice == Ok(true), State::Provisioning));
        let crew = self.crew.clone();
        async move {
            let container = admitted?;
            let launching = Launching { crew: &crew, container: &container };
            let launched = match (choice, &container.docker) {
                (Err(unmet), _) => Err(unmet.into()),
                (Ok(_), Some(docker)) => Box::pin(launching.run_in(docker, plan)).await,
                (Ok(_), None) => launching.run(plan).await,
            };
            match &launched {
                Ok(_) => destroy_on_exit(&crew, container),
                Err(_) if container.doomed.is_cancelled() => return Err(LaunchError::Destroyed),
                Err(error) => {
                    container.launch_error.replace(Some(error.clone()));
                    crew.cx.pid().tell(Destroy(container.id().clone()));
                }
            }
            launched
        }
    }

    fn is_in_docker(&self, id: &ContainerId) -> bool {
        id.parent().and_then(|parent| self.containers.get(&parent)).is_some_and(|parent| parent.docker.is_some())
    }

    fn children(&self, id: &ContainerId) -> Vec<Rc<Container>> {
        self.nested.get(id).into_iter().flatten().map(|child| self.containers[child].clone()).collect()
    }

    pub(crate) fn destroy(&self, id: &ContainerId) {
        let Some(container) = self.containers.get(id).cloned() else { return };
        if container.transition(State::Destroying).is_err() {
            return;
        }
        container.backstop.take();
        let children = self.children(id);
        children.iter().for_each(|child| self.destroy(child.id()));
        let crew = self.crew.clone();
        detach(async move { Destroying { crew: &crew, container: &container, children }.run().await });
    }

    /// Children first. However often it is called, the launcher is told once: by the second time, the id could be
    /// another container's.
    pub(crate) fn forget(&self, id: &ContainerId) -> LocalBoxFuture<'static, ()> {
        self.destroy(id);
        let children = join_all(self.children(id).iter().map(|child| self.forget(child.id())));
        let (crew, container) = (self.crew.clone(), self.containers.get(id).cloned());
        Box::pin(async move {
            let Some(container) = container else { return };
            container.released.wait().await;
            children.await;
            let let_go = async || {
                crew.launcher.forget(container.id()).await;
                if let Some(docker) = &container.docker {
                    docker.forget(&container).await;
                }
                crew.cx.pid().tell(Forgotten(container.id().clone()));
            };
            container.forgotten.get_or_init(let_go).await;
        })
    }
}

/// Destroys a running container once its first process has ended.
fn destroy_on_exit(crew: &Crew, container: Rc<Container>) {
    let (exit, pid) = (crew.launcher.wait(container.id()), crew.cx.pid().clone());
    detach(async move {
        if container.doomed.run_until_cancelled(exit).await.is_some() {
            pid.tell(Destroy(container.id().clone()));
        }
    });
}

impl Handle<Recover> for Containerizer {
    fn handle(&mut self, Recover(wanted): Recover) -> Later<Result<Vec<(ContainerId, u32)>, RecoveryError>> {
        let crew = self.crew.clone();
        Later::new(async move {
            let recovered = recovery::recover(&crew, wanted).await?;
            for kept in recovered.wanted.iter().filter(|kept| kept.started.is_some()) {
                crew.announce_networks(&kept.subject).await;
            }
            let started =
                recovered.wanted.iter().filter_map(|kept| Some((kept.subject.id.clone(), kept.started?))).collect();
            // The agent is about to offer whatever orphans were using, so it waits for one try at destroying them.
            let orphans = recovered.orphans.clone();
            crew.cx.pid().tell(Adopt(recovered));
            join_all(orphans.iter().map(|id| crew.cx.pid().ask(Wait(id.clone())))).await;
            orphans.into_iter().for_each(|id| crew.cx.pid().tell(Forget(id)));
            Ok(started)
        })
    }
}

impl Handle<Adopt> for Containerizer {
    fn handle(&mut self, Adopt(Recovered { wanted, orphans, in_docker }): Adopt) {
        let orphans =
            orphans.into_iter().map(|id| Kept { subject: Subject { id, ..Subject::default() }, ..Kept::default() });
        let mut dead = Vec::new();
        for Kept { subject, is_standalone, started } in wanted.into_iter().chain(orphans) {
            let reach = if in_docker.contains(&subject.id) { Reach::Started } else { Reach::Nothing };
            let is_docker = reach == Reach::Started || subject.is_docker() || self.is_in_docker(&subject.id);
            let container = self.add(subject, is_standalone, is_docker, State::Running);
            container.reach.set(reach);
            container.started.set(started);
            match started {
                Some(_) => destroy_on_exit(&self.crew, container),
                None => dead.push(container.id().clone()),
            }
        }
        dead.iter().for_each(|id| self.destroy(id));
        let _ = self.crew.is_ready.set(());
        std::mem::take(&mut self.early_limitations).into_iter().for_each(|limitation| self.handle(limitation));
    }
}

impl Handle<Ready> for Containerizer {
    fn handle(&mut self, _: Ready) -> Later<()> {
        let crew = self.crew.clone();
        Later::new(async move { *crew.is_ready.wait().await })
    }
}

impl Handle<Launch> for Containerizer {
    fn handle(&mut self, Launch { subject, program, uris }: Launch) -> Later<Result<u32, LaunchError>> {
        Later::new(self.launch(subject, Plan { program, uris, ..Plan::default() }))
    }
}

impl Handle<Wait> for Containerizer {
    fn handle(&mut self, Wait(id): Wait) -> Later<Option<Arc<Termination>>> {
        let container = self.containers.get(&id).inspect(|container| _ = container.awaited.set(())).cloned();
        Later::new(async move { Some(container?.termination.wait().await.clone()) })
    }
}

impl Handle<Terminate> for Containerizer {
    fn handle(&mut self, Terminate(id, grace): Terminate) {
        let Some(container) = self.containers.get(&id).filter(|container| container.state() == State::Running) else {
            return self.destroy(&id);
        };
        self.crew.launcher.terminate(&id, grace);
        let due = time::deadline(grace.saturating_add(KILL_SLACK));
        if container.backstop.borrow().as_ref().is_none_or(|backstop| due < backstop.due()) {
            container.backstop.replace(Some(self.crew.cx.at(due, Destroy(id))));
        }
    }
}

impl Handle<Destroy> for Containerizer {
    fn handle(&mut self, Destroy(id): Destroy) {
        self.destroy(&id);
    }
}

impl Handle<Limitation> for Containerizer {
    fn handle(&mut self, limitation: Limitation) {
        match self.containers.get(&limitation.container) {
            Some(container) => {
                container.limitations.borrow_mut().push(limitation);
                self.destroy(container.id());
            }
            None if !self.crew.is_ready.initialized() => self.early_limitations.push(limitation),
            None => {}
        }
    }
}

impl Handle<Forget> for Containerizer {
    fn handle(&mut self, Forget(id): Forget) -> Later<()> {
        Later::new(self.forget(&id))
    }
}

impl Handle<Forgotten> for Containerizer {
    fn handle(&mut self, Forgotten(id): Forgotten) {
        self.containers.swap_remove(&id);
        if let Some(parent) = id.parent()
            && let Some(siblings) = self.nested.get_mut(&parent)
        {
            siblings.swap_remove(&id);
            if siblings.is_empty() {
                self.nested.swap_remove(&parent);
            }
        }
    }
}
