//! Offer operations on the agent: reservations, volumes and disks.
//!
//! An operation is stored before the host is touched, and its end before the next on the same volume or disk
//! begins. So after a crash only the first that is pending there can be half done, and each step can be done again.

use std::rc::Rc;
use std::time::Duration;

use process::time::{self, Backoff};
use process::{Handle, Timer, message};
use protocol::Resources;
use protocol::link::ToMaster;
use protocol::operation::{Operation, OperationKey};
use protocol::resources::{Format, Resource};
use protocol::v1::{self, OperationState, OperationStatus};

use crate::disk_work::places;
use crate::host::Disks;
use crate::updates::RETRY;
use crate::{Agent, volumes};

const HOST_RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));

pub struct Tracked {
    /// Its place in the order of arrival.
    pub serial: u64,
    pub operation: Operation,
    retry: Option<Timer>,
    backoff: Backoff,
}

impl Tracked {
    pub fn new(serial: u64, operation: Operation) -> Self {
        Self { serial, operation, retry: None, backoff: RETRY }
    }
}

/// With what it has made, or why it failed.
struct OperationDone(OperationKey, Result<Resources, String>);
struct RetryOperation(OperationKey);
message!(OperationDone);
message!(RetryOperation);

impl Agent {
    pub(crate) fn apply(&mut self, operation: Operation) {
        let Some(converted) = operation.conversion.apply(&self.total) else {
            // Registering again gives the master our total, and tells it that the operation was dropped.
            return self.reconnect("it has asked to convert resources that this agent does not have");
        };
        if operation.is_speculative() {
            self.total = converted;
            self.save_total();
        }
        let (key, serial) =
            (operation.key, self.operations.values().map(|tracked| tracked.serial + 1).max().unwrap_or(0));
        self.operations.insert(key, Tracked::new(serial, operation));
        self.save_operation(key);
        self.carry_out(key);
    }

    /// After a restart: disks may need mounting again, and operations that were pending are taken up.
    pub(crate) fn resume_operations(&mut self) {
        for disk in self.total.filter(|kind| kind.provider.is_some() && kind.is_indivisible()).iter() {
            let (disks, places) =
                (self.disks.clone(), places(&self.volumes_home, &std::iter::once(disk.clone()).collect()));
            self.disk_work.queue(places, async move { insist(|| disks.restore_disk(&disk)).await });
        }
        let mut pending: Vec<_> = self
            .operations
            .iter()
            .filter(|(_, tracked)| tracked.operation.outcome.is_none())
            .map(|(key, tracked)| (tracked.serial, *key))
            .collect();
        pending.sort_unstable();
        pending.into_iter().for_each(|(_, key)| self.carry_out(key));
    }

    fn carry_out(&mut self, key: OperationKey) {
        let (operation, disks, home) =
            (self.operations[&key].operation.clone(), self.disks.clone(), self.volumes_home.clone());
        let (journal, agent) = (self.journal.clone(), self.cx.pid().clone());
        let touched = operation.conversion.consumed.clone() + &operation.conversion.converted;
        self.disk_work.queue(places(&home, &touched), async move {
            journal.synced().await;
            let outcome = match operation.conversion.consumed.iter().next().filter(|_| !operation.is_speculative()) {
                Some(source) => convert_disk(&disks, &operation, &source).await.map_err(|error| error.to_string()),
                None => {
                    // The master has long counted it as done, so there is no way back.
                    for change in volumes::changes(&home, &operation.conversion) {
                        insist(|| disks.change_volume(&change)).await;
                    }
                    Ok(operation.conversion.converted)
                }
            };
            let _ = agent.ask(OperationDone(key, outcome)).await;
            journal.synced().await;
        });
    }

    pub(crate) fn acknowledge_operation(&mut self, key: OperationKey) {
        if self.operations.get(&key).is_some_and(|tracked| tracked.operation.outcome.is_some()) {
            self.operations.remove(&key);
            self.save_operation(key);
        }
    }

    pub(crate) fn resend_outcomes(&mut self, of: impl Fn(&Operation) -> bool) {
        let keys: Vec<_> =
            self.operations.iter().filter(|(_, tracked)| of(&tracked.operation)).map(|(key, _)| *key).collect();
        keys.into_iter().for_each(|key| self.send_outcome(key, Some(RETRY)));
    }

    fn send_outcome(&mut self, key: OperationKey, backoff: Option<Backoff>) {
        let Some(tracked) = self.operations.get_mut(&key).filter(|tracked| tracked.operation.outcome.is_some()) else {
            return;
        };
        tracked.backoff = backoff.unwrap_or(tracked.backoff);
        self.session.send(ToMaster::OperationEnded(Box::new(tracked.operation.clone())));
        tracked.retry = Some(self.cx.after(tracked.backoff.next_delay(), RetryOperation(key)));
    }
}

async fn convert_disk(disks: &Rc<dyn Disks>, operation: &Operation, source: &Resource) -> std::io::Result<Resources> {
    match operation
        .info
        .create_disk
        .as_ref()
        .filter(|_| operation.info.r#type() == v1::offer::operation::Type::CreateDisk)
    {
        Some(create) => {
            let id = operation.key.to_string();
            let disk = volumes::made_disk(
                source,
                create.target_type(),
                &id,
                disks.place_of(source, create.target_type(), &id)?,
            );
            disks.create_disk(&disk).await.map(|()| std::iter::once(disk).collect())
        }
        None => disks.destroy_disk(source).await.map(|()| std::iter::once(volumes::back_in_pool(source)).collect()),
    }
}

async fn insist<F: Future<Output = std::io::Result<()>>>(step: impl Fn() -> F) {
    let mut backoff = HOST_RETRY;
    while let Err(error) = step().await {
        let delay = backoff.next_delay();
        tracing::error!("{error}; operations and tasks that need it wait while it is tried again in {delay:?}");
        time::sleep(delay).await;
    }
}

impl Handle<OperationDone> for Agent {
    fn handle(&mut self, OperationDone(key, outcome): OperationDone) {
        let Some(Tracked { operation, .. }) = self.operations.get_mut(&key) else { return };
        let status = match outcome {
            Ok(converted) => {
                let format =
                    operation.framework.as_ref().map_or(Format::Endpoint, |framework| framework.capabilities.format());
                let converted_resources = converted.to_wire(format, None);
                operation.conversion.converted = converted;
                OperationStatus { converted_resources, ..operation.status(OperationState::OperationFinished, None) }
            }
            Err(cause) => operation.status(OperationState::OperationFailed, Some(cause)),
        };
        let is_converted_now = !operation.is_speculative() && status.state() == OperationState::OperationFinished;
        operation.outcome =
            Some(OperationStatus { uuid: Some(v1::Uuid { value: self.cx.node().uuid().into() }), ..status });
        if let Some(total) = operation.conversion.apply(&self.total).filter(|_| is_converted_now) {
            self.total = total;
            self.save_total();
        }
        self.save_operation(key);
        self.send_outcome(key, None);
    }
}

impl Handle<RetryOperation> for Agent {
    fn handle(&mut self, RetryOperation(key): RetryOperation) {
        self.send_outcome(key, None);
    }
}
