//! `mesolith events`.

use futures::TryStreamExt;
use process::Map;
use process::time::Clock;
use protocol::v1::master::response::{GetState, get_agents::Agent, get_frameworks::Framework};
use protocol::v1::master::{Event, event};
use protocol::wire::to_json_value;

use super::choose::{Names, agent_names, framework_names};
use super::{Failure, MasterAddress, cells, frameworks, report};
use crate::client::Error;
use crate::text::print_line;

/// Print what happens in the cluster, as it happens
///
/// Times are in UTC. It ends with an error if the master goes away, since events would be missed from then on.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith events | grep failed
  mesolith events --json")]
pub struct Args {
    /// Print each event of the operator API on a line, starting with SUBSCRIBED and the whole state
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    master: MasterAddress,
}

pub async fn run(Args { json, master }: Args) -> Result<(), Failure> {
    let mut events = master.over_http()?.events().await?;
    let mut narrator = Narrator::default();
    while let Some(event) = events.try_next().await? {
        if json {
            print_line(to_json_value(&event))?;
        } else if let Some(line) = narrator.tell(event) {
            let now = Clock::System.now().0.as_secs();
            report(&format!("{:02}:{:02}:{:02}  {line}", now / 3600 % 24, now / 60 % 60, now % 60))?;
        }
    }
    Err(Error::Disconnected.into())
}

/// Events have ids, and people want names.
#[derive(Default)]
struct Narrator {
    hosts: Map<String, String>,
    frameworks: Map<String, String>,
}

impl Narrator {
    fn tell(&mut self, event: Event) -> Option<String> {
        let line = |subject: &str, what: &str, details: String| format!("{subject:9}  {what:12}  {details}");
        Some(match event.r#type() {
            event::Type::Subscribed => line("master", "subscribed", self.begin(event.subscribed?.get_state?)),
            event::Type::TaskAdded => {
                let task = event.task_added?.task;
                let place = self.place(task.framework_id.as_str(), task.agent_id.as_str());
                line("task", &cells::state(task.state()), format!("{} {place}", task.task_id))
            }
            event::Type::TaskUpdated => {
                let event::TaskUpdated { framework_id, status, .. } = event.task_updated?;
                let place = self.place(framework_id.as_str(), status.agent_id.as_ref().map_or("", |id| id.as_str()));
                let message = status.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
                line("task", &cells::state(status.state()), format!("{} {place}{message}", status.task_id))
            }
            event::Type::AgentAdded => line("agent", "added", self.note_agent(&event.agent_added?.agent)),
            event::Type::AgentRemoved => {
                let id = event.agent_removed?.agent_id;
                let host = self.hosts.swap_remove(id.as_str()).unwrap_or_default();
                line("agent", "removed", format!("{host} ({id})"))
            }
            event::Type::FrameworkAdded => {
                line("framework", "added", self.note_framework(&event.framework_added?.framework))
            }
            event::Type::FrameworkUpdated => {
                let framework = event.framework_updated?.framework;
                line("framework", frameworks::state(&framework), self.note_framework(&framework))
            }
            event::Type::FrameworkRemoved => {
                let info = event.framework_removed?.framework_info;
                let id = info.id.unwrap_or_default();
                self.frameworks.swap_remove(id.as_str());
                line("framework", "removed", format!("{} ({id})", info.name))
            }
            event::Type::Heartbeat | event::Type::Unknown => return None,
        })
    }

    fn begin(&mut self, GetState { get_agents, get_frameworks, get_tasks, .. }: GetState) -> String {
        get_agents.iter().flat_map(|list| &list.agents).for_each(|agent| drop(self.note_agent(agent)));
        get_frameworks.iter().flat_map(|list| &list.frameworks).for_each(|each| drop(self.note_framework(each)));
        let tasks = get_tasks.map_or(0, |lists| lists.tasks.len());
        format!("agents: {}, frameworks: {}, tasks: {tasks}", self.hosts.len(), self.frameworks.len())
    }

    fn note_agent(&mut self, agent: &Agent) -> String {
        note(&mut self.hosts, &agent_names(agent))
    }

    fn note_framework(&mut self, framework: &Framework) -> String {
        note(&mut self.frameworks, &framework_names(framework))
    }

    fn place(&self, framework: &str, agent: &str) -> String {
        let framework = self.frameworks.get(framework).map_or(framework, String::as_str);
        format!("of {framework} on {}", self.hosts.get(agent).map_or(agent, String::as_str))
    }
}

fn note(known: &mut Map<String, String>, Names { id, name }: &Names<'_>) -> String {
    known.insert((*id).to_owned(), (*name).to_owned());
    format!("{name} ({id})")
}
