//! `mesolith reserve`.

use std::collections::BTreeMap;

use protocol::resources::{Format, Kind, Labels, Reservation};
use protocol::v1::master::call::{ReserveResources, Type, UnreserveResources};
use protocol::v1::master::{Call, response::get_agents::Agent};
use protocol::wire::to_json_value;
use protocol::{Resources, Role};
use serde_json::json;

use super::agents::total_and_unused;
use super::{Failure, MasterAddress, Output, all_agents, call, cells, choose, report};

/// Reserve part of an agent for a role, release it, or list the reservations
///
/// Offers that are in the way are rescinded. What a task is using can be neither reserved nor released.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith reserve
  mesolith reserve node17.example.com db 'cpus:4;mem:8192;disk:102400'
  mesolith reserve node17.example.com db/replica cpus:1 --from db
  mesolith reserve node17.example.com db cpus:2 --release")]
pub struct Args {
    /// The agent's hostname, its id, or the start or end of its id. Alone, it lists that agent's reservations
    agent: Option<String>,
    #[arg(requires = "resources")]
    role: Option<Role>,
    /// Such as 'cpus:4;mem:8192;ports:[8000-8010]'
    #[arg(value_parser = parse_resources)]
    resources: Option<Resources>,
    /// Undo that much of the role's dynamic reservations
    #[arg(long, requires = "resources")]
    release: bool,
    /// Take it from what is reserved for this ancestor of the role
    #[arg(long, value_name = "ROLE", requires = "resources", conflicts_with = "release")]
    from: Option<Role>,
    /// Label the reservation. With --release, take only from those that have this label
    #[arg(long, value_name = "KEY=VALUE", requires = "resources")]
    label: Vec<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    master: MasterAddress,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let client = args.master.client()?;
    let agents = all_agents(&client).await?;
    let Some(wanted) = &args.agent else { return list(&agents, &args.output) };
    let agent = choose::agent(agents, wanted)?;
    let (Some(role), Some(resources)) = (&args.role, &args.resources) else { return list(&[agent], &args.output) };

    let (agent_id, host) = (agent.agent_info.id.clone().unwrap_or_default(), &agent.agent_info.hostname);
    let (unused, labels) = (total_and_unused(&agent)?.1, labels(&args.label));
    let lacks =
        |what: String| move |lack| format!("{host:?} has too little that is {what} and unused: it lacks {lack}");
    let (change, verb) = if args.release {
        let fits = |last: &Reservation| {
            last.dynamic
                && last.role == *role
                && labels.iter().all(|label| last.labels.iter().flatten().any(|own| own == label))
        };
        let reserved = take(&unused, resources, |kind| kind.reservations.last().is_some_and(fits));
        let reserved = reserved.map_err(lacks(format!("dynamically reserved for '{role}'")))?;
        let unreserve_resources =
            Some(UnreserveResources { agent_id, resources: reserved.to_wire(Format::Stack, None) });
        (Call { unreserve_resources, ..call(Type::UnreserveResources) }, "Released")
    } else {
        let source = take(&unused, resources, |kind| kind.reserved_for() == args.from.as_ref());
        let source = source
            .map_err(lacks(args.from.as_ref().map_or("unreserved".into(), |it| format!("reserved for '{it}'"))))?;
        let (principal, labels) = (args.master.principal()?, Some(labels).filter(|labels| !labels.is_empty()));
        let reservation = Reservation { role: role.clone(), dynamic: true, principal, labels };
        let reserved = source
            .map_kinds(|kind| Kind { reservations: [kind.reservations, vec![reservation.clone()]].concat(), ..kind });
        let resources = reserved.to_wire(Format::Stack, None);
        let reserve_resources = Some(ReserveResources { agent_id, resources, source: Vec::new() });
        (Call { reserve_resources, ..call(Type::ReserveResources) }, "Reserved")
    };
    client.operate(change).await?;
    if args.output.json {
        return list(&[choose::agent(all_agents(&client).await?, wanted)?], &args.output);
    }
    report(&format!("{verb} {resources} for {role} on {host}."))
}

