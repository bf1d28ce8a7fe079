//! A subscriber's first state and its later events come to the master's state.

use std::collections::{BTreeMap, BTreeSet};

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use process::runtime::settle;
use protocol::authorization::Caller;
use protocol::v1::master::response::{GetState, get_frameworks::Framework};
use protocol::v1::master::{Call, Event, call::Type};
use protocol::v1::{self, TaskState};
use protocol::{AgentId, FrameworkId, TaskKey};

use super::Breach;
use super::books::ensure;
use crate::api::{MasterApi, Operated};

/// All that the stream tells of.
#[derive(Debug, Default, PartialEq)]
struct Picture {
    agents: BTreeSet<AgentId>,
    /// With whether each is active, and connected.
    frameworks: BTreeMap<FrameworkId, (v1::FrameworkInfo, bool, bool)>,
    /// Those that hold resources.
    tasks: BTreeMap<TaskKey, TaskState>,
}

/// A subscriber, which subscribes again when its master has gone.
#[derive(Default)]
pub struct Mirror(Option<(Picture, BoxStream<'static, Event>)>);

async fn operate(master: &MasterApi, kind: Type) -> Option<Operated> {
    master.operate(&Caller::default(), Call { r#type: Some(kind.into()), ..Call::default() }).await.ok()
}

impl Mirror {
    /// Returns how many tasks the state had, the ended ones too.
    pub async fn check(&mut self, master: &MasterApi) -> Result<usize, Breach> {
        settle().await;
        let Some(Operated::Answered(answer)) = operate(master, Type::GetState).await else { return Ok(0) };
        let state = answer.finish().ok().and_then(|response| response.get_state);
        let size =
            state.iter().flat_map(|it| &it.get_tasks).map(|all| all.tasks.len() + all.completed_tasks.len()).sum();
        let truth = Picture::of(state);
        match self.catch_up() {
            Some(seen) => ensure(*seen == truth, "the event stream adds up to the state", || {
                format!("{seen:?} against {truth:?}")
            })?,
            None => {
                self.0 = None;
                if let Some(Operated::Subscribed(events)) = operate(master, Type::Subscribe).await {
                    let state = events.first.finish().ok().and_then(|first| first.state());
                    self.0 = Some((Picture::of(state), events.rest));
                }
            }
        }
        Ok(size)
    }

    /// `None` if there is no stream, or it has ended.
    fn catch_up(&mut self) -> Option<&Picture> {
        let (picture, events) = self.0.as_mut()?;
        while let Some(event) = events.next().now_or_never() {
            picture.apply(event?);
        }
        Some(picture)
    }
}

impl Picture {
    fn of(state: Option<GetState>) -> Self {
        let (GetState { get_tasks, get_frameworks, get_agents, .. }, mut picture) =
            (state.unwrap_or_default(), Self::default());
        picture
            .agents
            .extend(get_agents.unwrap_or_default().agents.into_iter().filter_map(|agent| agent.agent_info.id));
        get_frameworks
            .unwrap_or_default()
            .frameworks
            .into_iter()
            .for_each(|framework| picture.put_framework(framework));
        get_tasks.unwrap_or_default().tasks.into_iter().for_each(|task| picture.put_task(task));
        picture
    }

    fn apply(&mut self, event: Event) {
        self.agents.extend(event.agent_added.and_then(|added| added.agent.agent_info.id));
        event.agent_removed.map(|removed| self.agents.remove(&removed.agent_id));
        let framework = event.framework_added.map(|it| it.framework).or(event.framework_updated.map(|it| it.framework));
        framework.into_iter().for_each(|framework| self.put_framework(framework));
        event.framework_removed.and_then(|removed| self.frameworks.remove(&removed.framework_info.id?));
        event.task_added.into_iter().for_each(|added| self.put_task(added.task));
        if let Some(update) = event.task_updated {
            let (state, key) = (update.state(), (update.framework_id, update.status.task_id));
            // An update alone does not make a task known.
            if self.tasks.contains_key(&key) {
                self.set_state(key, state);
            }
        }
    }

    fn put_framework(&mut self, Framework { framework_info: info, active, connected, .. }: Framework) {
        self.frameworks.insert(info.id.clone().unwrap_or_default(), (info, active, connected));
    }

    fn put_task(&mut self, task: v1::Task) {
        let state = task.state();
        self.set_state((task.framework_id, task.task_id), state);
    }

    fn set_state(&mut self, key: TaskKey, state: TaskState) {
        if state.is_terminal() || state == TaskState::TaskUnreachable {
            self.tasks.remove(&key);
        } else {
            self.tasks.insert(key, state);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::rig::{Rig, on_rig};

    #[test]
    fn a_lost_event_is_noticed() {
        on_rig(async |rig| {
            let (master, mut mirror) = (rig.world.switchboard.master().unwrap(), Mirror::default());
            mirror.check(&master).await.unwrap();
            let _second = Rig::join(&rig.world, serde_json::json!({"name": "second"})).await;
            mirror.check(&master).await.unwrap();
            mirror.0.as_mut().unwrap().1 = futures::stream::pending().boxed();
            let _third = Rig::join(&rig.world, serde_json::json!({"name": "third"})).await;
            assert_eq!(mirror.check(&master).await.unwrap_err().0, "the event stream adds up to the state");
        });
    }
}
