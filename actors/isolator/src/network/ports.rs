//! `network/ports`: finds containers that listen on TCP ports of the host that they were not given.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use process::{Guard, Map, Recipient, blocking, time};
use procfs::net::TcpState;
use procfs::process::{FDTarget, Process};
use protocol::ContainerId;
use protocol::resources::{self, Ranges, Resource, Value};
use protocol::v1::task_status::Reason;

use crate::catalogue::Kind;
use crate::cgroups::leash;
use crate::{Cgroup, Hierarchy, Isolation, Limitation, Result, Settings, Setup, Step, Subject, done};

pub const KIND: Kind = Kind::new("network/ports", create).brings(&[leash::NAME]);

struct Ports {
    checker: Rc<Checker>,
    _checking: Option<Guard>,
}

struct Checker {
    leashes: Hierarchy,
    interval: Duration,
    is_enforced: bool,
    /// `None` is every port.
    checked: Option<Ranges>,
    /// The ports of each top container, which answers for its nested ones.
    allowed: RefCell<Map<ContainerId, Ranges>>,
}

fn create(settings: &Settings) -> Result<Box<dyn Isolation>> {
    let checker = Checker {
        leashes: Hierarchy::for_leashes(settings)?,
        interval: settings.container_ports_watch_interval,
        is_enforced: settings.enforce_container_ports,
        checked: settings.container_ports_isolated_range.clone(),
        allowed: RefCell::default(),
    };
    Ok(Box::new(Ports { checker: Rc::new(checker), _checking: None }))
}

impl Isolation for Ports {
    /// Checks begin only now, when it is known who has which ports.
    fn recover(&mut self, running: &[(Subject, u32)], alarm: Recipient<Limitation>) -> Step<Vec<ContainerId>> {
        running.iter().for_each(|(container, _)| self.checker.track(container));
        self._checking = Some(process::spawn(self.checker.clone().check_for_ever(alarm)));
        done(Vec::new())
    }

    fn prepare(&mut self, container: &Subject, setup: Setup) -> Step<Setup> {
        self.checker.track(container);
        done(setup)
    }

    fn update(&mut self, container: &Subject) -> Step<()> {
        self.checker.track(container);
        done(())
    }

    fn cleanup(&mut self, container: &ContainerId) -> Step<()> {
        self.checker.allowed.borrow_mut().swap_remove(container);
        done(())
    }
}

impl Checker {
    fn track(&self, container: &Subject) {
        if !container.is_nested() {
            self.allowed.borrow_mut().insert(container.id.clone(), ports_in(&container.resources));
        }
    }

    async fn check_for_ever(self: Rc<Self>, alarm: Recipient<Limitation>) {
        loop {
            time::sleep(self.interval).await;
            let before = self.allowed.borrow().clone();
            let leashes: Vec<_> = before.keys().map(|id| self.leashes.of(id)).collect();
            let found = blocking(move || scan(&leashes)).await;
            for ((container, allowed), used) in before.iter().zip(found) {
                match self.judge(container, allowed, &used) {
                    Some(limitation) if self.is_enforced => {
                        self.allowed.borrow_mut().swap_remove(container);
                        alarm.tell(limitation);
                    }
                    Some(limitation) => tracing::warn!("{}", limitation.message),
                    None => {}
                }
            }
        }
    }

    /// A scan takes time. So a port is allowed if it was at either end, and a container that has gone is let be.
    fn judge(&self, container: &ContainerId, allowed_before: &Ranges, used: &Ranges) -> Option<Limitation> {
        let stray = used.without(allowed_before).without(self.allowed.borrow().get(container)?);
        let stray = self.checked.as_ref().map_or(stray.clone(), |checked| stray.without(&stray.without(checked)));
        (!stray.is_empty()).then(|| Limitation {
            container: container.clone(),
            message: format!("Container {container} is listening on unallocated port(s): {stray}"),
            resources: [Resource::new(resources::Kind::named("ports"), Value::Ranges(stray))].into_iter().collect(),
            reason: Reason::ContainerLimitation,
        })
    }
}

pub fn ports_in(resources: &protocol::Resources) -> Ranges {
    resources.iter().fold(Ranges::default(), |all, resource| match resource.value() {
        Value::Ranges(ports) if resource.kind().name == "ports" => all.union(ports),
        _ => all,
    })
}

/// The ports on which each cgroup's processes listen. Sockets of other network namespaces are not in our tables.
fn scan(leashes: &[Cgroup]) -> Vec<Ranges> {
    if leashes.is_empty() {
        return Vec::new();
    }
    let sockets = [procfs::net::tcp(), procfs::net::tcp6()].into_iter().flatten().flatten();
    let listeners = sockets.filter(|socket| socket.state == TcpState::Listen);
    let ports: BTreeMap<_, _> = listeners.map(|it| (it.inode, u64::from(it.local_address.port()))).collect();
    let used_in = |leash: &Cgroup| {
        let processes = leash.members("cgroup.procs").unwrap_or_default().into_iter().flat_map(Process::new);
        let used =
            processes.flat_map(|process| process.fd()).flatten().flatten().filter_map(|open| match open.target {
                FDTarget::Socket(inode) => ports.get(&inode).map(|port| (*port, *port)),
                _ => None,
            });
        Ranges::new(used).unwrap_or_default()
    };
    leashes.iter().map(used_in).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_innocent_container_is_blamed() {
        let (_folder, top) = Cgroup::fake(true, &[("cgroup.controllers", "")]);
        let settings =
            Settings { cgroups_hierarchy: top.path().into(), cgroups_root: "r".into(), ..Settings::default() };
        let ranges = |text: &str| text.parse::<Ranges>().unwrap();
        let checker = Checker {
            leashes: Hierarchy::for_leashes(&settings).unwrap(),
            interval: Duration::ZERO,
            is_enforced: true,
            checked: Some(ranges("[10-19]")),
            allowed: RefCell::new([("c".into(), ranges("[11-11]"))].into_iter().collect()),
        };
        let stray = |id: &str, used| checker.judge(&id.into(), &ranges("[10-10]"), &ranges(used));
        assert_eq!(stray("c", "[10-11,80-80]"), None);
        assert_eq!(stray("gone", "[12-12]"), None);
        assert_eq!(ports_in(&stray("c", "[9-13]").unwrap().resources), ranges("[12-13]"));
    }

    #[test]
    fn a_scan_finds_who_listens() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port().into();
        let (_ours, ours) = Cgroup::fake(true, &[("leaf/cgroup.procs", &std::process::id().to_string())]);
        let (_empty, empty) = Cgroup::fake(true, &[]);
        let found = scan(&[ours, empty]);
        assert!(found[0].contains(&Ranges::new([(port, port)]).unwrap()) && found[1].is_empty());
    }
}
