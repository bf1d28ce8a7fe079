//! Each check can fail: these plant its fault in a cluster that is otherwise sound.

use std::rc::Rc;
use std::time::Duration;

use agent::host::{Disks, VolumeChange};
use allocator::messages::{Freed, Returned, Withhold};
use process::Node;
use process::observer::{Delivery, Observer};
use process::testing::{advance, drop_message, run_virtual};
use protocol::v1::task_status::Source;
use protocol::v1::{self, TaskState, TaskStatus};
use protocol::{ContainerId, Resources};

use super::books::Books;
use super::{Streams, checked};
use crate::client::{Budget, Event, Scheduler, shell_task};
use crate::sim::world::{AgentSpec, Blueprint, World};

const SECOND: Duration = Duration::from_secs(1);

fn cpus(count: u32) -> Resources {
    format!("cpus:{count}").parse().unwrap()
}

/// Remembers each node, so that a test can drop its messages.
#[derive(Default)]
struct Nodes(std::cell::RefCell<process::Map<String, Node>>);

impl Observer for Nodes {
    fn admit(&self, delivery: &Delivery<'_>) -> bool {
        self.0.borrow_mut().entry(delivery.node.name().to_string()).or_insert_with(|| delivery.node.clone());
        true
    }
}

/// An agent of two CPUs. Task `t` runs on one for ten seconds, and the other is on offer.
struct Scene {
    world: Rc<World>,
    scheduler: Scheduler,
    nodes: Rc<Nodes>,
    books: Books,
}

impl Scene {
    fn allocator(&self) -> process::Pid<allocator::Allocator> {
        self.world.switchboard.master().unwrap().actors.allocator
    }

    fn node(&self, name: &str) -> Node {
        self.nodes.0.borrow()[name].clone()
    }

    fn container(&self) -> ContainerId {
        self.world.machines[0].host.leftovers().remove(0)
    }
}

