//! v0 schedulers on virtual time, over pipes, under the simulator's faults and invariants.

#[path = "../../../tests/end_to_end/libprocess/driver.rs"]
mod driver;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use futures::channel::mpsc;
use master::snapshot::{FrameworkView, GetSnapshot};
use process::testing::{advance, run_virtual};
use process::{Guard, detach, runtime};
use protocol::v0;
use protocol::wire::from_json_value;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

use self::driver::{Driver, launch, scalar, task};
use crate::client::Error;
use crate::libprocess::{Authentication, Port, Post};
use crate::sim::world::{AgentSpec, Blueprint, World};
use crate::sim::{Fault, invariants};

const MASTER: &str = "master@127.0.0.1:5050";
const SECOND: Duration = Duration::from_secs(1);
const PIPE: usize = 4096;
const NOTHING: [&str; 0] = [];

struct Rig {
    world: Rc<World>,
    listeners: Rc<RefCell<BTreeMap<SocketAddr, mpsc::UnboundedSender<DuplexStream>>>>,
    /// Takes each connection to the master, until the guard crashes the adapter.
    port: Option<(mpsc::UnboundedSender<(DuplexStream, SocketAddr)>, Guard)>,
}

fn on_rig(test: impl AsyncFnOnce(&mut Rig)) {
    run_virtual(async {
        let agents =
            vec![AgentSpec { resources: "cpus:8;mem:8192".parse().unwrap(), attributes: Vec::new(), hostname: None }];
        let world = World::start(Blueprint { agents, ..Blueprint::new(0) }).await;
        let mut rig = Rig { world: world.clone(), listeners: Rc::default(), port: None };
        let main = async {
            rig.open_port(false).await;
            test(&mut rig).await;
        };
        if let Err(violations) = invariants::checked(&world, main).await {
            panic!("{}", violations[0]);
        }
    });
}

fn durable() -> Value {
    json!({"user": "", "name": "", "checkpoint": true, "failover_timeout": 3600})
}

impl Rig {
    async fn open_port(&mut self, is_required: bool) {
        let (api, listeners) = (self.world.switchboard.master().unwrap(), self.listeners.clone());
        let connect = move |to| {
            let (near, far) = duplex(PIPE);
            let is_taken = listeners.borrow().get(&to).is_some_and(|listener| listener.unbounded_send(far).is_ok());
            std::future::ready(if is_taken { Ok(near) } else { Err(io::ErrorKind::ConnectionRefused.into()) })
        };
        let start = move || {
            let secrets = Box::new(|principal: &str| (principal == "ann").then(|| b"sesame".to_vec()));
            let authentication = Authentication { is_required, secrets, timeout: 15 * SECOND };
            let post = Post::new(([127, 0, 0, 1], 5050).into(), connect);
            let (port, (accept, accepted)) = (Port::of_master_over(post, api, authentication), mpsc::unbounded());
            let serve = move |(connection, from): (DuplexStream, SocketAddr)| port.clone().serve(connection, from.ip());
            detach(futures::StreamExt::for_each_concurrent(accepted, None, serve));
            accept
        };
        self.port = Some(runtime::boot(start).await);
    }

    fn listen(&self, address: SocketAddr) -> mpsc::UnboundedReceiver<DuplexStream> {
        let (listener, incoming) = mpsc::unbounded();
        self.listeners.borrow_mut().insert(address, listener);
        incoming
    }

    fn dial(&self, from: SocketAddr) -> DuplexStream {
        let (near, far) = duplex(PIPE);
        self.port.as_ref().unwrap().0.unbounded_send((far, from)).unwrap();
        near
    }

    fn driver(&self, host: u8) -> Driver {
        let mut driver = Driver::new(format!("scheduler@{}", address(host)), self.listen(address(host)));
        driver.link(MASTER, self.dial(address(host)));
        driver
    }

    /// A framework with task `t` running, and an offer of the rest on its way.
    async fn running(&self, driver: &mut Driver) -> Value {
        let mut info = durable();
        driver.register(&mut info).await;
        let offer = driver.offer().await;
        driver.accept(&info, &offer, launch(&task("t", &offer, "sleep infinity"))).await;
        driver.status("TASK_RUNNING").await;
        advance(2 * SECOND).await;
        info
    }

    async fn frameworks(&self) -> Vec<FrameworkView> {
        advance(SECOND).await;
        self.world.switchboard.master().unwrap().actors.master.ask(GetSnapshot).await.unwrap().frameworks
    }

