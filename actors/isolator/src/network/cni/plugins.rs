//! Running CNI plugins.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;

use process::time;
use protocol::{ContainerId, ids};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::network::Network;
use crate::error::refusal;
use crate::{IsolatorError, Result};

const TIMEOUT: Duration = Duration::from_secs(30);
/// Plugins run `iptables`, and a service may have been started with no `PATH`.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The folders in which plugins are looked for.
pub struct Plugins(pub Vec<PathBuf>);

/// One call of the plugins of one network.
struct Call<'a> {
    verb: &'static str,
    container: &'a ContainerId,
    namespace: Option<&'a Path>,
    network: &'a Network,
}

impl Plugins {
    pub fn find(&self, config: &Value) -> Result<PathBuf> {
        let name = config["type"].as_str().unwrap_or_default();
        let places = self.0.iter().filter(|_| ids::validate(name).is_ok()).map(|folder| folder.join(name));
        let missing = || refusal(format!("the CNI plugin {name:?}"), "it is not in --network_cni_plugins_dir");
        places.into_iter().find(|path| path.is_file()).ok_or_else(missing)
    }

    /// Each plugin is told the result of the one before.
    pub async fn add(&self, container: &ContainerId, namespace: &Path, network: &mut Network) -> Result<()> {
        for config in network.chain.clone() {
            let call = Call { verb: "ADD", container, namespace: Some(namespace), network };
            let answer = self.run(&call, &config).await?;
            network.result = Some(serde_json::from_slice(&answer).map_err(|error| call.failed(&config, error.into()))?);
        }
        Ok(())
    }

    /// Calls every plugin, the last one first, and returns all their failures.
    pub async fn delete(
        &self,
        container: &ContainerId,
        namespace: Option<&Path>,
        network: &Network,
    ) -> Vec<IsolatorError> {
        let (call, mut failures) = (Call { verb: "DEL", container, namespace, network }, Vec::new());
        for config in network.chain.iter().rev() {
            failures.extend(self.run(&call, config).await.err());
        }
        failures
    }

    async fn run(&self, call: &Call<'_>, config: &Value) -> Result<Vec<u8>> {
        let mut input = config.clone();
        if let Some((input, result)) = input.as_object_mut().zip(call.network.result.clone()) {
            input.insert("prevResult".to_owned(), result);
        }
        let mut command = Command::new(self.find(config)?);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or(DEFAULT_PATH.into()));
        command.env("CNI_COMMAND", call.verb).env("CNI_CONTAINERID", call.container.as_str());
        command.env("CNI_IFNAME", &call.network.interface).envs(call.namespace.map(|path| ("CNI_NETNS", path)));
        command.env("CNI_PATH", std::env::join_paths(&self.0).unwrap_or_default());
        let output = time::within(TIMEOUT, converse(command, input.to_string())).await.map_err(io::Error::other);
        output.flatten().and_then(answer).map_err(|cause| call.failed(config, cause))
    }
}

impl Call<'_> {
    fn failed(&self, config: &Value, cause: io::Error) -> IsolatorError {
        let (plugin, verb, network) = (config["type"].as_str().unwrap_or_default(), self.verb, &self.network.name);
        IsolatorError { action: format!("{verb} of plugin {plugin} failed on network {network:?}"), cause }
    }
}

async fn converse(mut command: Command, input: String) -> io::Result<Output> {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut stdin = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
    // A plugin that fails before it has read its input has more to say than the broken pipe does.
    let tell = async move { _ = stdin.write_all(input.as_bytes()).await };
    futures::join!(tell, child.wait_with_output()).1
}

/// A plugin should describe its failure in JSON. If it has not, its last words will have to do.
fn answer(Output { status, stdout, stderr }: Output) -> io::Result<Vec<u8>> {
    if status.success() {
        return Ok(stdout);
    }
    let described: Value = serde_json::from_slice(&stdout).unwrap_or_default();
    let stderr = String::from_utf8_lossy(&stderr);
    let words = described["msg"].as_str().or(stderr.lines().next_back()).map_or(status.to_string(), str::to_owned);
    let details = described["details"].as_str().map(|details| format!(" ({details})")).unwrap_or_default();
    Err(io::Error::other(words.chars().chain(details.chars()).take(1000).collect::<String>()))
}
