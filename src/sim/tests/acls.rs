//! What the ACLs of a master or of an agent refuse to a framework.

use std::sync::Arc;

use process::testing::{advance, run_virtual};
use protocol::authorization::Action;
use protocol::wire::to_json_value;
use serde_json::{Value, json};

use super::executors::custom;
use crate::client::v1::{self, task_status::Source};
use crate::sim::Fault;
use crate::sim::invariants::acls::REFUSALS_HOLD;
use crate::sim::invariants::checked;
use crate::sim::rig::{FOREVER, Rig, SECOND, blueprint, on_blueprint, on_rig};
use crate::sim::world::trespass::{REFUSED_BY_AGENTS, REFUSED_BY_MASTERS};
use crate::sim::world::{World, storage_pool};

#[test]
fn one_refused_task_refuses_its_whole_group_and_no_executor_starts() {
    for (user, source) in [(REFUSED_BY_MASTERS, Source::Master), (REFUSED_BY_AGENTS, Source::Agent)] {
        on_rig(async |rig| {
            let commands =
                [("allowed", json!({"value": FOREVER})), ("refused", json!({"value": FOREVER, "user": user}))];
            rig.launch_commands_as_group(commands).await;
            rig.pass(3).await;
            assert_eq!(["allowed", "refused"].map(|id| rig.story(id)), ["ERROR(TaskGroupUnauthorized)"; 2]);
            assert!(rig.heard.iter().all(|status| status.source() == source && status.message().contains(user)));
            assert!(rig.offered_cpus() == 8.0 && rig.world.machines[0].host.leftovers().is_empty());
        });
    }
}

#[test]
fn an_agent_refuses_by_the_user_of_the_command_or_else_of_the_executor() {
    on_rig(async |rig| {
        let mut executor = custom("executor");
        executor["command"]["user"] = json!(REFUSED_BY_AGENTS);
        let command = json!({"value": FOREVER, "user": REFUSED_BY_AGENTS});
        for (id, more) in [("command", json!({"command": command})), ("custom", json!({"executor": executor}))] {
            rig.launch(id, more).await;
            rig.pass(3).await;
            assert_eq!((rig.story(id).as_str(), rig.offered_cpus()), ("ERROR(TaskUnauthorized)", 8.0));
        }
    });
}

#[test]
fn an_executor_runs_on_when_a_later_group_for_it_is_refused() {
    on_rig(async |rig| {
        rig.launch_group(&[("first", FOREVER)]).await;
        rig.pass(3).await;
        rig.launch_commands_as_group([("second", json!({"value": FOREVER, "user": REFUSED_BY_AGENTS}))]).await;
        rig.pass(3).await;
        assert_eq!(["first", "second"].map(|id| rig.story(id)), ["STARTING RUNNING", "ERROR(TaskGroupUnauthorized)"]);
        assert!(rig.failures.is_empty());
    });
}

#[test]
fn without_root_submissions_a_framework_must_name_another_user() {
    run_virtual(async {
        let world = World::start(blueprint(1, "--root_submissions=false")).await;
        let main = async {
            for (user, is_admitted) in [("root", false), ("", false), ("ann", true)] {
                let info = v1::FrameworkInfo { user: user.to_owned(), ..Default::default() };
                assert_eq!(world.switchboard.client().subscribe(info).await.is_ok(), is_admitted, "{user:?}");
            }
        };
        checked(&world, main).await.unwrap();
    });
}

impl Rig {
    /// Applies an operation to the offered disk of type `source`. Returns whether it finished; if not, the ACLs refused.
    async fn convert_disk(&mut self, kind: &str, source: &str, target: &str) -> bool {
        let mut offered = self.offers.iter().flat_map(|offer| &offer.resources).map(to_json_value);
        let mut disk = offered.find(|resource| resource["disk"]["source"]["type"] == source).unwrap();
        disk["scalar"]["value"] = json!(10);
        let id = json!({"value": format!("{kind}-{source}-{target}")});
        self.accept(json!({"type": kind, "id": id, kind.to_lowercase(): {"source": disk, "target_type": target}}))
            .await;
        self.pass(3).await;
        // Disk is not offered by itself, so the rest goes back to be offered with it.
        self.accept(json!({"type": "LAUNCH", "launch": {}})).await;
        self.pass(3).await;
        let mut statuses = self.others.iter().map(|event| &event["update_operation_status"]["status"]);
        let status: &Value = statuses.find(|status| status["operation_id"] == id).unwrap();
        let has_finished = status["state"] == "OPERATION_FINISHED";
        assert!(has_finished || status["message"].as_str().unwrap().contains("the ACLs do not allow it"), "{status}");
        has_finished
    }
}

#[test]
fn each_operation_on_a_disk_comes_under_its_own_acl() {
    use Action::{CreateBlockDisk, CreateMountDisk, DestroyBlockDisk, DestroyMountDisk};
    let kinds = [("MOUNT", CreateMountDisk, DestroyMountDisk), ("BLOCK", CreateBlockDisk, DestroyBlockDisk)];
    for refused in [CreateMountDisk, DestroyMountDisk, CreateBlockDisk, DestroyBlockDisk] {
        let mut blueprint = blueprint(1, "");
        let acls = json!({refused.name(): [{"principals": {"type": "NONE"}, "roles": {"values": ["*"]}}]});
        blueprint.acls[0] = Arc::new(acls.to_string().parse().unwrap());
        blueprint.agents[0].resources += &storage_pool(100);
        on_blueprint(blueprint, async |rig| {
            for (kind, create, destroy) in kinds {
                assert_eq!(rig.convert_disk("CREATE_DISK", "RAW", kind).await, refused != create);
                if refused != create {
                    assert_eq!(rig.convert_disk("DESTROY_DISK", kind, "RAW").await, refused != destroy);
                }
            }
            let is_one_left = kinds.iter().any(|(_, _, destroy)| *destroy == refused);
            assert_eq!(rig.world.machines[0].host.stored().len(), usize::from(is_one_left));
        });
    }
}

#[test]
fn a_trespasser_is_noticed_if_the_masters_or_the_agents_let_it_through() {
    for lax in [None, Some(0), Some(1)] {
        let violated = run_virtual(async {
            let mut blueprint = blueprint(1, "");
            lax.into_iter().for_each(|daemon| blueprint.acls[daemon] = Arc::default());
            let world = World::start(blueprint).await;
            let main = async {
                advance(SECOND).await;
                world.inject(&Fault::Trespass);
                advance(60 * SECOND).await;
            };
            checked(&world, main).await.err().map(|violations| violations[0].invariant)
        });
        assert_eq!(violated, lax.map(|_| REFUSALS_HOLD));
    }
}
