//! Someone whom the ACLs hold back, and who tries all the same.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use master::snapshot::GetSnapshot;
use process::time;
use protocol::authorization::{Acls, Action, Caller};
use protocol::v1;
use protocol::wire::{Shaped, from_json_value};
use serde_json::{Value, json};

use super::World;
use crate::api::Operated;
use crate::client::{Error, Event};
use crate::sim::invariants::acls::REFUSALS_HOLD;

pub const PRINCIPAL: &str = "simulated-trespasser";
/// Nobody may run tasks as these users.
pub const REFUSED_BY_MASTERS: &str = "refused-by-masters";
pub const REFUSED_BY_AGENTS: &str = "refused-by-agents";
/// The one in which it may subscribe.
const ROLE: &str = "trespassers";
const STAY: Duration = Duration::from_secs(20);
/// What an agent refuses is offered again at once, so always trying would spin.
const MOST_TRIES: u32 = 8;

/// The masters' and the agents'. They leave all other principals and users alone.
pub fn acls() -> [Arc<Acls>; 2] {
    let rule = |action: Action, objects| json!({"principals": {"values": [PRINCIPAL]}, action.objects_key(): objects});
    let refuse_user = |user| json!([{"principals": {"type": "NONE"}, "users": {"values": [user]}}]);
    let refuse = |action: &Action| (action.name(), json!([rule(*action, json!({"type": "NONE"}))]));
    let mut of_masters: Value = Action::ALL.iter().map(refuse).collect();
    let roles = [json!({"values": [ROLE]}), json!({"type": "NONE"})];
    of_masters["register_frameworks"] = json!(roles.map(|roles| rule(Action::RegisterFramework, roles)));
    of_masters["run_tasks"] = refuse_user(REFUSED_BY_MASTERS);
    [of_masters, json!({"run_tasks": refuse_user(REFUSED_BY_AGENTS)})]
        .map(|acls| Arc::new(acls.to_string().parse().expect("the rules are well formed")))
}

pub async fn trespass(world: Rc<World>) {
    operate(&world).await;
    // Any other fault may cut it short.
    let _ = time::within(STAY, schedule(&world)).await;
}

fn message<M: Shaped>(json: &Value) -> M {
    from_json_value(json).expect("the trespasser's messages are well formed")
}

fn scalars(amounts: &[(&str, f64)]) -> Value {
    amounts.iter().map(|(name, value)| json!({"name": name, "type": "SCALAR", "scalar": {"value": value}})).collect()
}

fn reservation() -> Value {
    let mut resources = scalars(&[("mem", 1.0)]);
    resources[0]["reservations"] = json!([{"type": "DYNAMIC", "role": ROLE, "principal": PRINCIPAL}]);
    resources
}

async fn operate(world: &World) -> Option<()> {
    let (api, caller) = (world.switchboard.master()?, Caller::named(PRINCIPAL));
    let snapshot = api.actors.master.ask(GetSnapshot).await.ok()?;
    let (agent, framework) = (snapshot.agents.first()?, snapshot.frameworks.first()?);
    let about_agent = json!({"agent_id": {"value": agent.id}, "resources": reservation()});
    for (kind, fields) in [
        ("RESERVE_RESOURCES", about_agent.clone()),
        ("DEACTIVATE_AGENT", about_agent.clone()),
        ("DRAIN_AGENT", about_agent.clone()),
        ("MARK_AGENT_GONE", about_agent),
        ("TEARDOWN", json!({"framework_id": {"value": framework.framework.id}})),
        ("UPDATE_MAINTENANCE_SCHEDULE", json!({"schedule": {}})),
        ("UPDATE_WEIGHTS", json!({"weight_infos": [{"role": ROLE, "weight": 9}]})),
        ("UPDATE_QUOTA", json!({"quota_configs": [{"role": ROLE}]})),
        ("GET_FRAMEWORKS", json!({})),
    ] {
        let got_through = match api.operate(&caller, message(&json!({"type": kind, kind.to_lowercase(): fields}))).await
        {
            Ok(Operated::Answered(answer)) => {
                answer.finish().ok().and_then(|it| it.get_frameworks).is_some_and(|shown| !shown.frameworks.is_empty())
            }
            outcome => outcome.is_ok(),
        };
        if got_through {
            world.watch.violate(REFUSALS_HOLD, format!("{PRINCIPAL} got through with {kind}"));
        }
    }
    Some(())
}

async fn schedule(world: &World) -> Result<(), Error> {
    let (client, capabilities) =
        (world.switchboard.client(), json!([{"type": "GPU_RESOURCES"}, {"type": "RESERVATION_REFINEMENT"}]));
    let info = |role| {
        message(&json!({"user": REFUSED_BY_AGENTS, "name": PRINCIPAL, "principal": PRINCIPAL, "role": role,
            "checkpoint": true, "capabilities": capabilities}))
    };
    if client.subscribe(info("*")).await.is_ok() {
        world.watch.violate(REFUSALS_HOLD, format!("{PRINCIPAL} has subscribed in the role *"));
    }
    let (mut scheduler, mut tries) = (client.subscribe(info(ROLE)).await?, 0..MOST_TRIES);
    loop {
        match scheduler.next_event().await? {
            Event::Offers(offers) => {
                for offer in offers {
                    let (ids, filters) = (json!([{"value": offer.id}]), json!({"refuse_seconds": STAY.as_secs()}));
                    let operations = tries.next().map_or(json!([]), |_| operations(&offer));
                    let accept = json!({"offer_ids": ids, "operations": operations, "filters": filters});
                    scheduler.call(message(&json!({"type": "ACCEPT", "accept": accept}))).await?;
                }
            }
            Event::Update(status) => scheduler.acknowledge(&status).await?,
            _ => {}
        }
    }
}

/// A reservation, and for each refused user a command task and a group.
fn operations(offer: &v1::Offer) -> Value {
    let launches = [REFUSED_BY_MASTERS, REFUSED_BY_AGENTS].into_iter().flat_map(|user| {
        let id = |kind: &str| json!({"value": format!("{}.{user}.{kind}", offer.id)});
        let task = |kind| {
            json!({"name": "", "task_id": id(kind), "agent_id": {"value": offer.agent_id},
                "resources": scalars(&[("cpus", 0.01)]), "command": {"value": "sleep infinity", "user": user}})
        };
        let resources = scalars(&[("cpus", 0.01), ("mem", 32.0), ("disk", 1.0)]);
        let executor = json!({"type": "DEFAULT", "executor_id": id("executor"), "resources": resources});
        let group = json!({"executor": executor, "task_group": {"tasks": [task("grouped")]}});
        [
            json!({"type": "LAUNCH", "launch": {"task_infos": [task("alone")]}}),
            json!({"type": "LAUNCH_GROUP", "launch_group": group}),
        ]
    });
    let reserve = json!({"type": "RESERVE", "reserve": {"resources": reservation()}});
    launches.chain([reserve]).collect()
}
