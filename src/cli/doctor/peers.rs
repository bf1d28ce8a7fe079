//! Who is at the addresses that a daemon's flags name.

use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use clap::ArgMatches;
use futures::StreamExt;
use process::time;
use registrar::zookeeper::SESSION_TIMEOUT;
use serde_json::Value;
use transfer::web::root_cause;

use super::Verdict::{self, Failed, Warning};
use super::{Failure, Finding, settings, text, value};
use crate::client::{Source, http_client, url_of};

const PATIENCE: Duration = Duration::from_secs(5);

enum Leader {
    Nobody,
    Ours,
    OfMesos,
}

pub async fn engine(matches: &ArgMatches) -> Option<Finding> {
    let socket = value::<PathBuf>(matches, "docker_socket").filter(|_| settings::has_docker(matches))?;
    let ask = async {
        let client = transfer::web::direct_client().unix_socket(socket.clone()).build()?;
        get(client.get("http://docker/version")).await
    };
    Some(match ask.await {
        Ok(about) => Verdict::Ok.of("engine", format!("Docker {}", about["Version"].as_str().unwrap_or_default())),
        Err(error) => Failed.of("engine", format!("no answer at {}: {}", socket.display(), root_cause(&*error))),
    })
}

/// An agent waits for a master that is not there yet.
pub async fn master(matches: &ArgMatches) -> Option<Finding> {
    let source = Source::parse(text(matches, "master")?, SESSION_TIMEOUT).ok()?;
    Some(match leader(&source).await {
        Ok(Leader::Ours) => Verdict::Ok.of("master", "it is mesolith's"),
        Ok(Leader::OfMesos) => Failed.of("master", "it is Apache Mesos's, which an agent of mesolith cannot join"),
        Ok(Leader::Nobody) => Warning.of("master", "none is elected"),
        Err(error) => Warning.of("master", format!("no answer: {}", root_cause(&*error))),
    })
}

pub async fn election(matches: &ArgMatches) -> Option<Finding> {
    let source = Source::parse(text(matches, "zk")?, SESSION_TIMEOUT).ok();
    let source = source.filter(|source| matches!(source, Source::ZooKeeper { .. }))?;
    Some(match leader(&source).await {
        Ok(Leader::Ours) => Verdict::Ok.of("ZooKeeper", "a master of mesolith leads at this path"),
        Ok(Leader::OfMesos) => Failed.of("ZooKeeper", "Apache Mesos leads at this path; give --zk a path of its own"),
        Ok(Leader::Nobody) => Verdict::Ok.of("ZooKeeper", "no master is at this path yet"),
        Err(error) => Warning.of("ZooKeeper", format!("cannot tell who leads: {}", root_cause(&*error))),
    })
}

async fn leader(source: &Source) -> Result<Leader, Failure> {
    let master = match source {
        Source::Address(url) => url.clone(),
        Source::ZooKeeper { zookeeper, scheme } => {
            let leader = time::within(PATIENCE, pin!(zookeeper.leaders()).next()).await?.transpose()?;
            let Some(leader) = leader.flatten() else { return Ok(Leader::Nobody) };
            url_of(&leader, scheme)?
        }
    };
    let version = get(http_client(source.scheme(), None)?.get(master.join("/version")?)).await?;
    Ok(if version["mesolith_version"].is_string() { Leader::Ours } else { Leader::OfMesos })
}

async fn get(request: reqwest::RequestBuilder) -> Result<Value, Failure> {
    let response = request.timeout(PATIENCE).send().await?.error_for_status()?;
    Ok(serde_json::from_slice(&response.bytes().await?)?)
}
