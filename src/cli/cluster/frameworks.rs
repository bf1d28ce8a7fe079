//! `mesolith frameworks`.

use protocol::v1::master::response::get_frameworks::Framework;
use protocol::v1::master::{Event, event};
use protocol::wire::to_json_value;

use super::{Failure, MasterAddress, Output, all_frameworks, cells, choose};

/// List the frameworks, with what they use and the offers that they hold
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith frameworks --all
  mesolith frameworks marathon --json")]
pub struct Args {
    /// Only this one: its name, its id, or the start or end of its id
    framework: Option<String>,
    /// Also those that have been removed
    #[arg(short, long)]
    all: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    master: MasterAddress,
}

pub async fn run(Args { framework, all, output, master }: Args) -> Result<(), Failure> {
    let (mut frameworks, removed) = all_frameworks(&master.client()?).await?;
    frameworks.extend(removed.into_iter().filter(|_| all));
    if let Some(wanted) = framework {
        frameworks = vec![choose::framework(frameworks, &wanted)?];
    }
    let head = ["ID", "NAME", "STATE", "ROLES", "CPUS", "MEM", "DISK", "GPUS", "OFFERS", "AGE"];
    output.list(&frameworks, head, row, object)
}

/// Only a whole message has a JSON form.
fn object(framework: &Framework) -> serde_json::Value {
    let framework_added = Some(event::FrameworkAdded { framework: framework.clone() });
    to_json_value(&Event { framework_added, ..Event::default() })["framework_added"]["framework"].take()
}

fn row(framework: &Framework) -> [String; 10] {
    let (names, info) = (choose::framework_names(framework), &framework.framework_info);
    let roles = if info.roles.is_empty() { info.role().to_owned() } else { info.roles.join(",") };
    let [cpus, mem, disk, gpus] = cells::amounts(&cells::quantities(&framework.allocated_resources));
    let age = cells::age(framework.registered_time.map(|time| time.nanoseconds as f64 / 1e9));
    let offers = framework.offers.len().to_string();
    [names.id.into(), names.name.into(), state(framework).into(), roles, cpus, mem, disk, gpus, offers, age]
}

pub fn state(framework: &Framework) -> &'static str {
    match () {
        () if framework.unregistered_time.is_some() => "removed",
        () if framework.active => "active",
        () if framework.connected => "inactive",
        () => "disconnected",
    }
}
