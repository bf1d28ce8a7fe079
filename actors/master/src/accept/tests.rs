//! The fold, with no actors.

use allocator::messages::Holder;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use protocol::resources::Format;
use protocol::v1::offer::Operation;
use protocol::wire::from_json_value;
use protocol::{Framework, Resources, TaskId, v1};
use serde_json::{Value, json};

use super::plan::{IdUse, Plan, Scene, Step};

fn scalar(name: &str, amount: u32) -> Value {
    json!({"name": name, "type": "SCALAR", "scalar": {"value": amount}})
}

fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

fn reserved(name: &str, amount: u32) -> Value {
    with(scalar(name, amount), json!({"reservations": [{"type": "DYNAMIC", "role": "eng"}]}))
}

/// Those whose id begins with `s` are shared.
fn volume(id: &str, size: u32) -> Value {
    let disk = json!({"persistence": {"id": id}, "volume": {"container_path": id, "mode": "RW"}});
    with(reserved("disk", size), json!({"disk": disk, "shared": id.starts_with('s').then(|| json!({}))}))
}

fn raw(size: u32) -> Value {
    with(
        scalar("disk", size),
        json!({"provider_id": {"value": "pool"}, "disk": {"source": {"type": "RAW", "profile": "p"}}}),
    )
}

fn operation(kind: &str, body: Value) -> Value {
    json!({"type": kind, kind.to_lowercase(): body})
}

fn task(id: &str, resources: Value) -> Value {
    json!({"name": "", "task_id": {"value": id}, "agent_id": {"value": "agent"}, "resources": resources, "command": {}})
}

fn launch(tasks: Value) -> Value {
    operation("LAUNCH", json!({"task_infos": tasks}))
}

fn offer() -> Resources {
    Resources::from_wire(
        &[scalar("cpus", 4), scalar("mem", 64), scalar("gpus", 1), scalar("disk", 8), raw(4)]
            .map(|json| from_json_value(&json).unwrap()),
    )
    .unwrap()
}

fn fold(operations: &[Value]) -> Plan {
    let info = json!({"user": "", "name": "", "id": {"value": "f"}, "role": "eng", "capabilities": [{"type": "SHARED_RESOURCES"}]});
    let framework = Framework::try_from(from_json_value::<v1::FrameworkInfo>(&info).unwrap()).unwrap();
    let holder = Holder { framework_id: "f".into(), role: "eng".parse().unwrap(), agent_id: "agent".into() };
    let id_use = |id: &TaskId| if id.as_str() == "live" { IdUse::Live } else { IdUse::Free };
    let scene = Scene {
        framework: &framework,
        approver: &Default::default(),
        holder: &holder,
        total: &offer(),
        executors: Some(&Default::default()),
        in_use: &Resources::default,
        id_use: &id_use,
        is_operation_id_taken: &|_| false,
    };
    let read = |json| {
        from_json_value::<v1::scheduler::Call>(&json!({"accept": {"operations": json}}))
            .unwrap()
            .accept
            .unwrap()
            .operations
    };
    let operations: Vec<Operation> = read(operations);
    Plan::fold(&scene, &offer(), operations)
}

fn verdicts(operations: &[Value]) -> Vec<String> {
    let verdict = |step| match step {
        Step::RefuseTask(refusal) => refusal.message,
        Step::RefuseOperation(_, error) => error.to_string(),
        Step::Launch(..) | Step::Assign(_) | Step::Apply(..) => "ok".to_owned(),
    };
    fold(operations).steps.into_iter().map(verdict).collect()
}

#[track_caller]
fn check(operations: &[Value], expected: &[&str]) {
    let verdicts = verdicts(operations);
    assert!(
        verdicts.len() == expected.len() && verdicts.iter().zip(expected).all(|(verdict, part)| verdict.contains(part)),
        "{verdicts:#?}"
    );
}

fn reserve(resource: Value) -> Value {
    operation("RESERVE", json!({"resources": [resource]}))
}

fn on_volume(kind: &str, id: &str, size: u32) -> Value {
    operation(kind, json!({"volumes": [volume(id, size)]}))
}

