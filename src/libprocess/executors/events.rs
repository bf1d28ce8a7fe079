//! An executor's events, as the messages that its driver takes.

use std::pin::pin;

use futures::{Stream, StreamExt};
use protocol::v1::executor::{Event, event};
use protocol::{AgentId, ExecutorKey, v0, v1};

use crate::libprocess::message::Named;
use crate::libprocess::pid::AGENT;
use crate::libprocess::post::{Peer, Post};

/// Old drivers require a scheduler's pid with each task, though none uses it.
const NOBODY: &str = "@0.0.0.0:0";

pub struct Relay<'a> {
    post: &'a Post,
    executor: Peer,
    key: &'a ExecutorKey,
    /// Whether it registered before the agent restarted.
    is_return: bool,
    /// This and the next are known from the first event on.
    agent_id: AgentId,
    framework: v1::FrameworkInfo,
}

impl<'a> Relay<'a> {
    pub fn new(post: &'a Post, executor: Peer, key: &'a ExecutorKey, is_return: bool) -> Self {
        Self { post, executor, key, is_return, agent_id: AgentId::default(), framework: v1::FrameworkInfo::default() }
    }

    pub async fn run(mut self, events: impl Stream<Item = Event>) {
        let mut events = pin!(events);
        while let Some(event) = events.next().await {
            self.pass_on(event).await;
        }
    }

    async fn pass_on(&mut self, event: Event) {
        let ((framework_id, executor_id), agent_id) = (self.key.clone(), self.agent_id.clone());
        match event {
            Event { subscribed: Some(subscribed), .. } => self.welcome(subscribed).await,
            Event { launch: Some(event::Launch { task }), .. } => self.launch(task).await,
            // No message carries a group.
            Event { launch_group: Some(event::LaunchGroup { task_group }), .. } => {
                for task in task_group.tasks {
                    self.launch(task).await;
                }
            }
            Event { kill: Some(event::Kill { task_id, kill_policy }), .. } => {
                self.send(v0::KillTaskMessage { framework_id, task_id, kill_policy }).await;
            }
            Event { acknowledged: Some(event::Acknowledged { task_id, uuid }), .. } => {
                self.send(v0::StatusUpdateAcknowledgementMessage { agent_id, framework_id, task_id, uuid }).await;
            }
            Event { message: Some(event::Message { data }), .. } => {
                self.send(v0::FrameworkToExecutorMessage { agent_id, framework_id, executor_id, data }).await;
            }
            _ if event.r#type() == event::Type::Shutdown => self.send(v0::ShutdownExecutorMessage {}).await,
            _ => {}
        }
    }

    async fn welcome(&mut self, subscribed: event::Subscribed) {
        let event::Subscribed { executor_info, framework_info, agent_info, .. } = subscribed;
        let v1::AgentInfo { hostname, port, resources, attributes, id, domain } = agent_info;
        let (framework_id, agent_id) = (self.key.0.clone(), id.clone().unwrap_or_default());
        let agent_info = v0::AgentInfo { hostname, port, resources, attributes, id, domain, checkpoint: Some(true) };
        (self.agent_id, self.framework) = (agent_id.clone(), framework_info.clone());
        if self.is_return {
            self.send(v0::ExecutorReregisteredMessage { agent_id, agent_info }).await;
        } else {
            self.send(v0::ExecutorRegisteredMessage {
                executor_info,
                framework_id,
                framework_info,
                agent_id,
                agent_info,
            })
            .await;
        }
    }

    async fn launch(&mut self, task: v1::TaskInfo) {
        let (framework_id, framework) = (Some(self.key.0.clone()), self.framework.clone());
        self.send(v0::RunTaskMessage { framework_id, framework, pid: Some(NOBODY.to_owned()), task }).await;
    }

    /// A driver registers once, and does not notice that our connection has closed. So we open another.
    async fn send(&mut self, message: impl Named) {
        if self.executor.has_exited()
            && let Ok(again) = self.post.peer(AGENT, &self.executor.to)
        {
            self.executor = again;
        }
        self.executor.send(message).await;
    }
}
