//! What can be asked of a container while it lives.

use std::rc::Rc;

use futures::future::join_all;
use process::{Handle, Later, time};
use prost::Message as _;
use protocol::v1::ResourceStatistics;
use protocol::{ContainerId, Scalar};

use crate::Containerizer;
use crate::container::{Container, State};
use crate::host::{AttachError, InputSink, OutputStream};
use crate::messages::{
    AttachInput, AttachOutput, IsRunning, List, Listed, Signal, Subject, Update, UpdateError, Usage,
};

impl Containerizer {
    fn live(&self, id: &ContainerId) -> Option<&Rc<Container>> {
        self.containers.get(id).filter(|container| !container.termination.initialized())
    }
}

impl Handle<Update> for Containerizer {
    fn handle(&mut self, Update(new): Update) -> Later<Result<(), UpdateError>> {
        let (crew, container) = (self.crew.clone(), self.containers.get(&new.id).cloned());
        if let Some(container) = &container {
            let Subject { resources, limits, volumes, .. } = new;
            container.subject.replace_with(|old| Subject { resources, limits, volumes, ..(**old).clone() }.into());
        }
        Later::new(async move {
            let container = container.ok_or(UpdateError::NotRunning)?;
            // An isolator can only update what it has prepared and isolated.
            container.reached(State::Fetching).await;
            let _turn = container.updating.lock().await;
            if container.state() == State::Destroying {
                return Err(UpdateError::NotRunning);
            }
            let subject = container.subject();
            if let Some(docker) = &container.docker {
                return docker.update(&subject).await.map_err(|error| UpdateError::Docker(error.to_string()));
            }
            let updates = crew.isolators.iter().map(async |(name, isolator)| {
                match time::within(crew.config.step_timeout, isolator.ask(isolator::Update(subject.clone()))).await {
                    Ok(Ok(updated)) => updated.err().map(|error| format!("{name}: {error}")),
                    Ok(Err(discarded)) => Some(format!("{name}: {discarded}")),
                    Err(late) => Some(format!("{name}: {late}")),
                }
            });
            let errors: Vec<_> = join_all(updates).await.into_iter().flatten().collect();
            if errors.is_empty() { Ok(()) } else { Err(UpdateError::Isolators(errors)) }
        })
    }
}

impl Handle<Signal> for Containerizer {
    fn handle(&mut self, Signal(id, signal): Signal) -> bool {
        let Some(container) = self.live(&id) else { return false };
        match container.started.get() {
            Some(_) => self.crew.launcher.signal(&id, signal),
            None => self.destroy(&id),
        }
        true
    }
}

impl Handle<IsRunning> for Containerizer {
    fn handle(&mut self, IsRunning(id): IsRunning) -> bool {
        self.containers.get(&id).is_some_and(|container| container.state() == State::Running)
    }
}

impl Handle<List> for Containerizer {
    fn handle(&mut self, _: List) -> Vec<Listed> {
        let live = self.containers.values().filter(|container| !container.termination.initialized());
        live.map(|it| Listed { id: it.id().clone(), is_standalone: it.is_standalone, pid: it.started.get() }).collect()
    }
}

impl Handle<AttachOutput> for Containerizer {
    /// The container may have ended: a session's output waits for its first reader.
    fn handle(&mut self, AttachOutput(id): AttachOutput) -> Later<Result<OutputStream, AttachError>> {
        let (crew, container) = (self.crew.clone(), self.containers.get(&id).cloned());
        Later::new(async move {
            container.ok_or(AttachError::NotRunning)?.reached(State::Fetching).await;
            crew.launcher.attach_output(&id).await
        })
    }
}

impl Handle<AttachInput> for Containerizer {
    fn handle(&mut self, AttachInput(id): AttachInput) -> Later<Result<Box<dyn InputSink>, AttachError>> {
        let (crew, container) = (self.crew.clone(), self.live(&id).cloned());
        Later::new(async move {
            container.ok_or(AttachError::NotRunning)?.reached(State::Fetching).await;
            crew.launcher.attach_input(&id).await
        })
    }
}

impl Handle<Usage> for Containerizer {
    fn handle(&mut self, Usage(id): Usage) -> Later<Option<ResourceStatistics>> {
        let container = self.containers.get(&id).filter(|container| container.state() == State::Running).cloned();
        let crew = self.crew.clone();
        Later::new(async move {
            let container = container.filter(|it| it.docker.is_none() || it.parent.is_none())?;
            if let Some(docker) = &container.docker {
                let measured = docker.engine.usage(&container.subject(), container.started.get()?).await;
                let usage = measured.inspect_err(|error| tracing::warn!("cannot measure container {id}: {error}"));
                return Some(ResourceStatistics { timestamp: crew.cx.node().now().seconds(), ..usage.ok()? });
            }
            let asks = crew
                .isolators
                .iter()
                .map(|(_, isolator)| time::within(crew.config.step_timeout, isolator.ask(isolator::Usage(id.clone()))));
            let mut usage = ResourceStatistics::default();
            for part in join_all(asks).await.into_iter().flatten().flatten().flatten() {
                // Protobuf's merge sets the fields that the part has, and leaves the others.
                usage.merge(part.encode_to_vec().as_slice()).ok()?;
            }
            let Subject { resources, limits, .. } = &*container.subject();
            let (cpus, mem) = (resources.amount("cpus"), resources.amount("mem"));
            let bytes = |megabytes: Scalar| megabytes.thousandths().saturating_mul(1 << 20) / 1000;
            let mem_limit = limits.mem.map_or(Some(mem), |limit| limit.try_into().ok());
            // An isolator that enforces `cpus` as a share says so, and then it is no limit. It also knows what an
            // infinite limit comes to.
            let requested_cpus = usage.cpus_soft_limit.is_none().then_some(cpus.to_f64());
            Some(ResourceStatistics {
                timestamp: crew.cx.node().now().seconds(),
                cpus_soft_limit: Some(cpus.to_f64()),
                cpus_limit: limits.cpus.filter(|limit| limit.is_finite()).or(usage.cpus_limit).or(requested_cpus),
                mem_soft_limit_bytes: Some(bytes(mem)),
                mem_limit_bytes: mem_limit.map(bytes).or(usage.mem_limit_bytes),
                ..usage
            })
        })
    }
}
