//! One look at a task: by a command inside its container, by HTTP or by TCP.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use std::rc::Rc;
use std::time::Duration;

use containerizer::Containerizer;
use containerizer::messages::{Destroy, IsRunning, Run};
use process::time::{self, FOREVER};
use process::{Node, Pid};
use protocol::v1::check_status_info::{Command, Http, Tcp};
use protocol::v1::network_info::Protocol;
use protocol::v1::{self, CheckStatusInfo, check_info, health_check};
use protocol::{ContainerId, duration};

use crate::host::Prober;

/// Mesos allows an interval of zero, which would spin.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

pub struct Schedule {
    probe: Probe,
    pub delay: Duration,
    pub interval: Duration,
    timeout: Duration,
}

enum Probe {
    Command(v1::CommandInfo),
    Http(String),
    Tcp(SocketAddr),
}

impl Schedule {
    /// The master has made sure that a check has what its type names.
    pub fn of_health_check(check: &v1::HealthCheck) -> Self {
        let (http, tcp) = (check.http.clone().unwrap_or_default(), check.tcp.unwrap_or_default());
        let probe = match check.kind() {
            health_check::Type::Http => {
                let scheme = http.scheme.as_deref().unwrap_or("http");
                Probe::Http(format!("{scheme}://{}{}", loopback(http.protocol(), http.port), http.path()))
            }
            health_check::Type::Tcp => Probe::Tcp(loopback(tcp.protocol(), tcp.port)),
            _ => Probe::Command(check.command.clone().unwrap_or_default()),
        };
        Self::new(probe, [check.delay_seconds(), check.interval_seconds(), check.timeout_seconds()])
    }

    pub fn of_check(check: &v1::CheckInfo) -> Self {
        let (http, tcp) = (check.http.clone().unwrap_or_default(), check.tcp.unwrap_or_default());
        let probe = match check.r#type() {
            check_info::Type::Http => {
                Probe::Http(format!("http://{}{}", loopback(Protocol::IPv4, http.port), http.path()))
            }
            check_info::Type::Tcp => Probe::Tcp(loopback(Protocol::IPv4, tcp.port)),
            _ => Probe::Command(check.command.clone().unwrap_or_default().command),
        };
        Self::new(probe, [check.delay_seconds(), check.interval_seconds(), check.timeout_seconds()])
    }

    fn new(probe: Probe, seconds: [f64; 3]) -> Self {
        let [delay, interval, timeout] = seconds.map(|seconds| duration::from_seconds(seconds).unwrap_or(FOREVER));
        let timeout = if timeout.is_zero() { FOREVER } else { timeout };
        Self { probe, delay, interval: interval.max(SHORTEST_INTERVAL), timeout }
    }
}

/// A port beyond the last is one on which nothing listens.
fn loopback(protocol: Protocol, port: u32) -> SocketAddr {
    let ip: IpAddr = if protocol == Protocol::IPv6 { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() };
    (ip, port.try_into().unwrap_or(0)).into()
}

/// What a check of this type reports while it has no result.
pub fn no_reading(kind: check_info::Type) -> CheckStatusInfo {
    CheckStatusInfo {
        r#type: Some(kind.into()),
        command: (kind == check_info::Type::Command).then(Command::default),
        http: (kind == check_info::Type::Http).then(Http::default),
        tcp: (kind == check_info::Type::Tcp).then(Tcp::default),
    }
}

pub fn is_healthy(CheckStatusInfo { command, http, tcp, .. }: &CheckStatusInfo) -> bool {
    command.is_some_and(|command| command.exit_code == Some(0))
        || http.is_some_and(|http| (200..400).contains(&http.status_code()))
        || tcp.is_some_and(|tcp| tcp.succeeded())
}

/// A running task, and the means to look at it.
pub struct Patient {
    pub container: ContainerId,
    pub pid: u32,
    pub node: Node,
    pub containerizer: Pid<Containerizer>,
    pub prober: Rc<dyn Prober>,
}

impl Patient {
    /// `None` if the look says nothing about the task, because its container is on its way out.
    pub async fn examine(&self, Schedule { probe, timeout, .. }: &Schedule) -> Option<CheckStatusInfo> {
        Some(match probe {
            Probe::Command(command) => {
                let command = Some(Command { exit_code: self.run(command, *timeout).await? });
                CheckStatusInfo { command, ..no_reading(check_info::Type::Command) }
            }
            Probe::Http(url) => {
                let answer = time::within(*timeout, self.prober.get(&self.container, self.pid, url)).await;
                let http = Some(Http { status_code: answer.ok().and_then(Result::ok).map(u32::from) });
                CheckStatusInfo { http, ..no_reading(check_info::Type::Http) }
            }
            Probe::Tcp(address) => {
                let connected = time::within(*timeout, self.prober.connect(&self.container, self.pid, *address)).await;
                let tcp = Some(Tcp { succeeded: connected.ok().map(|connected| connected.is_ok()) });
                CheckStatusInfo { tcp, ..no_reading(check_info::Type::Tcp) }
            }
        })
    }

    /// The command's exit code, if it has one in time.
    async fn run(&self, command: &v1::CommandInfo, timeout: Duration) -> Option<Option<i32>> {
        let id = self.container.child(&format!("check-{}", self.node.uuid()));
        let run = self.containerizer.ask(Run(id.clone(), command.clone()));
        let Ok(outcome) = time::within(timeout, run).await else {
            self.containerizer.tell(Destroy(id));
            return Some(None);
        };
        let exit = outcome
            .ok()?
            .inspect_err(|error| tracing::debug!("a check of container {} did not run: {error}", self.container));
        match exit.ok().and_then(|exit| exit.code()) {
            Some(code) => Some(Some(code)),
            // A destroy takes a container's children first.
            None => self.containerizer.ask(IsRunning(self.container.clone())).await.ok()?.then_some(None),
        }
    }
}
