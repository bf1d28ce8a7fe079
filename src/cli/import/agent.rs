//! `mesolith import agent`.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use agent::{Estate, Saved};
use process::store::{Records, Store};
use protocol::Resources;
use protocol::resources::Kind;
use protocol::v1::master::call::Type;
use protocol::v1::{self, DrainState};
use protocol::wire::from_json_value;
use serde::Deserialize;
use serde_json::Value;

use super::{Changes, Failure, at, at_old_master, old_master, reach, say};
use crate::client::Client;
use crate::daemon::write_ahead::LoggedStore;
use crate::daemon::{self, CHECKPOINTS_FILE, WorkDirLock};

/// Take the dynamic reservations and persistent volumes of a drained agent of Mesos into a work dir of mesolith
///
/// Run it on the agent's host, while Mesos's agent still runs and mesolith's does not. No data is moved: mesolith's
/// agent serves each volume where it lies.
#[derive(clap::Args)]
pub struct Args {
    /// The agent of Mesos: HOST:PORT
    #[arg(value_name = "ADDRESS")]
    agent: String,
    /// The work dir that mesolith's agent will have
    #[arg(long = "work_dir", alias = "work-dir", value_name = "DIR")]
    work_dir: PathBuf,
    /// The master of Mesos, which is asked whether the agent is drained
    #[arg(long, value_name = "ADDRESS", required_unless_present = "assume_drained")]
    from: Option<String>,
    /// Ask no master. The agent must still be idle, and it is for you to keep tasks off it
    #[arg(long, conflicts_with = "from")]
    assume_drained: bool,
    /// A JSON file with your principal and secret for the agent of Mesos [default: --from-credential]
    #[arg(long, value_name = "FILE")]
    agent_credential: Option<PathBuf>,
    /// Where the work dir of Mesos's agent is on this host [default: what the agent says]
    #[arg(long, value_name = "DIR")]
    old_work_dir: Option<PathBuf>,
    /// Leave out what is reserved on the disks of resource providers, such as CSI volumes
    #[arg(long)]
    skip_providers: bool,
    /// Replace the reservations and volumes that mesolith's agent has by now. Their data is not deleted
    #[arg(long)]
    force: bool,
}

/// What we need of an agent's `/state`. No call of the v1 API shows what operations have made of its resources.
#[derive(Deserialize)]
struct State {
    id: String,
    /// Totals by name. Unlike the reservations, they are shown whole to everyone.
    resources: BTreeMap<String, Value>,
    reserved_resources_full: BTreeMap<String, Vec<Value>>,
    unreserved_resources_full: Vec<Value>,
    reserved_resources_allocated: BTreeMap<String, BTreeMap<String, Value>>,
    unreserved_resources_allocated: BTreeMap<String, Value>,
    frameworks: Vec<Value>,
    #[serde(default)]
    flags: BTreeMap<String, Value>,
}

pub async fn run(args: Args, from_credential: Option<&Path>, is_dry: bool) -> Result<Changes, Failure> {
    let agent = reach(&args.agent, args.agent_credential.as_deref().or(from_credential))?;
    let look = async || {
        let state = agent.get_json::<State>(Some(&args.agent), "/state", &[]).await;
        state.map_err(at("the old agent", "--agent-credential"))
    };
    let mut state = look().await?;
    if let Some(master) = &args.from {
        check_drained(&old_master(master, from_credential)?, &state.id).await?;
        // Only what it holds from now on is final.
        state = look().await?;
    }
    let total = state.total()?;
    state.check_idle()?;

    let (provided, total) =
        (total.filter(|kind| kind.provider.is_some()), total.filter(|kind| kind.provider.is_none()));
    let lost = Estate { total: provided, volumes_home: None }.made();
    if !lost.is_empty() && !args.skip_providers {
        let fault = format!("the disks of resource providers cannot be imported: {lost}");
        return Err(format!("{fault}. --skip-providers leaves them out").into());
    }
    lost.iter().try_for_each(|disk| say(&format!("left out {disk}: it is a resource provider's")))?;

    let volumes_home = total.any(lies_in_work_dir).then(|| state.work_dir(args.old_work_dir.as_deref())).transpose()?;
    let estate = Estate { total, volumes_home };
    describe(&estate)?.iter().try_for_each(|line| say(line))?;
    hand_over(estate, &args, is_dry).await
}

/// An agent forgets a drain once it has finished, so only its master knows that no more work will come.
async fn check_drained(master: &Client, id: &str) -> Result<(), Failure> {
    let agents = master.get(Type::GetAgents).await.map_err(at_old_master())?.get_agents.unwrap_or_default().agents;
    let agent = agents.iter().find(|agent| agent.agent_info.id.as_ref().is_some_and(|own| own.as_str() == id));
    let agent = agent.ok_or_else(|| format!("agent {id} is not registered with the old master"))?;
    match agent.drain_info.as_ref().map(v1::DrainInfo::state) {
        Some(DrainState::Drained) => Ok(()),
        Some(_) => Err(format!("agent {id} is still draining; wait until it is DRAINED").into()),
        None if agent.deactivated() => Ok(()),
        None => Err(format!("agent {id} is not drained, and may get new tasks; drain it with DRAIN_AGENT").into()),
    }
}

