//! Draining and maintenance on virtual time. The numbers are tickets of Mesos, in which these went wrong.

use serde_json::{Value, json};

use super::outages::{PING_LIMIT, UNAWARE};
use crate::sim::Fault;
use crate::sim::rig::{FOREVER, Rig, SECOND, on_cluster, on_rig};
use crate::sim::world::address_of;

const STUBBORN: &str = "trap '' TERM; sleep infinity";

fn machines() -> Value {
    json!([{"hostname": "AGENT0", "ip": address_of(0).ip()}])
}

impl Rig {
    async fn drain_state(&self) -> Value {
        self.operate("GET_AGENTS", json!({})).await.unwrap()["agents"][0]["drain_info"]["state"].clone()
    }

    async fn schedule(&self) {
        let window = json!({"machine_ids": machines(), "unavailability": {"start": {"nanoseconds": 7}}});
        self.operate("UPDATE_MAINTENANCE_SCHEDULE", json!({"schedule": {"windows": [window]}})).await.unwrap();
    }

    async fn answers(&self) -> Vec<Value> {
        let status = self.operate("GET_MAINTENANCE_STATUS", json!({})).await.unwrap();
        let statuses = status["status"]["draining_machines"][0]["statuses"].as_array().into_iter().flatten();
        statuses.map(|answer| answer["status"].clone()).collect()
    }

    /// The types of the events about inverse offers since the last call, and the id of the last one made.
    fn inverse(&mut self) -> (String, Value) {
        let events: Vec<_> =
            self.others.drain(..).filter(|it| it["type"].as_str().unwrap().contains("INVERSE")).collect();
        let id = events.last().map(|event| event["inverse_offers"]["inverse_offers"][0]["id"].clone());
        (events.iter().filter_map(|event| event["type"].as_str()).collect::<Vec<_>>().join(" "), id.unwrap_or_default())
    }
}

#[test]
fn a_drain_shortens_grace_and_is_over_only_when_every_end_is_acknowledged() {
    on_rig(async |rig| {
        let policy = json!({"grace_period": {"nanoseconds": 1_000_000_000_000_u64}});
        rig.launch("t", json!({"command": {"value": STUBBORN}, "kill_policy": policy})).await;
        rig.pass(2).await;
        let mut agent = rig.about(0).await;
        agent["max_grace_period"] = json!({"seconds": -1});
        assert_eq!(rig.operate("DRAIN_AGENT", agent.clone()).await, Err(400));
        agent["max_grace_period"] = json!({"seconds": 30});
        rig.operate("DRAIN_AGENT", agent.clone()).await.unwrap();
        rig.acknowledges = false;
        rig.pass(29).await;
        assert!(rig.last_word("t") == "RUNNING" && rig.snapshot().await.drain.is_some());
        rig.pass(2).await;
        assert_eq!(
            (rig.last_word("t").as_str(), rig.drain_state().await),
            ("KILLED(AgentDraining)", json!("DRAINING"))
        );
        assert_eq!(rig.operate("REACTIVATE_AGENT", agent.clone()).await, Err(400));
        rig.acknowledges = true;
        rig.pass(20).await;
        assert_eq!((rig.drain_state().await, rig.offered_cpus()), (json!("DRAINED"), 0.0));
        rig.operate("REACTIVATE_AGENT", agent).await.unwrap();
        rig.pass(2).await;
        assert!(rig.offered_cpus() == 8.0 && rig.snapshot().await.drain.is_none());
    });
}

#[test]
fn a_drain_for_good_ends_with_the_agent_gone() {
    on_rig(async |rig| {
        rig.run_on(0, "aware", FOREVER).await;
        let mut older = rig.make_way_for(UNAWARE()).await;
        older.run_on(0, "unaware", FOREVER).await;
        let mut agent = rig.about(0).await;
        agent["mark_gone"] = json!(true);
        rig.operate("DRAIN_AGENT", agent.clone()).await.unwrap();
        futures::join!(rig.pass(5), older.pass(5));
        assert_eq!(rig.last_word("aware"), "GONE_BY_OPERATOR(AgentDraining)");
        assert_eq!(older.last_word("unaware"), "KILLED(AgentDraining)");
        assert!(rig.world.machines[0].agent().is_none());
        assert_eq!(rig.operate("DEACTIVATE_AGENT", agent).await, Err(400));
    });
}

#[test]
fn an_agent_that_was_drained_in_its_absence_drains_on_its_return_to_a_new_master_9934() {
    on_rig(async |rig| {
        rig.run_on(0, "t", STUBBORN).await;
        let agent = rig.about(0).await;
        rig.cut_off(0, 200);
        rig.pass(PING_LIMIT).await;
        rig.operate("DRAIN_AGENT", agent).await.unwrap();
        rig.restart_master().await;
        rig.pass(200).await;
        assert_eq!(rig.last_word("t"), "KILLED(AgentDraining)");
        rig.restart_master().await;
        rig.pass(30).await;
        assert_eq!((rig.drain_state().await, rig.offered_cpus()), (json!("DRAINED"), 0.0));
    });
}

