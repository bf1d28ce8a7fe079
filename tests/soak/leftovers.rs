//! What is left once every framework has gone. There must be nothing.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use mesolith::client::{Budget, Client, Event, v1};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use crate::Result;
use crate::churn::remove_forsaken_frameworks;
use crate::site::{Daemon, PATIENCE, RESOURCES, Site, below};

/// The files that a daemon keeps when it has nothing to do. Its socket dir, exit statuses and sandboxes are empty.
const PERMANENT: [&str; 3] = ["meta/registry.redb", "meta/agent.redb", "meta/agent.log"];

pub async fn once_settled(site: &Site) -> Vec<String> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let left = find(site).await.unwrap_or_else(|error| vec![error.to_string()]);
        if left.is_empty() {
            return Vec::from_iter(offers_are_whole(site).await.err().map(|error| error.to_string()));
        }
        if Instant::now() > deadline {
            return left;
        }
        sleep(Duration::from_secs(1)).await;
    }
}

async fn find(site: &Site) -> Result<Vec<String>> {
    remove_forsaken_frameworks(site).await?;
    let mut left = Vec::new();
    let mut expect_none = |what: &str, found: Vec<String>| {
        if !found.is_empty() {
            left.push(format!("{} {what}: {}", found.len(), found[..found.len().min(5)].join(", ")));
        }
    };
    let named = |list: &Value, key: &str| match list.as_array() {
        Some(list) => list.iter().map(|item| item[key].to_string()).collect(),
        None => vec![format!("not a list: {list}")],
    };
    let paths = |paths: Vec<PathBuf>| paths.iter().map(|path| path.display().to_string()).collect();

    let master = &site.master;
    expect_none("frameworks at the master", named(&site.get(master, "/state").await?["frameworks"], "name"));
    expect_none("roles", named(&site.get(master, "/roles").await?["roles"], "name"));
    expect_none("metrics of the master", in_use(&site.get(master, "/metrics/snapshot").await?));
    for agent in &site.agents {
        let of = |what| format!("{what} of {}", agent.name);
        expect_none(&of("frameworks"), named(&site.get(agent, "/state").await?["frameworks"], "name"));
        expect_none(&of("containers"), named(&site.get(agent, "/containers").await?, "container_id"));
        expect_none(&of("leaks"), named(&site.get(agent, "/mesolith/leaks").await?["leaks"], "container_id"));
        expect_none(&of("metrics"), in_use(&site.get(agent, "/metrics/snapshot").await?));
    }
    for daemon in site.daemons() {
        expect_none(&format!("files of {}", daemon.name), paths(files(daemon)));
    }
    expect_none("processes", site.processes().iter().map(|it| format!("{} ({})", it.pid, it.comm)).collect());
    expect_none("cgroups", paths(site.cgroups()));
    let mounts = procfs::process::Process::myself()?.mountinfo()?.into_iter().map(|mount| mount.mount_point);
    expect_none("mounts", paths(mounts.filter(|point| point.starts_with(&site.folder)).collect()));
    Ok(left)
}

/// The metrics that are 0 in an idle cluster, and are not.
fn in_use(metrics: &Value) -> Vec<String> {
    const ENDINGS: [&str; 11] = [
        "cpus_used",
        "mem_used",
        "disk_used",
        "_withheld",
        "offered_or_allocated",
        "tasks_staging",
        "tasks_starting",
        "tasks_running",
        "tasks_unreachable",
        "recovery_errors",
        "path_removals_failed",
    ];
    let is_in_use = |(name, value): &(&String, &Value)| {
        ENDINGS.iter().any(|ending| name.ends_with(ending)) && value.as_f64() != Some(0.0)
    };
    metrics.as_object().into_iter().flatten().filter(is_in_use).map(|(name, value)| format!("{name}={value}")).collect()
}

/// The empty folders of the layout itself, such as `meta/exits`, may stay. None that is named for an id may.
fn files(daemon: &Daemon) -> Vec<PathBuf> {
    let is_left = |path: &PathBuf| {
        let own = path.strip_prefix(&daemon.work_dir).unwrap_or(path);
        let is_layout = path.is_dir() && !own.to_string_lossy().contains('-');
        !is_layout && !PERMANENT.iter().any(|name| own.as_os_str() == *name)
    };
    below(&daemon.work_dir).into_iter().filter(is_left).collect()
}

async fn offers_are_whole(site: &Site) -> Result {
    let info = v1::FrameworkInfo { name: "last".into(), user: "nobody".into(), ..Default::default() };
    let mut scheduler = Client::new(&site.master.address)?.subscribe(info).await?;
    let mut awaited: BTreeSet<_> = site.agents.iter().map(|agent| agent.name).collect();
    while !awaited.is_empty() {
        let event = timeout(PATIENCE, scheduler.next_event()).await;
        if let Event::Offers(offers) = event.map_err(|_| format!("{awaited:?} are not offered whole"))?? {
            for offer in offers.iter().filter(|offer| Budget::of(offer).take(&RESOURCES).is_some()) {
                awaited.remove(offer.hostname.as_str());
            }
        }
    }
    Ok(scheduler.teardown().await?)
}
