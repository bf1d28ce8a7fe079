//! What a master makes of an agent whose registration does not add up.

use process::link;
use process::testing::run_virtual;
use protocol::authorization::Caller;
use protocol::link::{Registration, ToMaster};
use protocol::operation::{Conversion, Operation, OperationKey};
use serde_json::json;

use crate::client::v1;
use crate::sim::rig::{Rig, blueprint};
use crate::sim::world::World;

#[test]
fn of_two_operations_with_one_key_only_the_first_counts() {
    run_virtual(async {
        let world = World::start(blueprint(1, "")).await;
        let mut rig = Rig::join(&world, json!({})).await;
        let info = v1::FrameworkInfo { id: Some(rig.scheduler.id().clone()), ..Default::default() };
        let framework = std::sync::Arc::new(protocol::Framework::try_from(info).unwrap());
        let operation = |id: &str| Operation {
            key: OperationKey::nil(),
            framework: Some(framework.clone()),
            agent_id: "".into(),
            info: v1::offer::Operation { id: Some(id.into()), ..Default::default() },
            conversion: Conversion::default(),
            outcome: None,
        };
        let registration = Registration {
            info: v1::AgentInfo::default(),
            incarnation: "odd".to_owned(),
            address: ([10, 9, 9, 9], 5051).into(),
            total: "cpus:1".parse().unwrap(),
            withheld: Default::default(),
            frameworks: Vec::new(),
            tasks: Vec::new(),
            abandoned: Vec::new(),
            operations: vec![operation("first"), operation("second")],
            providers: Vec::new(),
            executors: None,
            can_drain: false,
        };
        let (near, far) = link::pair();
        world.switchboard.master().unwrap().connect_agent(&Caller::default(), far).unwrap();
        near.outbox.send(ToMaster::Register(registration.into()));
        rig.pass(1).await;
        rig.call("RECONCILE_OPERATIONS", json!({})).await;
        rig.pass(1).await;
        let statuses = rig.others.iter().filter_map(|event| event.get("update_operation_status"));
        assert_eq!(Vec::from_iter(statuses.map(|it| &it["status"]["operation_id"]["value"])), ["first"]);
    });
}
