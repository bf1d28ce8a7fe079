//! An agent's state as one caller may see it, and whose its containers and sandboxes are.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agent::snapshot::{ExecutorView, GetSnapshot, RunView, Snapshot};
use process::{Map, Set};
use protocol::authorization::{Action, Approver, Caller};
use protocol::{ContainerId, Framework, Resources};

use super::files::SandboxFile;
use super::{AgentApi, ApiError, Daemon, permitted};

pub struct AgentSight {
    /// Without the tasks, executors, operations and providers that the caller may not view. Its total is whole.
    pub snapshot: Snapshot,
    pub approver: Approver,
    /// Those that have something on the agent, and those that only had.
    pub frameworks: [Vec<Arc<Framework>>; 2],
    /// What all tasks and executors hold, seen or not.
    pub allocated: Resources,
}

impl AgentSight {
    pub fn new(mut snapshot: Snapshot, approver: Approver) -> Self {
        let live = snapshot.runs.iter().filter(|run| !run.task.state.is_terminal()).map(|run| &run.task.resources);
        let allocated = live.chain(snapshot.executors.iter().map(|view| &view.executor.resources)).sum();
        let (frameworks, mut hidden) = (active_and_completed(&snapshot, &approver), Set::default());
        for views in [&mut snapshot.executors, &mut snapshot.completed_executors] {
            let unseen = views.extract_if(.., |view| !approver.sees_executor(&view.framework, &view.executor));
            hidden.extend(unseen.map(|view| view.container));
        }
        // As in Mesos, a task is hidden with its executor.
        let is_seen =
            |run: &RunView| approver.sees_task(&run.framework, &run.task) && !hidden.contains(&run.container.top());
        snapshot.runs.retain(is_seen);
        snapshot.completed.retain(is_seen);
        snapshot.operations.retain(|operation| approver.sees_operation(operation));
        snapshot.providers.retain(|_| approver.may(Action::ViewResourceProvider));
        Self { snapshot, approver, frameworks, allocated }
    }
}

fn active_and_completed(snapshot: &Snapshot, approver: &Approver) -> [Vec<Arc<Framework>>; 2] {
    let distinct = |runs: &[RunView], executors: &[ExecutorView]| -> Map<_, _> {
        let frameworks = runs.iter().map(|run| &run.framework).chain(executors.iter().map(|view| &view.framework));
        frameworks.filter(|it| approver.sees_framework(it)).map(|it| (it.id.clone(), it.clone())).collect()
    };
    let active = distinct(&snapshot.runs, &snapshot.executors);
    let mut completed = distinct(&snapshot.completed, &snapshot.completed_executors);
    completed.retain(|id, _| !active.contains_key(id));
    [active, completed].map(|frameworks| frameworks.into_values().collect())
}

pub fn user_of(view: &ExecutorView) -> &str {
    view.executor.user(&view.framework)
}

impl AgentApi {
    /// Those that run, then those that are remembered.
    async fn all_executors(&self) -> Result<Vec<ExecutorView>, ApiError> {
        let Snapshot { mut executors, completed_executors, .. } = self.actors.agent.ask(GetSnapshot).await?;
        executors.extend(completed_executors);
        Ok(executors)
    }

    /// By the user of each executor that `fits`. What has no known user is only for those whom no rule holds back.
    async fn may_on_executors(
        &self,
        caller: &Caller,
        action: Action,
        fits: impl Fn(&ExecutorView) -> bool,
    ) -> Result<bool, ApiError> {
        let approver = self.approver(caller);
        if approver.may_on_all(action) {
            return Ok(true);
        }
        let owners: Vec<_> = self.all_executors().await?.into_iter().filter(fits).collect();
        Ok(action.has_objects()
            && !owners.is_empty()
            && owners.iter().all(|view| approver.may_on(action, user_of(view))))
    }

    /// An executor's token is good for the containers that are nested in its own, whatever the ACLs say.
    pub(super) async fn may_on_container(
        &self,
        caller: &Caller,
        action: Action,
        id: &ContainerId,
    ) -> Result<bool, ApiError> {
        let top = id.top();
        match &caller.executor {
            Some(claims) => Ok(claims.controls(id)),
            None => self.may_on_executors(caller, action, |view| view.container == top).await,
        }
    }

    pub(super) async fn check_sandbox(&self, caller: &Caller, file: &SandboxFile) -> Result<(), ApiError> {
        let owns =
            |view: &ExecutorView| [view.sandbox.clone(), latest(&view.sandbox)].iter().any(|it| it == file.sandbox());
        permitted(self.may_on_executors(caller, Action::AccessSandbox, owns).await?, Action::AccessSandbox)
    }

    pub(super) async fn sandbox_names(&self, caller: &Caller) -> Result<BTreeMap<PathBuf, PathBuf>, ApiError> {
        let (approver, mut names) = (self.approver(caller), BTreeMap::new());
        for view in
            self.all_executors().await?.iter().filter(|view| approver.may_on(Action::AccessSandbox, user_of(view)))
        {
            let short = format!("/frameworks/{}/executors/{}/runs/latest", view.framework.id, view.executor.id());
            names.insert(view.sandbox.clone(), view.sandbox.clone());
            names.extend([latest(&view.sandbox), short.into()].map(|name| (name, latest(&view.sandbox))));
        }
        Ok(names)
    }
}

fn latest(sandbox: &Path) -> PathBuf {
    sandbox.with_file_name("latest")
}