impl State {
    /// An ACL can hide a role's reservations, whose volumes the new agent would then offer as empty disk.
    fn total(&self) -> Result<Resources, Failure> {
        let listed = self.reserved_resources_full.values().flatten().chain(&self.unreserved_resources_full);
        let listed: Vec<v1::Resource> = listed.map(from_json_value).collect::<Result<_, _>>()?;
        let total = Resources::from_wire(&listed)?.filter(|kind| !kind.revocable);
        let by_name = total.map_kinds(|kind| Kind::named(kind.name));
        for (name, amount) in self.resources.iter().filter(|(name, _)| !name.ends_with("_revocable")) {
            let amount = amount.as_str().map_or_else(|| amount.to_string(), str::to_owned);
            let hidden = format!("{name}:{amount}").parse::<Resources>()? - &by_name;
            if !hidden.is_empty() {
                let fault = format!("the old agent does not show whom {hidden} is reserved for");
                return Err(format!("{fault}; use a principal that may view every role").into());
            }
        }
        Ok(total)
    }

    /// An ACL can hide a framework too, but not what it uses.
    fn check_idle(&self) -> Result<(), Failure> {
        let allocated = self.reserved_resources_allocated.values().chain([&self.unreserved_resources_allocated]);
        let is_in_use = allocated.flat_map(BTreeMap::values).any(|amount| amount.as_f64() != Some(0.0));
        if is_in_use || !self.frameworks.is_empty() {
            return Err("the old agent still has tasks or executors; drain it with DRAIN_AGENT".into());
        }
        Ok(())
    }

    fn work_dir(&self, given: Option<&Path>) -> Result<PathBuf, Failure> {
        let shown = self.flags.get("work_dir").and_then(Value::as_str).map(Path::new).filter(|it| it.is_absolute());
        let path = given.or(shown).ok_or("the old agent shows no absolute --work_dir; give it with --old-work-dir")?;
        Ok(path.canonicalize().map_err(|error| not_here("the old work dir", path, &error))?)
    }
}

fn not_here(what: &str, path: &Path, cause: &io::Error) -> String {
    format!("cannot find {what} at {}: {cause}; run this on the agent's host, or give --old-work-dir", path.display())
}

/// A disk's root may be relative to the work dir, too.
fn lies_in_work_dir(kind: &Kind) -> bool {
    match kind.disk.as_ref().and_then(|disk| disk.source.as_ref()) {
        Some(source) => source.root.as_ref().is_some_and(|root| Path::new(root).is_relative()),
        None => kind.is_persistent_volume(),
    }
}

/// A line for each reservation and volume. It fails unless the data of each volume is where our agent will look.
fn describe(estate: &Estate) -> Result<Vec<String>, Failure> {
    let home = estate.volumes_home.clone().unwrap_or_default();
    let mut lines = Vec::new();
    for resource in estate.made().iter() {
        lines.push(match agent::folder_of(&home, resource.kind()) {
            None => format!("reservation {resource}"),
            Some(folder) => {
                // Unlike listing it, this needs no rights to the folder and leaves its time of access alone.
                folder.metadata().map_err(|error| not_here(&format!("{resource}"), &folder, &error))?;
                format!("volume {resource} at {}", folder.display())
            }
        });
    }
    Ok(lines)
}

async fn hand_over(estate: Estate, args: &Args, is_dry: bool) -> Result<Changes, Failure> {
    daemon::refuse_foreign(&args.work_dir)?;
    let file = args.work_dir.join(CHECKPOINTS_FILE);
    let lock = args.work_dir.exists().then(|| WorkDirLock::take(&args.work_dir)).transpose()?;
    let saved = Saved::read(&peek(&file)?)?;
    let present = Estate::of(&saved);
    if present.made() == estate.made() && present.volumes_home == estate.volumes_home {
        return Ok(Changes::None);
    }
    if saved.has_work() {
        let advice = "start it and drain it, or run it once with --recover=cleanup";
        return Err(format!("mesolith's agent has tasks or unfinished work in this work dir; {advice}").into());
    }
    let (has_run, forgotten) = (saved.boot_id.is_some(), present.made() - &estate.made());
    if has_run && !present.made().is_empty() && !args.force {
        let fault = format!("mesolith's agent has run here, and has other reservations or volumes: {}", present.made());
        return Err(format!("{fault}. --force replaces them").into());
    }
    forgotten.iter().try_for_each(|resource| say(&format!("forgotten {resource}: the old agent does not have it")))?;
    if !is_dry {
        let work_dir = daemon::prepare_work_dir(&args.work_dir)?;
        let _lock = lock.map_or_else(|| WorkDirLock::take(&work_dir), Ok)?;
        let (store, _) = LoggedStore::open(file, agent::FORMATS)?;
        store.commit(estate.into_checkpoint().into()).await.map_err(|error| error as Failure)?;
    }
    Ok(Changes::Some)
}

/// Opening a store changes it, so this opens a copy of its file and its log.
fn peek(file: &Path) -> Result<Records, Failure> {
    let scratch = tempfile::tempdir()?;
    let copy = scratch.path().join("agent.redb");
    for (from, to) in [(file.to_owned(), copy.clone()), (file.with_extension("log"), copy.with_extension("log"))] {
        if let Some(error) = std::fs::copy(&from, to).err().filter(|error| error.kind() != ErrorKind::NotFound) {
            return Err(format!("cannot read {}: {error}", from.display()).into());
        }
    }
    let opened = LoggedStore::open(copy, agent::FORMATS);
    Ok(opened.map_err(|error| format!("cannot read a copy of {}: {error}", file.display()))?.1)
}
