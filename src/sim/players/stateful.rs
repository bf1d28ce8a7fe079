//! A framework that applies every kind of operation at random, and runs short tasks on its volumes.
//!
//! It builds each call from the offer alone, so a later operation often cannot apply. That is part of the exercise.

use std::time::Duration;

use process::time;
use protocol::resources::{Aside, Disk, Format, Kind, Resource, SourceType, Value};
use protocol::v1::offer::{Operation, operation};
use protocol::v1::scheduler::{Call, call};
use protocol::{Capability, Resources, Role, Scalar, v1};
use rand::RngExt;
use rand::seq::IteratorRandom;

use super::{RETRY_DELAY, framework_info};
use crate::client::{Budget, Client, Error, Event, Scheduler, shell_task};
use crate::sim::Random;
use crate::sim::operator::reserved;
use crate::sim::scenario::FrameworkPlan;

/// Bounds what it keeps on one agent, as some volume ids clash.
const VOLUME_IDS: u32 = 4;

pub async fn play_stateful(plan: FrameworkPlan, every: Duration, client: Client, random: Random) {
    let (mut info, mut tinkerer) = (framework_info(&plan), Tinkerer { role: plan.role.clone(), random, serial: 0 });
    info.capabilities.push(v1::framework_info::Capability { r#type: Some(Capability::SharedResources.into()) });
    loop {
        let session = async {
            let mut scheduler = client.subscribe(info.clone()).await?;
            info.id = Some(scheduler.id().clone());
            loop {
                let event = scheduler.next_event().await?;
                tinkerer.take(&scheduler, event, every).await?;
            }
        };
        let Err::<std::convert::Infallible, Error>(error) = session.await;
        info.id.take_if(|_| matches!(error, Error::Dismissed(_)));
        time::sleep(RETRY_DELAY).await;
    }
}

struct Tinkerer {
    role: Role,
    random: Random,
    serial: u64,
}

impl Tinkerer {
    async fn take(&mut self, scheduler: &Scheduler, event: Event, every: Duration) -> Result<(), Error> {
        match event {
            Event::Offers(offers) => {
                for offer in offers {
                    // What an operation makes is offered again at once, so always acting would never end.
                    let count = if self.random.random_bool(0.5) { self.random.random_range(1..=4) } else { 0 };
                    let operations = (0..count).filter_map(|_| self.operation(&offer)).collect();
                    scheduler.accept(vec![offer.id], operations, every).await?;
                }
                Ok(())
            }
            Event::Update(status) => scheduler.acknowledge(&status).await,
            Event::Other(event) => {
                let status = event.update_operation_status.unwrap_or_default().status;
                let Some((uuid, operation_id)) = status.uuid.zip(status.operation_id) else { return Ok(()) };
                let acknowledge = call::AcknowledgeOperationStatus {
                    agent_id: status.agent_id,
                    resource_provider_id: status.resource_provider_id,
                    uuid: uuid.value,
                    operation_id,
                };
                let kind = Some(call::Type::AcknowledgeOperationStatus.into());
                scheduler
                    .call(Call { r#type: kind, acknowledge_operation_status: Some(acknowledge), ..Call::default() })
                    .await
            }
            Event::Rescind(_) => Ok(()),
        }
    }

    /// Some of one resource that `fits`, or all of it if it cannot be cut.
    fn pick(&mut self, offered: &Resources, fits: impl Fn(&Kind) -> bool) -> Option<Resources> {
        let resource =
            offered.iter().filter(|each| each.kind().name == "disk" && fits(each.kind())).choose(&mut self.random)?;
        let some = Scalar::whole(self.random.random_range(2..=100)).min(resource.amount()?);
        let part = if resource.kind().is_indivisible() {
            resource
        } else {
            Resource::new(resource.kind().clone(), Value::Scalar(some))
        };
        Some(std::iter::once(part).collect())
    }

    fn operation(&mut self, offer: &v1::Offer) -> Option<Operation> {
        use operation::Type;
        let (offered, role) = (Resources::from_wire(&offer.resources).ok()?, self.role.clone());
        let wire = |resources: Resources| resources.to_wire(Format::Stack, None);
        let one = |resources: Resources| wire(resources).pop();
        let is_spare = |kind: &Kind| kind.is_reserved() && !kind.is_persistent_volume();
        self.serial += 1;
        let id = self.random.random_bool(0.5).then(|| format!("operation{}", self.serial).into());
        let of = |kind: Type| Operation { r#type: Some(kind.into()), id, ..Operation::default() };
        Some(match self.random.random_range(0..11) {
            0 | 1 => {
                let resources = wire(reserved(&self.pick(&offered, |kind| kind.reserved_for() != Some(&role))?, &role));
                Operation { reserve: Some(operation::Reserve { resources, source: Vec::new() }), ..of(Type::Reserve) }
            }
            2 => Operation {
                unreserve: Some(operation::Unreserve { resources: wire(self.pick(&offered, is_spare)?) }),
                ..of(Type::Unreserve)
            },
            3 | 4 => {
                let disk = self.pick(&offered, is_spare)?;
                Operation {
                    create: Some(operation::Create { volumes: wire(self.volume_of(&disk)) }),
                    ..of(Type::Create)
                }
            }
            5 => Operation {
                destroy: Some(operation::Destroy { volumes: wire(self.pick(&offered, Kind::is_persistent_volume)?) }),
                ..of(Type::Destroy)
            },
            6 => {
                let (volume, addition) =
                    (one(self.pick(&offered, Kind::is_persistent_volume)?)?, one(self.pick(&offered, is_spare)?)?);
                Operation {
                    grow_volume: Some(Box::new(operation::GrowVolume { volume, addition })),
                    ..of(Type::GrowVolume)
                }
            }
            7 => {
                let shrink = operation::ShrinkVolume {
                    volume: one(self.pick(&offered, Kind::is_persistent_volume)?)?,
                    subtract: v1::value::Scalar { value: 1.0 },
                };
                Operation { shrink_volume: Some(Box::new(shrink)), ..of(Type::ShrinkVolume) }
            }
            8 => {
                let source = self.pick(&offered, |kind| kind.provider.is_some())?;
                if source.any(Kind::is_indivisible) {
                    Operation {
                        destroy_disk: Some(Box::new(operation::DestroyDisk { source: one(source)? })),
                        ..of(Type::DestroyDisk)
                    }
                } else {
                    let target_type =
                        if self.random.random_bool(0.7) { SourceType::Mount } else { SourceType::Block }.into();
                    Operation {
                        create_disk: Some(Box::new(operation::CreateDisk {
                            source: one(source)?,
                            target_type,
                            target_profile: None,
                        })),
                        ..of(Type::CreateDisk)
                    }
                }
            }
            _ => self.launch_on_volume(offer, &offered)?,
        })
    }

    fn launch_on_volume(&mut self, offer: &v1::Offer, offered: &Resources) -> Option<Operation> {
        let mut resources = Budget::of(offer).take(&[("cpus", 0.01), ("mem", 1.0)])?;
        resources.extend(self.pick(offered, Kind::is_persistent_volume)?.to_wire(Format::Stack, None));
        let line = format!("sleep {}", self.random.random_range(0..40));
        let task = shell_task(format!("task{}", self.serial), offer, resources, &line);
        let launch = Some(operation::Launch { task_infos: vec![task] });
        Some(Operation { r#type: Some(operation::Type::Launch.into()), launch, ..Operation::default() })
    }

    fn volume_of(&mut self, disk: &Resources) -> Resources {
        let (id, shared) = (format!("volume{}", self.random.random_range(0..VOLUME_IDS)), self.random.random_bool(0.3));
        let volume = v1::Volume { container_path: id.clone(), mode: v1::volume::Mode::Rw.into(), ..Default::default() };
        disk.map_kinds(|kind| {
            let disk = Disk {
                persistence_id: Some(id.clone()),
                volume: Aside(Some(volume.clone())),
                ..kind.disk.map(|disk| *disk).unwrap_or_default()
            };
            Kind { disk: Some(Box::new(disk)), shared, ..kind }
        })
    }
}