    /// Whether the only framework is connected, and whether it is active.
    async fn standing(&self) -> (bool, bool) {
        let [view] = &self.frameworks().await[..] else { panic!("there is not one framework") };
        (view.connected, view.active)
    }

    async fn dropped(&self) -> f64 {
        advance(SECOND).await;
        let (metrics, _) =
            self.world.switchboard.master().unwrap().actors.master.ask(master::GetMetrics).await.unwrap();
        metrics.0["master/dropped_messages"]
    }
}

fn address(host: u8) -> SocketAddr {
    ([127, 0, 1, host], 4000).into()
}

#[test]
fn a_task_outlasts_restarts_of_master_and_agent_and_is_lost_in_a_partition() {
    on_rig(async |rig| {
        let mut driver = rig.driver(1);
        let info = rig.running(&mut driver).await;
        rig.port = None;
        rig.world.inject(&Fault::MasterRestart { lasting: SECOND });
        rig.world.inject(&Fault::AgentRestart { agent: 0, lasting: 2 * SECOND });
        advance(30 * SECOND).await;
        rig.open_port(false).await;
        driver.link(MASTER, rig.dial(address(1)));
        driver.subscribe(&info, false).await;
        assert_eq!(driver.take::<v0::FrameworkRegisteredMessage>().await["framework_id"], info["id"]);
        driver.call(&info, "RECONCILE", json!({})).await;
        let agent_id = driver.status("TASK_RUNNING").await["agent_id"].take();

        rig.world.inject(&Fault::Partition { agent: 0, lasting: 600 * SECOND });
        advance(200 * SECOND).await;
        driver.status("TASK_LOST").await;
        assert_eq!(driver.take::<v0::LostSlaveMessage>().await["agent_id"], agent_id);
    });
}

#[test]
fn a_framework_fails_over_from_v0_to_v1_and_back() {
    on_rig(async |rig| {
        let (mut first, mut third) = (rig.driver(1), rig.driver(3));
        let info = rig.running(&mut first).await;
        let mut second = rig.world.switchboard.client().subscribe(from_json_value(&info).unwrap()).await.unwrap();
        assert_eq!(first.error().await, "Framework failed over");
        first.call(&info, "TEARDOWN", Value::Null).await;
        first.subscribe(&info, false).await;
        assert_eq!(first.error().await, "Framework failed over");
        assert_eq!(rig.frameworks().await[0].pid, None);

        third.subscribe(&info, true).await;
        third.take::<v0::FrameworkRegisteredMessage>().await;
        while !matches!(second.next_event().await, Err(Error::Dismissed(_))) {}
        assert_eq!(rig.frameworks().await[0].pid.as_ref(), Some(&third.pid));
        third.call(&info, "KILL", json!({"task_id": {"value": "t"}})).await;
        third.status("TASK_KILLED").await;
    });
}

#[test]
fn a_scheduler_that_subscribes_again_keeps_its_framework_even_without_a_failover_timeout() {
    on_rig(async |rig| {
        let (mut driver, mut info) = (rig.driver(1), json!({"user": "", "name": ""}));
        driver.register(&mut info).await;
        let offer = driver.offer().await;
        driver.subscribe(&info, false).await;
        driver.take::<v0::FrameworkReregisteredMessage>().await;
        assert_eq!(driver.take::<v0::RescindResourceOfferMessage>().await["offer_id"], offer["id"]);
        driver.subscribe(&info, true).await;
        driver.take::<v0::FrameworkRegisteredMessage>().await;
        driver.subscribe(&json!({"id": {"value": "other"}, "user": "", "name": ""}), true).await;
        advance(24 * 3600 * SECOND).await;
        assert_eq!(rig.standing().await, (true, true));
        assert!(driver.drain().iter().all(|kind| kind == "ResourceOffers"));
    });
}

#[test]
fn a_driver_that_aborts_or_is_cut_off_is_offered_nothing_until_it_subscribes() {
    on_rig(async |rig| {
        let mut driver = rig.driver(1);
        let info = rig.running(&mut driver).await;
        driver.drain();
        driver.send::<v0::DeactivateFrameworkMessage>(json!({"framework_id": info["id"]})).await;
        driver.call(&info, "UPDATE_FRAMEWORK", json!({"framework_info": info})).await;
        driver.call(&info, "REVIVE", Value::Null).await;
        advance(60 * SECOND).await;
        assert_eq!((rig.standing().await, driver.drain()), ((true, false), vec!["RescindResourceOffer".to_owned()]));

        driver.hang_up();
        assert_eq!(driver.error().await, "Framework disconnected");
        driver.call(&info, "TEARDOWN", Value::Null).await;
        assert_eq!((driver.error().await.as_str(), rig.standing().await), ("Framework disconnected", (false, false)));
        driver.subscribe(&info, false).await;
        driver.take::<v0::FrameworkReregisteredMessage>().await;
        driver.offer().await;
    });
}

