//! `mesolith tasks`.

use process::Map;
use protocol::v1::master::call::Type;
use protocol::v1::{Task, TaskState, TaskStatus};
use protocol::wire::to_json_value;

use super::{Failure, MasterAddress, Output, all_agents, all_frameworks, cells, choose};
use crate::text::natural_order;

/// List the tasks that have not ended
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith tasks web
  mesolith tasks --framework marathon --state failed,lost
  mesolith tasks --agent node17.example.com --json")]
pub struct Args {
    /// Only those whose id or name has this in it
    text: Option<String>,
    /// Only this framework's
    #[arg(long, value_name = "NAME_OR_ID")]
    framework: Option<String>,
    /// Only those on this agent
    #[arg(long, value_name = "HOST_OR_ID")]
    agent: Option<String>,
    /// Only those in these states, such as running or failed
    #[arg(long, value_delimiter = ',', value_parser = parse_state)]
    state: Vec<TaskState>,
    /// Also those that have ended
    #[arg(short, long)]
    all: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    master: MasterAddress,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let client = args.master.client()?;
    let lists = client.get(Type::GetTasks).await?.get_tasks.unwrap_or_default();
    let (agents, (present, removed)) = (all_agents(&client).await?, all_frameworks(&client).await?);
    let frameworks = [present.clone(), removed].concat();
    let mut tasks: Vec<_> =
        [lists.tasks, lists.unreachable_tasks, lists.completed_tasks].into_iter().flatten().collect();
    tasks.retain(|task| args.asks_for(task));
    if let Some(wanted) = &args.agent {
        let id = choose::agent(agents.clone(), wanted)?.agent_info.id;
        tasks.retain(|task| id.as_ref() == Some(&task.agent_id));
    }
    if let Some(wanted) = &args.framework {
        let chosen = choose::framework(present, wanted).or_else(|_| choose::framework(frameworks.clone(), wanted))?;
        tasks.retain(|task| chosen.framework_info.id.as_ref() == Some(&task.framework_id));
    }
    tasks.sort_by(|a, b| natural_order(a.task_id.as_str(), b.task_id.as_str()));

    let hosts: Map<_, _> = agents.iter().map(choose::agent_names).map(|each| (each.id, each.name)).collect();
    let owners: Map<_, _> = frameworks.iter().map(choose::framework_names).map(|each| (each.id, each.name)).collect();
    let row = |task: &Task| {
        let name_in = |names: &Map<&str, &str>, id: &str| names.get(id).map_or(id, |name| name).to_owned();
        let (owner, host) = (name_in(&owners, task.framework_id.as_str()), name_in(&hosts, task.agent_id.as_str()));
        let [cpus, mem, ..] = cells::amounts(&cells::quantities(&task.resources));
        let since = cells::age(task.statuses.last().and_then(|status| status.timestamp));
        [task.task_id.to_string(), task.name.clone(), state(task), since, owner, host, cpus, mem]
    };
    args.output.list(&tasks, ["ID", "NAME", "STATE", "FOR", "FRAMEWORK", "HOST", "CPUS", "MEM"], row, to_json_value)
}

impl Args {
    fn asks_for(&self, task: &Task) -> bool {
        let has_text = |text: &String| task.task_id.as_str().contains(text) || task.name.contains(text);
        let is_in_state = if self.state.is_empty() {
            self.all || !task.state().is_terminal()
        } else {
            self.state.contains(&task.state())
        };
        is_in_state && self.text.as_ref().is_none_or(has_text)
    }
}

fn state(task: &Task) -> String {
    let is_unhealthy = matches!(task.statuses.last(), Some(TaskStatus { healthy: Some(false), .. }));
    cells::state(task.state()) + if is_unhealthy && task.state() == TaskState::TaskRunning { ",unhealthy" } else { "" }
}

fn parse_state(text: &str) -> Result<TaskState, &'static str> {
    let name = text.trim().to_uppercase();
    TaskState::from_str_name(&format!("TASK_{}", name.trim_start_matches("TASK_")))
        .ok_or("it is no state of a task, as staging, running, finished, failed, killed and lost are")
}