#[test]
fn each_task_draws_on_what_the_earlier_ones_left() {
    let tasks = [("a", 3), ("b", 2), ("a", 1), ("c", 1)].map(|(id, cpus)| task(id, json!([scalar("cpus", cpus)])));
    check(&[launch(json!(tasks))], &["ok", "needed (cpus:2) than are left", "duplicate ID", "ok"]);
}

#[test]
fn an_invalid_task_is_told_why() {
    let good = || task("t", json!([scalar("cpus", 1)]));
    let secret = json!({"environment": {"variables": [{"name": "A", "type": "SECRET", "secret": {"type": "VALUE"}}]}});
    for (change, cause) in [
        (json!({"task_id": {"value": "a/b"}}), "must not contain '/'"),
        (json!({"task_id": {"value": "live"}}), "duplicate"),
        (json!({"resources": []}), "no resources"),
        (json!({"resources": [with(scalar("gpus", 0), json!({"scalar": {"value": 0.5}}))]}), "whole number"),
        (json!({"agent_id": {"value": "other"}}), "names agent other"),
        (json!({"command": null}), "exactly one of"),
        (json!({"command": secret}), "lacks what its type"),
        (json!({"container": {"type": "DOCKER"}}), "needs 'docker'"),
        (json!({"limits": {"cpus": {"value": 0.5}}}), "less than its request"),
        (json!({"limits": {"cpus": {"value": "Infinity"}}}), "ok"),
    ] {
        check(&[launch(json!([with(good(), change)]))], &[cause]);
    }
    let malformed = task("u", json!([with(scalar("cpus", 0), json!({"scalar": {"value": -1}}))]));
    check(&[launch(json!([good(), malformed]))], &["invalid resources"; 2]);
}

#[test]
fn tasks_share_one_copy_which_can_then_not_be_destroyed() {
    let tasks = launch(json!(["a", "b"].map(|id| task(id, json!([volume("s", 2)])))));
    let operations = [reserve(reserved("disk", 2)), on_volume("CREATE", "s", 2), tasks, on_volume("DESTROY", "s", 2)];
    check(&operations, &["ok", "ok", "ok", "ok", "in use"]);
    assert_eq!(fold(&operations).used.to_wire(Format::Stack, None).len(), 2);
}

#[test]
fn a_resized_volume_is_kept_apart_and_only_the_untouched_is_declined() {
    let grow = operation("GROW_VOLUME", json!({"volume": volume("v", 2), "addition": reserved("disk", 1)}));
    let operations = [reserve(reserved("disk", 4)), on_volume("CREATE", "v", 2), grow, on_volume("DESTROY", "v", 3)];
    check(&operations, &["ok", "ok", "ok", "is left"]);
    let plan = fold(&operations);
    assert_eq!(plan.resized.to_string(), "disk(eng, dynamic)[v]:3");
    assert_eq!(plan.untouched(&offer()).to_string(), "cpus:4; mem:64; disk:4; gpus:1; disk[RAW]:4");
}

#[test]
fn disk_that_a_shrink_did_not_touch_is_still_declined() {
    let offered: Resources = Resources::from_wire(&[from_json_value(&reserved("disk", 1)).unwrap()]).unwrap();
    let plan = Plan { remaining: offered.clone(), resized: offered.clone() + &offered, ..Plan::default() };
    assert_eq!(plan.untouched(&offered), offered);
}

#[test]
fn a_disk_operation_consumes_but_converts_nothing_yet() {
    let create = |size| operation("CREATE_DISK", json!({"source": raw(size), "target_type": "MOUNT"}));
    let operations =
        [create(3), create(2), operation("DESTROY_DISK", json!({"source": raw(1)})), json!({"type": "RESERVE"})];
    check(&operations, &["ok", "is left", "not a resource provider's MOUNT", "lacks the field"]);
    assert_eq!(fold(&operations).total, offer());
}

fn executor(kind: &str, cpus: u32) -> Value {
    let command = (kind == "CUSTOM").then(|| json!({"value": "run"}));
    let resources = [scalar("cpus", cpus), scalar("mem", 32), scalar("disk", 1)];
    json!({"executor_id": {"value": "e"}, "type": kind, "command": command, "resources": resources})
}

fn group(executor: Value, tasks: &[Value]) -> Value {
    operation("LAUNCH_GROUP", json!({"executor": executor, "task_group": {"tasks": tasks}}))
}

