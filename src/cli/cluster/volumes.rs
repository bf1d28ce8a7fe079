//! `mesolith volumes`.

use std::cmp::Ordering;

use protocol::resources::{Aside, Disk, Format, Kind, Resource, Value};
use protocol::v1::master::call::{CreateVolumes, DestroyVolumes, GrowVolume, ShrinkVolume, Type};
use protocol::v1::master::{Call, response::get_agents::Agent};
use protocol::wire::to_json_value;
use protocol::{AgentId, Resources, Role, Scalar, v1};
use serde_json::json;

use super::agents::total_and_unused;
use super::{Consent, Failure, MasterAddress, Output, all_agents, call, cells, choose, report};

/// List, create, resize and destroy persistent volumes
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith volumes
  mesolith reserve node17.example.com db disk:10240
  mesolith volumes create node17.example.com db pg-1 10G --path data
  mesolith volumes resize pg-1 8G
  mesolith volumes destroy pg-1")]
pub struct Args {
    #[command(subcommand)]
    change: Option<Change>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    master: MasterAddress,
}

#[derive(clap::Subcommand)]
enum Change {
    /// Make a volume of disk that is reserved for its role
    Create(New),
    /// Grow a volume with more of its role's reserved disk, or shrink it
    Resize {
        #[command(flatten)]
        which: Which,
        /// In MiB, or with M, G or T
        #[arg(value_parser = parse_size)]
        size: Scalar,
    },
    /// Delete a volume and its data. The disk stays reserved
    Destroy {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
struct New {
    /// The agent's hostname, its id, or the start or end of its id
    agent: String,
    role: Role,
    /// The volume's persistence id
    id: String,
    /// In MiB, or with M, G or T
    #[arg(value_parser = parse_size)]
    size: Scalar,
    /// Where a task finds it, in its sandbox
    #[arg(long, default_value = "data")]
    path: String,
    /// Let several tasks use it at once
    #[arg(long)]
    shared: bool,
    /// Make it on the PATH or MOUNT disk that has this root, and not in the agent's work dir
    #[arg(long, value_name = "DIR")]
    root: Option<String>,
}

#[derive(clap::Args)]
struct Which {
    /// The volume's whole persistence id
    id: String,
    /// Its agent, if several have a volume of that id
    #[arg(long, value_name = "HOST_OR_ID")]
    agent: Option<String>,
    /// Its role, if several have a volume of that id
    #[arg(long)]
    role: Option<Role>,
}

struct Volume {
    agent_id: AgentId,
    host: String,
    id: String,
    kind: Kind,
    size: Scalar,
    is_in_use: bool,
}

pub async fn run(Args { change, output, master }: Args) -> Result<(), Failure> {
    let client = master.client()?;
    let agents = all_agents(&client).await?;
    let (change, done) = match change {
        None => return list(&agents, &output),
        Some(Change::Create(new)) => create(&choose::agent(agents, &new.agent)?, &new, master.principal()?)?,
        Some(Change::Resize { which, size }) => resize(&which.find(agents)?, size)?,
        Some(Change::Destroy { which, consent }) => {
            let Volume { agent_id, host, id, kind, size, .. } = which.find(agents)?;
            consent.ask(&format!("Delete volume {id} on {host}, and all of its data?"))?;
            let destroy_volumes = Some(DestroyVolumes { agent_id, volumes: vec![wire(kind, size)] });
            (Call { destroy_volumes, ..call(Type::DestroyVolumes) }, format!("Destroyed volume {id} on {host}."))
        }
    };
    client.operate(change).await?;
    if output.json { list(&all_agents(&client).await?, &output) } else { report(&done) }
}

fn create(agent: &Agent, new: &New, principal: Option<String>) -> Result<(Call, String), Failure> {
    let (New { role, id, size, root, .. }, host) = (new, &agent.agent_info.hostname);
    let fits = |disk: &Resource| {
        let (kind, source) = (disk.kind(), disk.kind().disk.as_ref().and_then(|disk| disk.source.as_ref()));
        let has_room = if kind.is_indivisible() { disk.amount() == Some(*size) } else { disk.amount() >= Some(*size) };
        let is_there = source.map_or(root.is_none(), |source| root.is_some() && source.root == *root);
        kind.name == "disk" && kind.reserved_for() == Some(role) && !kind.is_persistent_volume() && has_room && is_there
    };
    let disk = total_and_unused(agent)?.1.iter().find(fits).ok_or_else(|| {
        let hint = if root.is_some() { "a MOUNT disk is taken whole" } else { "see `mesolith reserve`" };
        format!("{host:?} has no unused {size} MiB of disk in one reservation for '{role}'; {hint}")
    })?;
    let mount =
        v1::Volume { container_path: new.path.clone(), mode: v1::volume::Mode::Rw.into(), ..Default::default() };
    let kind = disk.kind().clone();
    let source = kind.disk.and_then(|disk| disk.source);
    let volume =
        Disk { source, persistence_id: Some(id.clone()), creator: Aside(principal), volume: Aside(Some(mount)) };
    let volumes = vec![wire(Kind { disk: Some(Box::new(volume)), shared: new.shared, ..kind }, *size)];
    let create_volumes = Some(CreateVolumes { agent_id: agent.agent_info.id.clone().unwrap_or_default(), volumes });
    Ok((Call { create_volumes, ..call(Type::CreateVolumes) }, format!("Created volume {id} on {host}.")))
}

fn resize(Volume { agent_id, host, id, kind, size, .. }: &Volume, new: Scalar) -> Result<(Call, String), Failure> {
    let (agent_id, volume) = (Some(agent_id.clone()), wire(kind.clone(), *size));
    let change = match new.cmp(size) {
        Ordering::Greater => {
            let addition = wire(kind.clone().without_volume(), new - *size);
            Call { grow_volume: Some(GrowVolume { agent_id, volume, addition }), ..call(Type::GrowVolume) }
        }
        Ordering::Less => {
            let subtract = v1::value::Scalar { value: (*size - new).to_f64() };
            Call { shrink_volume: Some(ShrinkVolume { agent_id, volume, subtract }), ..call(Type::ShrinkVolume) }
        }
        Ordering::Equal => return Err(format!("volume {id:?} has that size already").into()),
    };
    Ok((change, format!("Resized volume {id} on {host} from {size} to {new} MiB.")))
}

impl Which {
    fn find(&self, mut agents: Vec<Agent>) -> Result<Volume, Failure> {
        if let Some(wanted) = &self.agent {
            agents = vec![choose::agent(agents, wanted)?];
        }
        let mut found = volumes(&agents)?;
        found.retain(|each| {
            each.id == self.id && self.role.as_ref().is_none_or(|it| each.kind.reserved_for() == Some(it))
        });
        match found.len() {
            0 => Err(format!("there is no such volume as {:?}", self.id).into()),
            1 if found[0].is_in_use => Err(format!("volume {:?} is in use by a task", self.id).into()),
            1 => Ok(found.remove(0)),
            many => Err(format!("{many} volumes have the id {:?}; choose with --agent or --role", self.id).into()),
        }
    }
}

fn volumes(agents: &[Agent]) -> Result<Vec<Volume>, Failure> {
    let mut volumes = Vec::new();
    for agent in agents {
        let (total, unused) = total_and_unused(agent)?;
        volumes.extend(total.iter().filter_map(|resource| {
            Some(Volume {
                id: resource.kind().disk.as_ref()?.persistence_id.clone()?,
                agent_id: agent.agent_info.id.clone()?,
                host: agent.agent_info.hostname.clone(),
                kind: resource.kind().clone(),
                size: resource.amount()?,
                is_in_use: !unused.any(|kind| kind == resource.kind()),
            })
        }));
    }
    Ok(volumes)
}

fn list(agents: &[Agent], output: &Output) -> Result<(), Failure> {
    let row = |Volume { agent_id, host, id, kind, size, is_in_use }: &Volume| {
        let role = kind.reserved_for().map(Role::to_string).unwrap_or_default();
        let state = [if *is_in_use { "in use" } else { "free" }, if kind.shared { ",shared" } else { "" }].concat();
        let root = kind.disk.as_ref().and_then(|disk| disk.source.as_ref()?.root.clone()).unwrap_or_default();
        [
            id.clone(),
            role,
            cells::amount("disk", *size),
            state,
            host.clone(),
            agent_id.to_string(),
            cells::or_nothing(root),
        ]
    };
    let object = |Volume { agent_id, host, id, kind, size, is_in_use }: &Volume| {
        let resource = to_json_value(&wire(kind.clone(), *size));
        json!({"id": id, "agent_id": agent_id, "hostname": host, "in_use": is_in_use, "resource": resource})
    };
    output.list(&volumes(agents)?, ["ID", "ROLE", "SIZE", "STATE", "HOST", "AGENT", "ROOT"], row, object)
}

fn wire(kind: Kind, size: Scalar) -> v1::Resource {
    let all = Resources::from_iter([Resource::new(kind, Value::Scalar(size))]);
    all.to_wire(Format::Stack, None).pop().unwrap_or_default()
}

fn parse_size(text: &str) -> Result<Scalar, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale = match unit {
        "" | "m" | "mb" | "mib" => Some(1.0),
        "g" | "gb" | "gib" => Some(1024.0),
        "t" | "tb" | "tib" => Some(1024.0 * 1024.0),
        _ => None,
    };
    let size =
        number.trim().parse::<f64>().ok().zip(scale).and_then(|(number, scale)| Scalar::try_from(number * scale).ok());
    size.filter(|size| !size.is_zero()).ok_or("it is no size, as 512 (MiB), 10G and 1.5T are")
}
