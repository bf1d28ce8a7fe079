//! Finding the task that `exec` or `logs` is about.

use protocol::v1::{self, master::call::Type};

use super::{Failure, MasterAddress};
use crate::client::Client;

/// So many of the tasks that a name could mean are listed.
const MOST_LISTED: usize = 5;

#[derive(clap::Args)]
pub struct TaskName {
    /// The task's id or name, or the start of its id
    task: String,
    /// The id of its framework, if several have such a task
    #[arg(long, value_name = "ID")]
    framework: Option<String>,
    #[command(flatten)]
    pub master: MasterAddress,
}

impl TaskName {
    pub async fn find(&self, client: &Client) -> Result<v1::Task, Failure> {
        let lists = client.get(Type::GetTasks).await?.get_tasks.unwrap_or_default();
        Ok(self.choose([lists.tasks, lists.unreachable_tasks, lists.completed_tasks].concat())?)
    }

    /// A whole id wins over a name, and that over the start of an id. Then a live task wins over ended ones.
    fn choose(&self, mut tasks: Vec<v1::Task>) -> Result<v1::Task, String> {
        let Self { task: wanted, framework, .. } = self;
        let rank = |task: &v1::Task| {
            let id = task.task_id.as_str();
            let fit = [id == wanted, task.name == *wanted, id.starts_with(wanted)].into_iter().position(|fits| fits);
            // An unset variable in a script must not pick the only task that there is.
            fit.filter(|_| !wanted.is_empty()).map(|fit| (fit, task.state().is_terminal()))
        };
        tasks.retain(|task| framework.as_ref().is_none_or(|id| task.framework_id.as_str() == id));
        let best = tasks.iter().filter_map(rank).min().ok_or_else(|| format!("the master knows no task {wanted:?}"))?;
        tasks.retain(|task| rank(task) == Some(best));
        // An id that was used again means its latest task.
        tasks.sort_by(|a, b| last_heard(b).total_cmp(&last_heard(a)));
        if tasks.iter().all(|task| is_same(task, &tasks[0])) {
            return Ok(tasks.swap_remove(0));
        }
        let listed =
            tasks.iter().take(MOST_LISTED).map(|task| format!("{:?} of framework {}", task.task_id, task.framework_id));
        let more = if tasks.len() > MOST_LISTED { ", ..." } else { "" };
        let listed = listed.collect::<Vec<_>>().join(", ");
        Err(format!("{wanted:?} could mean {listed}{more}; give the whole id, or --framework"))
    }
}

pub fn is_same(a: &v1::Task, b: &v1::Task) -> bool {
    (&a.framework_id, &a.task_id) == (&b.framework_id, &b.task_id)
}

fn last_heard(task: &v1::Task) -> f64 {
    task.statuses.last().map_or(0.0, v1::TaskStatus::timestamp)
}

/// The address of the task's agent.
pub async fn agent_of(client: &Client, task: &v1::Task) -> Result<String, Failure> {
    let agents = client.get(Type::GetAgents).await?.get_agents.unwrap_or_default().agents;
    let agent = agents.iter().find(|agent| agent.agent_info.id.as_ref() == Some(&task.agent_id));
    Ok(agent.ok_or_else(|| format!("the task's agent {} is not registered", task.agent_id))?.pid().to_owned())
}

#[cfg(test)]
mod tests {
    use protocol::v1::TaskState::{self, TaskFailed, TaskRunning};

    use super::*;

    #[test]
    fn the_closest_fit_wins_and_a_tie_is_an_error() {
        let task = |id: &str, name: &str, state: TaskState| v1::Task {
            task_id: id.into(),
            name: name.into(),
            state: state.into(),
            ..Default::default()
        };
        let tasks = [
            ("web.1", "web", TaskFailed),
            ("web.2", "web", TaskRunning),
            ("db.1", "", TaskRunning),
            ("db.2", "", TaskRunning),
        ];
        let choose = |wanted: &str| {
            let name = TaskName {
                task: wanted.into(),
                framework: None,
                master: MasterAddress { master: String::new(), login: Default::default() },
            };
            name.choose(tasks.map(|(id, name, state)| task(id, name, state)).into())
                .map(|task| task.task_id.to_string())
        };
        assert_eq!(["web", "we", "web.1"].map(|wanted| choose(wanted).unwrap()), ["web.2", "web.2", "web.1"]);
        assert!(choose("db").unwrap_err().contains(r#""db.2""#));
        assert!(["cache", ""].iter().all(|wanted| choose(wanted).unwrap_err().contains("no task")));
    }
}