#[test]
fn teardown_counts_even_if_the_exit_is_noticed_first() {
    on_rig(async |rig| {
        let mut driver = rig.driver(1);
        let info = rig.running(&mut driver).await;
        driver.hang_up();
        advance(Duration::from_millis(10)).await;
        driver.call(&info, "TEARDOWN", Value::Null).await;
        drop(driver);
        assert!(rig.frameworks().await.is_empty());
    });
}

#[test]
fn the_messages_of_older_drivers_are_calls_too() {
    on_rig(async |rig| {
        let mut driver = rig.driver(1);
        driver.send::<v0::ReregisterFrameworkMessage>(json!({"framework": durable(), "failover": true})).await;
        assert_eq!(driver.error().await, "Re-registering without an 'id'");
        driver.send::<v0::RegisterFrameworkMessage>(json!({"framework": durable()})).await;
        let id = driver.take::<v0::FrameworkRegisteredMessage>().await["framework_id"].take();
        let answer = |offer: &Value, tasks| json!({"framework_id": id, "offer_ids": [offer["id"]], "tasks": tasks, "filters": {"refuse_seconds": 1e6}});

        let offer = driver.offer().await;
        driver.send::<v0::LaunchTasksMessage>(answer(&offer, json!([]))).await;
        advance(60 * SECOND).await;
        assert_eq!(driver.drain(), NOTHING);
        driver.send::<v0::ReviveOffersMessage>(json!({"framework_id": id})).await;
        let offer = driver.offer().await;
        driver.send::<v0::LaunchTasksMessage>(answer(&offer, json!([task("t", &offer, "sleep infinity")]))).await;
        let mut update = driver.take::<v0::StatusUpdateMessage>().await["update"].take();
        update["task_id"] = json!({"value": "t"});
        driver.send::<v0::StatusUpdateAcknowledgementMessage>(update.clone()).await;
        let running = driver.status("TASK_RUNNING").await;
        driver.send::<v0::ReconcileTasksMessage>(json!({"framework_id": id, "statuses": [running]})).await;
        assert_eq!(driver.status("TASK_RUNNING").await["reason"], "REASON_RECONCILIATION");
        driver.send::<v0::KillTaskMessage>(update).await;
        driver.status("TASK_KILLED").await;
        driver.send::<v0::UnregisterFrameworkMessage>(json!({"framework_id": id})).await;
        assert!(rig.frameworks().await.is_empty());
    });
}

#[test]
fn what_a_driver_could_not_otherwise_learn_aborts_it() {
    on_rig(async |rig| {
        let (mut driver, mut info) = (rig.driver(1), json!({"user": "", "name": "", "role": "a"}));
        driver.register(&mut info).await;
        let (offer, mut cpus) = (driver.offer().await, scalar("cpus", 1.0));
        (cpus["role"], cpus["reservation"]) = (json!("a"), json!({}));
        let reserve = json!([{"type": "RESERVE", "id": {"value": "op"}, "reserve": {"resources": [cpus]}}]);
        driver.accept(&info, &offer, reserve).await;
        assert!(driver.error().await.contains("operation feedback"));
        assert_eq!(driver.offer().await["resources"], offer["resources"]);

        info["user"] = json!("another");
        driver.call(&info, "UPDATE_FRAMEWORK", json!({"framework_info": info})).await;
        assert!(driver.error().await.contains("'FrameworkInfo.user' cannot be changed"));
    });
}

