//! `mesolith agents`.

use protocol::v1::DrainState;
use protocol::v1::master::response::get_agents::Agent;
use protocol::v1::master::{Event, event};
use protocol::wire::to_json_value;
use protocol::{Resources, attributes};

use super::{Failure, MasterAddress, Output, all_agents, cells, choose};

/// List the agents, with how much of each is in use
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith agents
  mesolith agents node17.example.com --json")]
pub struct Args {
    /// Only this one: its hostname, its id, or the start or end of its id
    agent: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    master: MasterAddress,
}

pub async fn run(Args { agent, output, master }: Args) -> Result<(), Failure> {
    let mut agents = all_agents(&master.client()?).await?;
    if let Some(wanted) = agent {
        agents = vec![choose::agent(agents, &wanted)?];
    }
    output.list(&agents, ["ID", "HOST", "STATE", "CPUS", "MEM", "DISK", "GPUS", "ATTRIBUTES"], row, object)
}

/// Only a whole message has a JSON form.
fn object(agent: &Agent) -> serde_json::Value {
    let event = Event { agent_added: Some(event::AgentAdded { agent: agent.clone() }), ..Event::default() };
    to_json_value(&event)["agent_added"]["agent"].take()
}

fn row(agent: &Agent) -> [String; 8] {
    let (used, total) = (cells::quantities(&agent.allocated_resources), cells::quantities(&agent.total_resources));
    let [cpus, mem, disk, gpus] = ["cpus", "mem", "disk", "gpus"].map(|name| match total.get(name) {
        none if none.is_zero() => cells::NOTHING.to_owned(),
        total => format!("{}/{}", cells::amount(name, used.get(name)), cells::amount(name, total)),
    });
    let (names, attributes) = (choose::agent_names(agent), attributes::format(&agent.agent_info.attributes));
    [names.id.into(), names.name.into(), state(agent).into(), cpus, mem, disk, gpus, cells::or_nothing(attributes)]
}

pub fn state(agent: &Agent) -> &'static str {
    match agent.drain_info.as_ref().map(|drain| drain.state()) {
        Some(DrainState::Drained) => "drained",
        Some(_) => "draining",
        None if agent.deactivated() => "deactivated",
        None if agent.active => "active",
        None => "disconnected",
    }
}

/// All that an agent has, and the part of it that no task or executor uses.
pub fn total_and_unused(agent: &Agent) -> Result<(Resources, Resources), Failure> {
    let total = Resources::from_wire(&agent.total_resources)?;
    Ok((total.clone(), total - &Resources::from_wire(&agent.allocated_resources)?))
}
