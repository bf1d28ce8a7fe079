//! `mesolith drain`.

use std::time::Duration;

use process::time::{self, Backoff};
use protocol::v1::master::call::{DeactivateAgent, DrainAgent, ReactivateAgent, Type};
use protocol::v1::master::{Call, SplitDuration};
use protocol::{AgentId, duration};

use super::choose::{self, ChoiceError};
use super::{Consent, Failure, MasterAddress, agents, all_agents, call, report};
use crate::client::Client;

const POLL: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));

/// Take an agent out of service, or put it back
///
/// The agent is offered to nobody, and its tasks are killed, so that their frameworks start them elsewhere.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith drain node17.example.com --grace 30secs --wait
  mesolith drain node17.example.com --keep-tasks
  mesolith drain node17.example.com --undo")]
pub struct Args {
    /// The agent's hostname, its id, or the start or end of its id. An unreachable one needs its whole id
    agent: String,
    /// The longest that a task is given between SIGTERM and SIGKILL [default: what its kill policy says]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    grace: Option<Duration>,
    /// Once it is drained, remove it from the cluster for good
    #[arg(long)]
    gone: bool,
    /// Return only when it is drained
    #[arg(long)]
    wait: bool,
    /// Only stop offering it, and let its tasks run on
    #[arg(long, conflicts_with_all = ["grace", "gone", "wait"])]
    keep_tasks: bool,
    /// Offer it again
    #[arg(long, conflicts_with_all = ["grace", "gone", "wait", "keep_tasks"])]
    undo: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    master: MasterAddress,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let client = args.master.client()?;
    let (agent_id, host) = match choose::agent(all_agents(&client).await?, &args.agent) {
        Ok(agent) => (agent.agent_info.id.unwrap_or_default(), agent.agent_info.hostname),
        // Unreachable agents are not listed, so it is for the master to say whether it knows this one.
        Err(ChoiceError::Unknown { .. }) => (AgentId::from(args.agent.as_str()), args.agent.clone()),
        Err(error) => return Err(error.into()),
    };
    if args.undo {
        let reactivate_agent = Some(ReactivateAgent { agent_id });
        client.operate(Call { reactivate_agent, ..call(Type::ReactivateAgent) }).await?;
        return report(&format!("Agent {host} is in service again."));
    }
    if args.keep_tasks {
        let deactivate_agent = Some(DeactivateAgent { agent_id });
        client.operate(Call { deactivate_agent, ..call(Type::DeactivateAgent) }).await?;
        return report(&format!("Agent {host} is no longer offered. Its tasks run on."));
    }
    if args.gone {
        args.consent.ask(&format!("Remove agent {host} for good, with its reservations and volumes?"))?;
    }
    let max_grace_period = args.grace.map(|grace| SplitDuration {
        seconds: grace.as_secs().try_into().ok(),
        nanos: grace.subsec_nanos().try_into().ok(),
    });
    let drain_agent = Some(DrainAgent { agent_id: agent_id.clone(), max_grace_period, mark_gone: Some(args.gone) });
    client.operate(Call { drain_agent, ..call(Type::DrainAgent) }).await?;
    report(&format!("Agent {host} is draining."))?;
    if args.wait {
        until_drained(&client, &agent_id, args.gone).await?;
        report(&format!("Agent {host} is {}.", if args.gone { "no longer registered" } else { "drained" }))?;
    }
    Ok(())
}

/// No event tells of it.
async fn until_drained(client: &Client, id: &AgentId, is_to_go: bool) -> Result<(), Failure> {
    let mut poll = POLL;
    loop {
        let listed = all_agents(client).await?;
        match listed.iter().find(|agent| agent.agent_info.id.as_ref() == Some(id)).map(agents::state) {
            Some("drained") if !is_to_go => return Ok(()),
            Some("draining" | "drained") => time::sleep(poll.next_delay()).await,
            Some(other) => return Err(format!("the drain was called off: the agent is {other}").into()),
            None if is_to_go => return Ok(()),
            None => return Err("the agent is not registered, so its tasks may still be running".into()),
        }
    }
}