#[test]
fn a_task_that_dies_of_a_drain_while_its_agent_is_down_is_still_told_why() {
    on_rig(async |rig| {
        rig.run_on(0, "t", STUBBORN).await;
        rig.operate("DRAIN_AGENT", rig.about(0).await).await.unwrap();
        rig.pass(1).await;
        rig.world.inject(&Fault::AgentRestart { agent: 0, lasting: 10 * SECOND });
        rig.pass(20).await;
        assert_eq!((rig.last_word("t").as_str(), rig.drain_state().await), ("KILLED(AgentDraining)", json!("DRAINED")));
    });
}

#[test]
fn orders_that_overtake_each_others_writes_are_judged_in_turn() {
    on_rig(async |rig| {
        let agent = rig.about(0).await;
        let kinds = [
            "DEACTIVATE_AGENT",
            "REACTIVATE_AGENT",
            "REACTIVATE_AGENT",
            "MARK_AGENT_GONE",
            "DRAIN_AGENT",
            "MARK_AGENT_GONE",
        ];
        let answers = futures::future::join_all(kinds.map(|kind| rig.operate(kind, agent.clone()))).await;
        assert_eq!(
            answers.into_iter().map(|answer| answer.err().unwrap_or(200)).collect::<Vec<_>>(),
            [200, 200, 400, 200, 409, 200]
        );
    });
}

#[test]
fn a_framework_is_asked_again_when_its_filter_ends_or_it_revives_or_lets_the_question_lapse() {
    on_cluster(1, "--offer_timeout=100secs", async |rig| {
        rig.run_on(0, "t", FOREVER).await;
        rig.schedule().await;
        rig.pass(2).await;
        let answer = async |rig: &mut Rig, kind: &str| {
            let (events, id) = rig.inverse();
            assert_eq!(events, "INVERSE_OFFERS");
            rig.call(kind, json!({"inverse_offer_ids": [id], "filters": {"refuse_seconds": 50}})).await;
            rig.pass(49).await;
            assert_eq!(rig.inverse().0, "");
            rig.answers().await
        };
        assert_eq!(answer(rig, "DECLINE_INVERSE_OFFERS").await, ["DECLINE"]);
        rig.pass(2).await;
        assert_eq!(answer(rig, "ACCEPT_INVERSE_OFFERS").await, ["ACCEPT"]);
        rig.scheduler.revive().await.unwrap();
        rig.pass(102).await;
        assert_eq!(rig.inverse().0, "INVERSE_OFFERS RESCIND_INVERSE_OFFER INVERSE_OFFERS");

        assert_eq!(rig.operate("DRAIN_AGENT", rig.about(0).await).await, Err(400));
        rig.operate("UPDATE_MAINTENANCE_SCHEDULE", json!({"schedule": {}})).await.unwrap();
        rig.pass(2).await;
        assert_eq!((rig.inverse().0.as_str(), rig.offers[0].unavailability), ("RESCIND_INVERSE_OFFER", None));
    });
}

#[test]
fn a_window_outlasts_a_partition_and_a_new_master_10109() {
    on_rig(async |rig| {
        rig.run_on(0, "t", FOREVER).await;
        rig.schedule().await;
        rig.cut_off(0, 200);
        rig.pass(PING_LIMIT).await;
        assert_eq!(rig.inverse().0, "INVERSE_OFFERS RESCIND_INVERSE_OFFER");
        rig.restart_master().await;
        rig.pass(200).await;
        assert_eq!(
            (rig.inverse().0.as_str(), rig.offers[0].unavailability.unwrap().start.nanoseconds),
            ("INVERSE_OFFERS", 7)
        );
    });
}

#[test]
fn tasks_that_were_lost_with_their_machine_end_even_if_its_agent_missed_the_word() {
    on_rig(async |rig| {
        rig.run_on(0, "t", FOREVER).await;
        rig.schedule().await;
        rig.world.inject(&Fault::AgentRestart { agent: 0, lasting: 30 * SECOND });
        rig.operate("START_MAINTENANCE", json!({"machines": machines()})).await.unwrap();
        rig.operate("STOP_MAINTENANCE", json!({"machines": machines()})).await.unwrap();
        rig.pass(60).await;
        assert_eq!((rig.story("t").as_str(), rig.offered_cpus()), ("STARTING RUNNING LOST(AgentRemoved)", 8.0));
    });
}
