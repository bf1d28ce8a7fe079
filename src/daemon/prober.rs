//! HTTP and TCP checks on the real network.

use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;

use agent::host::Prober;
use containerizer::host::HostStep;
use futures::FutureExt;
use futures::channel::oneshot;
use nix::sched::{CloneFlags, setns};
use protocol::ContainerId;
use transfer::unverified::unverified_client;
use transfer::web::root_cause;

pub struct OnLoopback;

impl Prober for OnLoopback {
    fn get(&self, _: &ContainerId, pid: u32, url: &str) -> HostStep<u16> {
        let url = url.to_owned();
        in_network_of(pid, async move {
            let answer = async { unverified_client().build()?.get(url).send().await }.await;
            answer.map(|answer| answer.status().as_u16()).map_err(|error| io::Error::other(root_cause(&error)))
        })
    }

    fn connect(&self, _: &ContainerId, pid: u32, address: SocketAddr) -> HostStep<()> {
        in_network_of(pid, async move { tokio::net::TcpStream::connect(address).await.map(drop) })
    }
}

/// A socket belongs to the network of the thread that makes it, so another network takes another thread.
fn in_network_of<T: Send + 'static>(
    pid: u32,
    probe: impl Future<Output = io::Result<T>> + Send + 'static,
) -> HostStep<T> {
    async move {
        let Some(network) = foreign_network(pid)? else { return probe.await };
        let (mut answer, answered) = oneshot::channel();
        std::thread::Builder::new().spawn(move || {
            let unless_cancelled = async {
                tokio::select! {
                    biased;
                    outcome = probe => outcome,
                    () = answer.cancellation() => Err(io::ErrorKind::Interrupted.into()),
                }
            };
            let entered = setns(network, CloneFlags::CLONE_NEWNET).map_err(io::Error::from);
            let outcome = entered.and_then(|()| process::runtime::run_real(unless_cancelled)?);
            let _ = answer.send(outcome);
        })?;
        answered.await.map_err(io::Error::other)?
    }
    .boxed_local()
}

/// Only root can give a task a network of its own, or look at another user's.
fn foreign_network(pid: u32) -> io::Result<Option<File>> {
    if !nix::unistd::Uid::effective().is_root() {
        return Ok(None);
    }
    let network = File::open(format!("/proc/{pid}/ns/net"))?;
    Ok((network.metadata()?.ino() != fs::metadata("/proc/thread-self/ns/net")?.ino()).then_some(network))
}