#[test]
fn an_executor_is_paid_for_once_and_must_be_described_alike() {
    let on = |id, executor: Value| {
        with(task(id, json!([scalar("cpus", 1)])), json!({"command": null, "executor": executor}))
    };
    let tasks = [("a", "CUSTOM", 1), ("b", "CUSTOM", 2), ("c", "DEFAULT", 1), ("d", "CUSTOM", 1)];
    let operations = [launch(json!(tasks.map(|(id, kind, cpus)| on(id, executor(kind, cpus)))))];
    check(&operations, &["ok", "not compatible", "must be CUSTOM", "ok"]);
    assert_eq!(fold(&operations).used.to_string(), "cpus:3; mem:32; disk:1");
}

#[test]
fn executors_are_alike_whatever_their_order_and_defaults() {
    let on = |id, command: Value| {
        let executor = with(executor("CUSTOM", 1), json!({"command": command}));
        with(task(id, json!([scalar("cpus", 1)])), json!({"command": null, "executor": executor}))
    };
    let [a, b] = ["A", "B"].map(|name| json!({"name": name, "value": "1"}));
    let first = on("a", json!({"value": "run", "environment": {"variables": [a, b]}}));
    check(
        &[launch(json!([
            first,
            on("b", json!({"value": "run", "shell": true, "environment": {"variables": [b, a]}}))
        ]))],
        &["ok", "ok"],
    );
}

#[test]
fn a_group_takes_all_that_it_needs_or_nothing() {
    let member = |id, cpus| task(id, json!([scalar("cpus", cpus)]));
    let checked = with(member("b", 1), json!({"health_check": {"type": "HTTP", "http": {"port": 80, "path": "x"}}}));
    for (second, fault) in [(member("b", 3), "More resources"), (member("a", 1), "duplicate"), (checked, "'path'")] {
        let operations = [
            group(executor("DEFAULT", 1), &[member("a", 1), second]),
            group(executor("DEFAULT", 1), &[member("a", 3)]),
        ];
        check(&operations, &[fault, fault, "ok"]);
    }
}

fn any_operation() -> impl Strategy<Value = Value> {
    (0..11, prop::sample::select(vec!["cpus", "disk", "disk"]), "[vws]", 1..4_u32, 1..3_u32, "[a-h]").prop_map(
        |(kind, name, id, size, by, task_id)| match kind {
            0 | 1 => reserve(reserved(name, size)),
            2 => operation("UNRESERVE", json!({"resources": [reserved(name, size)]})),
            3 | 4 => on_volume("CREATE", &id, size),
            5 => on_volume("DESTROY", &id, size),
            6 => operation("GROW_VOLUME", json!({"volume": volume(&id, size), "addition": reserved("disk", by)})),
            7 => operation("SHRINK_VOLUME", json!({"volume": volume(&id, size), "subtract": {"value": by}})),
            8 => operation("CREATE_DISK", json!({"source": raw(size), "target_type": "BLOCK"})),
            9 => group(executor("DEFAULT", by), &[task(&task_id, json!([scalar(name, size)]))]),
            _ => launch(json!([task(&task_id, json!([if by == 1 { volume(&id, size) } else { scalar(name, size) }]))])),
        },
    )
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 500, ..Config::default() })]

    #[test]
    fn any_sequence_of_operations_conserves_every_quantity(operations in prop::collection::vec(any_operation(), 0..40)) {
        let plan = fold(&operations);
        let (mut on_agent, mut held) = (offer(), Resources::default());
        for step in &plan.steps {
            match step {
                Step::Apply(_, conversion) if conversion.converted.is_empty() => held += &conversion.consumed,
                Step::Apply(_, conversion) => on_agent = conversion.apply(&on_agent).expect("the agent has what the master converted"),
                Step::Launch(task, ..) => prop_assert!(on_agent.contains(&task.resources)),
                _ => {}
            }
        }
        prop_assert_eq!(&on_agent, &plan.total);
        prop_assert_eq!(plan.total.quantities(), offer().quantities());
        let exclusive = (plan.remaining.clone() + &plan.resized + &plan.used + &held).filter(|kind| !kind.shared);
        prop_assert_eq!(exclusive + &plan.remaining_shared, plan.total.clone());
        prop_assert!(offer().contains(&plan.untouched(&offer())));
    }
}
