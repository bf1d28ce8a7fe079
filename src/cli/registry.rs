//! `mesolith registry`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use process::store::{Batch, Records, Store};
use registrar::zookeeper::{SESSION_TIMEOUT, ZooKeeper};
use registrar::{Registry, backup};

use super::Failure;
use super::login::Login;
use crate::client::{OverHttp, expand};
use crate::daemon::store::RedbStore;
use crate::daemon::{self, REGISTRY_FILE};
use crate::text::print_line;

const MAX_EXPORT: u64 = 1 << 30;

/// Back the masters' registry up, restore it, or move it between a work dir and ZooKeeper
///
/// The registry has the agents, quotas, weights and maintenance. Tasks and reservations are kept by the agents.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith registry export --master 10.0.0.1:5050 backup.json
  mesolith registry import --work_dir /var/lib/mesolith/master backup.json
  mesolith registry export --work_dir /var/lib/mesolith/master | mesolith registry import --zk zk://zk1:2181/mesos")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write the registry out as JSON
    Export {
        #[command(flatten)]
        home: Home,
        /// Ask a running master
        #[arg(long, value_name = "ADDRESS", group = "home")]
        master: Option<String>,
        #[command(flatten)]
        login: Login,
        /// It is replaced only once the export is whole [default: standard output]
        file: Option<PathBuf>,
    },
    /// Replace the registry with an export, all at once. No master may be running
    Import {
        #[command(flatten)]
        home: Home,
        /// Replace a registry that is not empty
        #[arg(long)]
        force: bool,
        /// The export [default: standard input]
        file: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("home").required(true))]
struct Home {
    /// The work dir of a master that is not running
    #[arg(long = "work_dir", alias = "work-dir", value_name = "DIR", group = "home")]
    work_dir: Option<PathBuf>,
    /// The masters' --zk
    #[arg(long, value_name = "URL", group = "home")]
    zk: Option<String>,
}

pub fn main(args: Args) -> Result<ExitCode, Failure> {
    daemon::run(async {
        match args.action {
            Action::Export { home, master, login, file } => {
                let registry = match master {
                    Some(master) => ask(&login.to(&master)?).await?,
                    None => Registry::read(&home.export().await?)?,
                };
                let text = backup::write(registry);
                match file.filter(|path| path != "-") {
                    Some(path) => {
                        save(&path, &text).map_err(|error| format!("cannot write {}: {error}", path.display()))?
                    }
                    None => print_line(text)?,
                }
            }
            Action::Import { home, force, file } => {
                let file = file.filter(|path| path != "-");
                let name = file.as_ref().map_or("standard input".to_owned(), |path| path.display().to_string());
                let registry = load(file.as_deref()).map_err(|error| format!("cannot import {name}: {error}"))?;
                if !home.import(registry.records(), force).await? {
                    return Err("the registry there is not empty; --force replaces it".into());
                }
                let Registry { agents, quotas, weights, .. } = registry;
                print_line(format!(
                    "Imported agents: {}, quotas: {}, weights: {}",
                    agents.len(),
                    quotas.len(),
                    weights.len()
                ))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}

async fn ask(master: &OverHttp) -> Result<Registry, Failure> {
    let document: serde_json::Value = master.get_json(None, "/mesolith/registry", &[]).await?;
    Ok(backup::read(&document.to_string()).map_err(|error| format!("cannot read the master's answer: {error}"))?)
}

impl Home {
    fn zookeeper(&self) -> Result<ZooKeeper, Failure> {
        let url = expand(self.zk.as_deref().unwrap_or_default())?;
        Ok(ZooKeeper::at(&url, SESSION_TIMEOUT).map_err(daemon::DaemonError::from)?)
    }

    async fn export(&self) -> Result<Records, Failure> {
        let Some(folder) = &self.work_dir else { return Ok(self.zookeeper()?.export().await?) };
        daemon::refuse_foreign(folder)?;
        let file = folder.join(REGISTRY_FILE);
        file.metadata().map_err(|error| format!("there is no registry at {}: {error}", file.display()))?;
        Ok(RedbStore::open(file, registrar::FORMAT)?.1)
    }

    /// Returns whether it did. Without `force`, only an empty registry is replaced.
    async fn import(&self, records: Records, force: bool) -> Result<bool, Failure> {
        let Some(folder) = &self.work_dir else { return Ok(self.zookeeper()?.import(records, force).await?) };
        let (store, present) =
            RedbStore::open(daemon::prepare_work_dir(folder)?.join(REGISTRY_FILE), registrar::FORMAT)?;
        if !force && !present.is_empty() {
            return Ok(false);
        }
        let mut batch: Batch = present.into_keys().map(|key| (key, None)).collect();
        batch.extend(records.into_iter().map(|(key, value)| (key, Some(value))));
        store.commit(batch.into()).await.map_err(|error| error as Failure)?;
        Ok(true)
    }
}

fn load(file: Option<&Path>) -> Result<Registry, Failure> {
    let source: Box<dyn Read> = match file {
        Some(path) => Box::new(File::open(path)?),
        None => Box::new(io::stdin()),
    };
    let mut bytes = Vec::new();
    if source.take(MAX_EXPORT + 1).read_to_end(&mut bytes)? as u64 > MAX_EXPORT {
        return Err("it is larger than 1 GiB".into());
    }
    Ok(backup::read(&encoding_rs::UTF_8.decode(&bytes).0)?)
}

/// A failure leaves the last backup as it was.
fn save(path: &Path, text: &str) -> io::Result<()> {
    // Such as /dev/stdout, which a rename would replace.
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return writeln!(File::create(path)?, "{text}");
    }
    let folder = path.parent().filter(|folder| *folder != "").unwrap_or(".".as_ref());
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(draft, "{text}")?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(folder)?.sync_all()
}
