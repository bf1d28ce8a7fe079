//! The agent's link to the master: dialling, registering, and noticing that it has gone quiet.

use std::rc::Rc;
use std::time::Duration;

use futures::channel::{mpsc, oneshot};
use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt};
use process::link::{Dialer, Link, LinkEvent, Outbox, Parcel};
use process::time::{self, Backoff};
use process::trace::{self, Tags};
use process::{Guard, Handle, Map, Message, Node, Timer, message};
use protocol::AgentId;
use protocol::link::{Registration, ToAgent, ToMaster};

use crate::{Agent, AgentError, Config, Farewell};

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(60);
/// Executors' messages are dropped while so many others wait for the master.
const BUSY: usize = 1000;
const LONGEST_BACKOFF: Duration = Duration::from_secs(15);

pub struct Session {
    master: Rc<dyn Dialer<ToMaster, ToAgent>>,
    incarnation: String,
    first_backoff: Backoff,
    backoff: Backoff,
    /// Counts links, so that what an old one had queued in the mailbox is ignored.
    generation: u64,
    line: Option<Line>,
    /// The next try, or while there is a link, when to give up on it.
    alarm: Option<Timer>,
}

struct Line {
    /// For pongs, which wait for nothing.
    direct: Outbox<ToMaster>,
    queue: mpsc::UnboundedSender<Outgoing>,
    /// Holds the queue back, behind the registration, until that is answered.
    awaiting_answer: Option<oneshot::Sender<()>>,
    /// Each barrier in the queue holds a clone.
    barriers: Rc<()>,
    silence_limit: Duration,
    _tasks: [Guard; 2],
}

enum Outgoing {
    Message(Parcel<ToMaster>),
    Barrier(LocalBoxFuture<'static, ()>),
}

impl Session {
    pub fn new(node: &Node, config: &Config, master: Rc<dyn Dialer<ToMaster, ToAgent>>) -> Self {
        let backoff = Backoff::new(
            config.registration_backoff.max(Duration::from_millis(10)),
            LONGEST_BACKOFF.max(config.registration_backoff),
        );
        let incarnation = node.uuid().to_string();
        Self { master, incarnation, first_backoff: backoff, backoff, generation: 0, line: None, alarm: None }
    }

    pub fn is_registered(&self) -> bool {
        self.line.as_ref().is_some_and(|line| line.awaiting_answer.is_none())
    }

    /// Without a link the message is dropped: the next registration tells the master everything.
    pub fn send(&self, message: ToMaster) {
        self.enqueue(Outgoing::Message(Parcel { cause: trace::current(), message }));
    }

    /// For what may be lost. Returns whether it is on its way.
    pub fn send_unless_busy(&self, message: ToMaster) -> bool {
        let has_room = self.line.as_ref().is_some_and(|line| line.queue.len() + line.direct.backlog() < BUSY);
        has_room.then(|| self.send(message)).is_some()
    }

    /// Whatever is sent after this waits for `event`.
    pub fn hold_until(&self, event: impl Future<Output = ()> + 'static) {
        let barrier = self.line.as_ref().map(|line| line.barriers.clone());
        self.enqueue(Outgoing::Barrier(event.map(|()| drop(barrier)).boxed_local()));
    }

    pub fn is_held(&self) -> bool {
        self.line.as_ref().is_some_and(|line| Rc::strong_count(&line.barriers) > 1)
    }

    fn enqueue(&self, outgoing: Outgoing) {
        self.line.as_ref().map(|line| line.queue.unbounded_send(outgoing));
    }

    pub fn close(&mut self) {
        self.generation += 1;
        (self.line, self.alarm) = (None, None);
    }
}

async fn deliver(mut queue: mpsc::UnboundedReceiver<Outgoing>, outbox: Outbox<ToMaster>) {
    while let Some(outgoing) = queue.next().await {
        match outgoing {
            Outgoing::Message(parcel) => outbox.forward(parcel),
            Outgoing::Barrier(event) => event.await,
        }
    }
}

struct Dial;
struct Dialled(u64, std::io::Result<Link<ToMaster, ToAgent>>);
struct MasterSilent;
struct FromMaster(u64, LinkEvent<ToAgent>);
message!(Dial);
message!(Dialled);
message!(MasterSilent);

impl Message for FromMaster {
    type Reply = ();

    fn name(&self) -> &'static str {
        if let LinkEvent::Message(message) = &self.1 { message.name() } else { "MasterExited" }
    }

    fn tags(&self) -> Tags {
        if let LinkEvent::Message(message) = &self.1 { message.tags() } else { Tags::default() }
    }
}

impl Agent {
    pub(crate) fn connect(&mut self) {
        let (dial, generation) = (self.session.master.dial(), self.session.generation);
        self.cx.pipe(async move {
            let link = time::within(DIAL_TIMEOUT, dial).await.unwrap_or_else(|late| Err(std::io::Error::other(late)));
            Dialled(generation, link)
        });
    }

    pub(crate) fn reconnect(&mut self, cause: impl std::fmt::Display) {
        if self.leaving.is_some() {
            self.session.close();
            return self.check_if_empty();
        }
        let delay = self.cx.node().jitter(self.session.backoff.next_delay());
        tracing::warn!("no link to the master: {cause}; trying again in {delay:.1?}");
        self.session.close();
        self.session.alarm = Some(self.cx.after(delay, Dial));
    }