/// The invariant that is broken after `plant` has had its way.
fn broken_by(plant: impl AsyncFnOnce(&mut Scene)) -> Option<&'static str> {
    run_virtual(async {
        let (agents, nodes) =
            (vec![AgentSpec { resources: cpus(2), attributes: Vec::new(), hostname: None }], Rc::new(Nodes::default()));
        let world = World::start(Blueprint { agents, observer: Some(nodes.clone()), ..Blueprint::new(0) }).await;
        let test = async {
            let mut scheduler = world
                .switchboard
                .client()
                .subscribe(protocol::wire::parse_json(r#"{"user": "", "name": "", "role": "eng"}"#).unwrap())
                .await
                .unwrap();
            let Ok(Event::Offers(offers)) = scheduler.next_event().await else { panic!("no offer came") };
            let resources = Budget::of(&offers[0]).take(&[("cpus", 1.0)]).unwrap();
            scheduler.launch(&offers[0], vec![shell_task("t", &offers[0], resources, "sleep 10")]).await.unwrap();
            advance(SECOND).await;
            let mut scene =
                Scene { world: world.clone(), scheduler, nodes, books: Books::gather(&world).await.unwrap() };
            plant(&mut scene).await;
            advance(20 * SECOND).await;
            super::audit(&world).await;
        };
        checked(&world, test).await.err().map(|violations| violations[0].invariant)
    })
}

#[test]
fn a_sound_cluster_breaks_nothing() {
    assert_eq!(broken_by(async |_| ()), None);
}

#[test]
fn withholding_what_is_in_use_breaks_the_sum() {
    let plant = async |scene: &mut Scene| {
        scene.allocator().tell(Withhold { agent_id: scene.books.master.agents[0].id.clone(), withheld: cpus(1) })
    };
    let then_audit = async |scene: &mut Scene| {
        plant(scene).await;
        super::audit(&scene.world).await;
    };
    assert_eq!(broken_by(then_audit), Some("total = free + offered + used + withheld"));
}

#[test]
fn an_offer_that_comes_back_while_it_stands_is_offered_twice() {
    let plant = async |scene: &mut Scene| {
        let holder = scene.books.master.offers[0].holder.clone();
        scene.allocator().tell(Returned { holder, resources: cpus(1), refuse: Duration::ZERO });
    };
    assert_eq!(broken_by(plant), Some("nothing is offered twice"));
}

#[test]
fn a_lost_message_to_the_allocator_is_a_disagreement() {
    let plant = async |scene: &mut Scene| drop_message(&scene.node("master"), |_: &Freed| true).await;
    assert_eq!(broken_by(plant), Some("master and allocator agree"));
}

/// Drops every message of this name.
struct Deaf(&'static str);

impl Observer for Deaf {
    fn admit(&self, delivery: &Delivery<'_>) -> bool {
        delivery.span.name != self.0
    }
}

#[test]
fn a_lost_message_from_an_agent_is_a_disagreement() {
    assert_eq!(
        broken_by(async |scene| scene.node("master").observe(Rc::new(Deaf("Ended")))),
        Some("master and agent agree")
    );
}

#[test]
fn a_lost_wake_up_leaves_an_offer_unmade() {
    let plant = async |scene: &mut Scene| {
        scene.node("master").observe(Rc::new(Deaf("Allocate")));
        scene.scheduler.decline(vec![scene.books.master.offers[0].id.clone()], Duration::ZERO).await.unwrap();
    };
    assert_eq!(broken_by(plant), Some("a full round would offer nothing"));
}

#[test]
fn an_agent_that_never_returns_does_not_converge() {
    let plant = async |scene: &mut Scene| {
        scene.node("agent0").observe(Rc::new(Deaf("Dial")));
        scene.world.machines[0].path.cut();
    };
    assert_eq!(broken_by(plant), Some("the cluster converges"));
}

#[test]
fn something_that_nobody_cleans_up_is_left() {
    let plant = async |scene: &mut Scene| {
        _ = scene.world.machines[0].host.change(&scene.container(), |remains| remains.parts.insert("mount"))
    };
    assert_eq!(broken_by(plant), Some("nothing is left"));
}

#[test]
fn the_host_itself_notices_overcommitment_and_early_release() {
    for (load, invariant) in [(3, "no host is overcommitted"), (2, "a container has room for its tasks")] {
        let grow = async |scene: &mut Scene| scene.world.machines[0].host.load(&scene.container(), cpus(load));
        assert_eq!(broken_by(grow), Some(invariant));
    }
    let early = async |scene: &mut Scene| scene.world.machines[0].host.release(&scene.container(), "sim/mem");
    assert_eq!(broken_by(early), Some("nothing is released under a live process"));
}

#[test]
fn an_allocator_that_never_hears_of_a_quota_breaks_it() {
    for (quota, invariant) in [
        (r#""role": "other", "guarantees""#, "guarantees are kept free"),
        (r#""role": "eng", "limits""#, "no offer passes a limit"),
    ] {
        let plant = async |scene: &mut Scene| {
            scene.node("master").observe(Rc::new(Deaf("SetQuotas")));
            let call = format!(
                r#"{{"type": "UPDATE_QUOTA", "update_quota": {{"quota_configs": {{{quota}: {{"cpus": {{"value": 1}}}}}}}}}}"#
            );
            let _ = scene.world.switchboard.client().operate(protocol::wire::parse_json(&call).unwrap()).await;
        };
        assert_eq!(broken_by(plant), Some(invariant));
    }
}

#[test]
fn an_order_that_is_acknowledged_and_not_carried_out_is_caught() {
    let plant = async |scene: &mut Scene| {
        let promise = super::Promise::Deactivated(scene.books.master.agents[0].id.clone());
        scene.world.promises.ask_for(&promise);
        scene.world.promises.confirm(&promise);
    };
    assert_eq!(broken_by(plant), Some("what was acknowledged holds"));
}

#[test]
fn volumes_that_are_stray_missing_or_taken_from_a_task_are_caught() {
    let folder = || std::path::PathBuf::from("/v");
    let stray = async |scene: &mut Scene| {
        scene.world.machines[0].host.change_volume(&VolumeChange::Create { folder: folder() }).await.unwrap()
    };
    assert_eq!(broken_by(stray), Some("the host has the agent's volumes and disks"));
    let taken = async |scene: &mut Scene| {
        let host = &scene.world.machines[0].host;
        host.change(&scene.container(), |remains| remains.volumes.push((folder(), false)));
        host.change_volume(&VolumeChange::Destroy { folder: folder(), keeps_folder: false }).await.unwrap();
    };
    assert_eq!(broken_by(taken), Some("a volume in use stays"));
    let missing = async |scene: &mut Scene| {
        let host = &scene.world.machines[0].host;
        host.change(&scene.container(), |remains| remains.volumes.push((folder(), false)));
        host.check_volumes_of(&scene.container());
    };
    assert_eq!(broken_by(missing), Some("a task's volumes exist, and are its own unless shared"));
}

#[test]
fn a_panic_in_any_task_fails_the_run() {
    assert_eq!(broken_by(async |_| process::detach(async { panic!("planted") })), Some("no panic"));
}

#[test]
fn updates_out_of_order_or_after_an_end_are_caught() {
    use TaskState::{TaskFailed, TaskFinished, TaskRunning, TaskStarting};
    let hear = |updates: &[(TaskState, u8)]| {
        let launch = Some(v1::offer::operation::Launch { task_infos: vec![v1::TaskInfo::default()] });
        let accept = v1::scheduler::call::Accept {
            operations: vec![v1::offer::Operation { launch, ..Default::default() }],
            ..Default::default()
        };
        let mut streams = Streams::default();
        streams.see(&v1::scheduler::Call { accept: Some(accept), ..Default::default() });
        let heard = updates.iter().try_for_each(|&(state, uuid)| {
            let status = TaskStatus {
                uuid: Some(vec![uuid]),
                ..TaskStatus::new(Default::default(), state, Source::Executor, Default::default())
            };
            streams.hear(
                &Default::default(),
                &v1::scheduler::Event { update: Some(v1::scheduler::event::Update { status }), ..Default::default() },
            )
        });
        heard.err().map(|(invariant, _)| invariant)
    };
    assert_eq!(
        hear(&[(TaskStarting, 1), (TaskStarting, 1), (TaskRunning, 2), (TaskFinished, 3), (TaskFinished, 3)]),
        None
    );
    assert_eq!(hear(&[(TaskRunning, 2), (TaskStarting, 1)]), Some("updates come in order"));
    assert_eq!(hear(&[(TaskFinished, 1), (TaskFinished, 2)]), Some("updates come in order"));
    assert_eq!(hear(&[(TaskFinished, 1), (TaskFailed, 2)]), Some("a task ends once"));
}

#[test]
fn a_gpu_that_two_containers_can_open_is_noticed() {
    let share = async |scene: &mut Scene| {
        let (host, own) = (&scene.world.machines[0].host, scene.container());
        let (process, gpu) = (host.process(&own), isolator::gpu::Device { path: "/dev/nvidia0".into(), number: 0 });
        for id in [own, "other".into()] {
            host.change(&id, |remains| (remains.process, remains.gpus) = (process.clone(), vec![gpu.clone()]));
        }
        host.check_gpus();
    };
    assert_eq!(broken_by(share), Some("each GPU has one holder"));
}