#[test]
fn a_sender_that_has_not_authenticated_changes_nothing() {
    on_rig(async |rig| {
        rig.open_port(true).await;
        let (mut driver, mut stranger) = (rig.driver(1), rig.driver(2));
        driver.authenticate("ann", "sesame").await;
        driver.take_with_sender::<v0::AuthenticationCompletedMessage>().await;
        driver.subscribe(&json!({"user": "", "name": "", "principal": "bob"}), false).await;
        assert!(driver.error().await.contains("principal"));
        let info = rig.running(&mut driver).await;
        assert_eq!(rig.frameworks().await[0].framework.info.principal(), "ann");
        driver.drain();

        let before = rig.dropped().await;
        stranger.authenticate("ann", "barley").await;
        stranger.take_with_sender::<v0::AuthenticationFailedMessage>().await;
        stranger.subscribe(&info, true).await;
        assert!(stranger.error().await.ends_with("is not authenticated"));
        stranger.call(&info, "TEARDOWN", Value::Null).await;
        stranger.send::<v0::AuthenticateMessage>(json!({"pid": driver.pid})).await;
        // It may write any pid into its headers, but its connection comes from another host.
        stranger.pid.clone_from(&driver.pid);
        stranger.call(&info, "TEARDOWN", Value::Null).await;
        stranger.send::<v0::DeactivateFrameworkMessage>(json!({"framework_id": info["id"]})).await;
        stranger.subscribe(&json!({"user": "", "name": ""}), true).await;
        assert_eq!((rig.dropped().await - before, rig.standing().await), (6.0, (true, true)));
        assert_eq!([driver.drain(), stranger.drain()], [NOTHING; 2]);

        driver.hang_up();
        driver.error().await;
        driver.subscribe(&info, false).await;
        assert!(driver.error().await.ends_with("is not authenticated"));
    });
}

#[test]
fn an_exchange_ends_at_its_first_misstep_or_in_time() {
    on_rig(async |rig| {
        let (mut driver, start) = (rig.driver(1), json!({"mechanism": "CRAM-MD5"}));
        let me = driver.pid.clone();
        let begin = async |driver: &mut Driver| {
            driver.send::<v0::AuthenticateMessage>(json!({"pid": me})).await;
            driver.take_with_sender::<v0::AuthenticationMechanismsMessage>().await.1
        };
        let early = begin(&mut driver).await;
        driver.send_as::<v0::AuthenticationStepMessage>(&me, &early, json!({"data": ""})).await;
        let plain = begin(&mut driver).await;
        driver.send_as::<v0::AuthenticationStartMessage>(&me, &plain, json!({"mechanism": "PLAIN"})).await;
        let slow = begin(&mut driver).await;
        advance(16 * SECOND).await;
        for session in [early, plain, slow] {
            driver.send_as::<v0::AuthenticationStartMessage>(&me, &session, start.clone()).await;
        }
        advance(SECOND).await;
        assert_eq!(driver.drain(), ["AuthenticationError"; 2]);
    });
}

#[test]
fn a_scheduler_that_stops_reading_is_cut_off_in_the_end() {
    on_rig(async |rig| {
        let (mut driver, _unread) = (rig.driver(1), rig.listen(address(1)));
        driver.subscribe(&durable(), false).await;
        let info = json!({"id": {"value": rig.frameworks().await[0].framework.id}});
        driver.call(&info, "RECONCILE", json!({"tasks": vec![json!({"task_id": {"value": "t"}}); 500]})).await;
        advance(590 * SECOND).await;
        assert_eq!(rig.standing().await, (true, true));
        advance(20 * SECOND).await;
        assert_eq!(rig.standing().await, (false, false));
    });
}

#[test]
fn what_cannot_be_read_is_counted_and_only_broken_framing_ends_a_connection() {
    on_rig(async |rig| {
        let mut driver = rig.driver(1);
        let me = driver.pid.clone();
        driver.post(&me, MASTER, "scheduler.Call", b"\x1a\x7f\x01").await;
        driver.post(&me, MASTER, "internal.RegisterSlaveMessage", b"").await;
        driver.post("nobody", MASTER, "scheduler.Call", b"").await;
        driver.register(&mut durable()).await;
        assert_eq!(rig.dropped().await, 3.0);

        let (mut raw, mut replies) = (rig.dial(address(2)), String::new());
        let unknown = format!("POST /nobody/m HTTP/1.1\r\nLibprocess-From: {me}\r\n\r\n");
        // It reads no reply until it has sent far more of them than the pipe holds.
        raw.write_all(format!("{}POST / HTTP/1.1\r\nContent-Length: x\r\n\r\n", unknown.repeat(1000)).as_bytes())
            .await
            .unwrap();
        raw.read_to_string(&mut replies).await.unwrap();
        assert!(replies.starts_with("HTTP/1.1 404") && rig.dropped().await == 4.0);
    });
}