    fn registration(&self) -> Registration {
        let records = || self.runs.values().map(|run| &run.record);
        let operations = || self.operations.values().map(|tracked| &tracked.operation);
        let executors = || self.executors.values().map(|executor| &executor.record);
        let frameworks = (records().map(|record| &record.framework))
            .chain(executors().map(|record| &record.framework))
            .chain(operations().flat_map(|operation| &operation.framework));
        let frameworks: Map<_, _> = frameworks.map(|framework| (&framework.id, framework)).collect();
        Registration {
            info: self.info.clone(),
            incarnation: self.session.incarnation.clone(),
            address: self.config.address,
            total: self.total.clone(),
            operations: operations().cloned().collect(),
            providers: self.config.providers.iter().map(|(info, _)| info.clone()).collect(),
            withheld: self.withheld(),
            executors: Some(executors().map(|record| (record.executor.clone(), record.is_abandoned)).collect()),
            frameworks: frameworks.into_values().cloned().collect(),
            tasks: records().map(|record| record.task.clone()).collect(),
            can_drain: true,
            abandoned: records().filter(|record| record.is_abandoned).map(|record| record.task.key()).collect(),
        }
    }

    fn registered(&mut self, agent_id: AgentId, silence_limit: Duration) {
        tracing::info!("registered as agent {agent_id}");
        self.session.backoff = self.session.first_backoff;
        if let Some(line) = &mut self.session.line {
            (line.awaiting_answer, line.silence_limit) = (None, silence_limit);
        }
        self.info.id = Some(agent_id);
        self.save_gone(false);
        self.save_identity();
        self.expect_ping();
        self.resend_updates(|_| true);
        self.resend_outcomes(|_| true);
    }

    fn expect_ping(&mut self) {
        // A little over the limit, so that a master that pings exactly that often is not given up on.
        let limit = self.session.line.as_ref().map(|line| line.silence_limit.saturating_add(line.silence_limit / 8));
        self.session.alarm = limit.map(|limit| self.cx.after(limit, MasterSilent));
    }
}

impl Handle<Dial> for Agent {
    fn handle(&mut self, _: Dial) {
        self.connect();
    }
}

impl Handle<Dialled> for Agent {
    fn handle(&mut self, Dialled(generation, link): Dialled) {
        let Link { outbox, inbox } = match link {
            _ if generation != self.session.generation => return,
            Ok(link) => link,
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                return self.halt(Err(AgentError::Refused(error.to_string())));
            }
            Err(error) => return self.reconnect(error),
        };
        let ((queue, queued), (awaiting_answer, answered)) = (mpsc::unbounded(), oneshot::channel());
        let tasks = [
            process::spawn(deliver(queued, outbox.clone())),
            self.cx.attach(inbox, move |event| FromMaster(generation, event)),
        ];
        let (awaiting_answer, silence_limit) = (Some(awaiting_answer), REGISTRATION_TIMEOUT);
        self.session.line = Some(Line {
            direct: outbox,
            queue,
            awaiting_answer,
            barriers: Rc::default(),
            silence_limit,
            _tasks: tasks,
        });
        self.session.hold_until(self.journal.synced());
        self.session.send(ToMaster::Register(Box::new(self.registration())));
        self.session.hold_until(answered.map(drop));
        self.expect_ping();
    }
}

impl Handle<MasterSilent> for Agent {
    fn handle(&mut self, _: MasterSilent) {
        self.reconnect("it has gone silent");
    }
}

impl Handle<FromMaster> for Agent {
    fn handle(&mut self, FromMaster(generation, event): FromMaster) {
        let message = match event {
            _ if generation != self.session.generation => return,
            LinkEvent::Message(message) => message,
            LinkEvent::Exited => return self.reconnect("it closed the connection"),
        };
        match message {
            ToAgent::Registered { agent_id, silence_limit } => self.registered(agent_id, silence_limit),
            ToAgent::Refused { cause } => self.halt(Err(AgentError::Refused(cause))),
            ToAgent::Dismissed { cause, is_gone } => self.leave(Farewell::Dismissed { cause, is_gone }),
            // The master is about to write off whatever it still asks for.
            _ if self.leaving.is_some() => {}
            ToAgent::Drain(config) => self.drain(config),
            ToAgent::Ping => {
                self.session.line.iter().for_each(|line| line.direct.send(ToMaster::Pong));
                self.expect_ping();
            }
            ToAgent::Run(run) => self.run_task(*run),
            ToAgent::Kill { framework_id, task_id, grace } => self.kill_task(&(framework_id, task_id), grace),
            ToAgent::Abandon { framework_id, task_id } => self.abandon_task((framework_id, task_id)),
            ToAgent::Acknowledge { framework_id, task_id, uuid } => self.acknowledge(&(framework_id, task_id), &uuid),
            ToAgent::Assign(framework, assignment) => self.assign(&framework, *assignment),
            ToAgent::ShutDown { executor, is_abandoned } => self.shut_down_executor(&executor, is_abandoned),
            ToAgent::Message(executor, data) => self.pass_message_on(&executor, data),
            ToAgent::Apply(operation) => self.apply(*operation),
            ToAgent::AcknowledgeOperation(key) => self.acknowledge_operation(key),
            ToAgent::FrameworkUpdated(framework) => self.update_framework(&framework),
        }
    }
}
