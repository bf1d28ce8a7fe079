//! The actor that runs an [`Isolation`].

use std::sync::Arc;

use process::{Handle, Later, Node, Pid, Recipient, message};
use protocol::v1::{NetworkInfo, ResourceStatistics};
use protocol::{ContainerId, tags};

use crate::{Isolation, IsolatorError, Limitation, Setup, Subject};

pub struct Isolator(Box<dyn Isolation>);

impl Isolator {
    pub fn spawn(node: &Node, name: &str, isolation: Box<dyn Isolation>) -> Pid<Self> {
        node.spawn(format!("isolator({name})"), |_| Self(isolation))
    }
}

/// The first message that an isolator gets.
pub struct Recover {
    /// With the pid of each one's first process.
    pub running: Arc<[(Subject, u32)]>,
    pub alarm: Recipient<Limitation>,
}
pub struct Prepare(pub Arc<Subject>, pub Setup);
pub struct Isolate(pub ContainerId, pub u32);
pub struct Update(pub Arc<Subject>);
pub struct Usage(pub ContainerId);
pub struct Networks(pub ContainerId);
pub struct Cleanup(pub ContainerId);

message!(Recover => Result<Vec<ContainerId>, IsolatorError>);
message!(Prepare => Result<Setup, IsolatorError>, about |it| tags!(it.0.id));
message!(Isolate => Result<(), IsolatorError>, about |it| tags!(it.0));
message!(Update => Result<(), IsolatorError>, about |it| tags!(it.0.id));
message!(Usage => Result<ResourceStatistics, IsolatorError>, about |it| tags!(it.0));
message!(Networks => Vec<NetworkInfo>, about |it| tags!(it.0));
message!(Cleanup => Result<(), IsolatorError>, about |it| tags!(it.0));

impl Handle<Recover> for Isolator {
    fn handle(&mut self, Recover { running, alarm }: Recover) -> Later<Result<Vec<ContainerId>, IsolatorError>> {
        Later::new(self.0.recover(&running, alarm))
    }
}

impl Handle<Prepare> for Isolator {
    fn handle(&mut self, Prepare(container, setup): Prepare) -> Later<Result<Setup, IsolatorError>> {
        Later::new(self.0.prepare(&container, setup))
    }
}

impl Handle<Isolate> for Isolator {
    fn handle(&mut self, Isolate(container, pid): Isolate) -> Later<Result<(), IsolatorError>> {
        Later::new(self.0.isolate(&container, pid))
    }
}

impl Handle<Update> for Isolator {
    fn handle(&mut self, Update(container): Update) -> Later<Result<(), IsolatorError>> {
        Later::new(self.0.update(&container))
    }
}

impl Handle<Usage> for Isolator {
    fn handle(&mut self, Usage(container): Usage) -> Later<Result<ResourceStatistics, IsolatorError>> {
        Later::new(self.0.usage(&container))
    }
}

impl Handle<Networks> for Isolator {
    fn handle(&mut self, Networks(container): Networks) -> Vec<NetworkInfo> {
        self.0.networks(&container)
    }
}

impl Handle<Cleanup> for Isolator {
    fn handle(&mut self, Cleanup(container): Cleanup) -> Later<Result<(), IsolatorError>> {
        Later::new(self.0.cleanup(&container))
    }
}