/// Finds `wanted`, which is unreserved, among those of `pool` that `fits` accepts, whatever their reservations are.
/// Volumes and special disks are never taken. The error is what is lacking.
fn take(pool: &Resources, wanted: &Resources, fits: impl Fn(&Kind) -> bool) -> Result<Resources, Resources> {
    let (mut taken, mut lacking) = (Resources::default(), wanted.clone());
    for resource in pool.filter(|kind| kind.disk.is_none() && !kind.revocable && fits(kind)).iter() {
        let own_kind = resource.kind().clone();
        let part = Resources::from_iter([resource]).map_kinds(|kind| Kind::named(kind.name)).intersection(&lacking);
        lacking -= &part;
        taken += &part.map_kinds(|_| own_kind.clone());
    }
    if lacking.is_empty() { Ok(taken) } else { Err(lacking) }
}

fn list(agents: &[Agent], output: &Output) -> Result<(), Failure> {
    let mut rows = Vec::new();
    for agent in agents {
        let mut reserved = BTreeMap::<_, Resources>::new();
        for resource in total_and_unused(agent)?.0.iter() {
            if let Some(last) = resource.kind().reservations.last() {
                *reserved.entry(last.clone()).or_default() += &resource;
            }
        }
        rows.extend(reserved.into_iter().map(|(reservation, all)| (choose::agent_names(agent), reservation, all)));
    }
    output.list(
        &rows,
        ["AGENT", "HOST", "ROLE", "KIND", "RESOURCES", "PRINCIPAL", "LABELS"],
        |(agent, Reservation { role, dynamic, principal, labels }, all)| {
            let kind = if *dynamic { "dynamic" } else { "static" };
            let labels =
                labels.iter().flatten().map(|(key, value)| format!("{key}={}", value.as_deref().unwrap_or("")));
            let [principal, labels] =
                [principal.clone().unwrap_or_default(), labels.collect::<Vec<_>>().join(",")].map(cells::or_nothing);
            let all = all.map_kinds(|kind| Kind::named(kind.name)).to_string();
            [agent.id.into(), agent.name.into(), role.to_string(), kind.into(), all, principal, labels]
        },
        |(agent, Reservation { role, dynamic, .. }, all)| {
            let resources: Vec<_> = all.to_wire(Format::Stack, None).iter().map(to_json_value).collect();
            let choose::Names { id, name } = agent;
            json!({"agent_id": id, "hostname": name, "role": role, "dynamic": dynamic, "resources": resources})
        },
    )
}

fn labels(pairs: &[String]) -> Labels {
    let label = |pair: &String| {
        pair.split_once('=').map_or((pair.clone(), None), |(key, value)| (key.into(), Some(value.into())))
    };
    let mut labels: Labels = pairs.iter().map(label).collect();
    labels.sort();
    labels
}

fn parse_resources(text: &str) -> Result<Resources, String> {
    let resources = text.parse::<Resources>().map_err(|error| error.to_string())?;
    let is_usable = !resources.is_empty() && !resources.any(|kind| !kind.is_plain());
    is_usable.then_some(resources).ok_or_else(|| "give some resources with no role, such as 'cpus:4;mem:8192'".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_and_ports_are_gathered_from_several_reservations() {
        let pool: Resources = "cpus:9;cpus(a):1;cpus(b):2;ports(a):[1-4];ports(b):[5-9]".parse().unwrap();
        let gather = |wanted: &str| take(&pool, &wanted.parse().unwrap(), Kind::is_reserved);
        assert_eq!(
            gather("cpus:2;ports:[4-5]"),
            Ok("cpus(a):1;cpus(b):1;ports(a):[4-4];ports(b):[5-5]".parse().unwrap())
        );
        assert_eq!(gather("cpus:3.5;ports:[9-10]"), Err("cpus:0.5;ports:[10-10]".parse().unwrap()));
    }
}
