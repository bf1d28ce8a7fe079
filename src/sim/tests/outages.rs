//! Partitions, crashes and reboots on virtual time. The numbers are tickets of Mesos, in which these went wrong.

use std::sync::Arc;

use process::store::Store;
use process::testing::advance;
use serde_json::{Value, json};

use crate::sim::rig::{FOREVER, Rig, SECOND, on_cluster, on_rig, scalars};
use crate::sim::{Fault, Step};

/// By then a silent agent is unreachable.
pub const PING_LIMIT: u32 = 100;
pub const UNAWARE: fn() -> Value = || json!({"capabilities": []});

impl Rig {
    /// Runs a task on the agent of this number, which must be on offer.
    pub async fn run_on(&mut self, agent: usize, id: &str, line: &str) {
        let (own, others) = self.offers.drain(..).partition(|offer| offer.hostname == format!("agent{agent}"));
        self.offers = own;
        self.launch(id, json!({"command": {"value": line}})).await;
        self.offers = others;
        self.pass(2).await;
    }

    /// Gives up all offers, and subscribes another framework to take them.
    pub async fn make_way_for(&mut self, changes: Value) -> Self {
        self.scheduler.suppress().await.unwrap();
        self.scheduler.decline(self.offers.drain(..).map(|offer| offer.id).collect(), SECOND).await.unwrap();
        let mut other = Self::join(&self.world, changes).await;
        other.pass(2).await;
        other
    }

    /// The fields of a call about an agent that is running.
    pub async fn about(&self, agent: usize) -> Value {
        let info = self.world.machines[agent].agent().unwrap().agent.ask(agent::snapshot::GetInfo).await.unwrap();
        json!({"agent_id": {"value": info.id}})
    }

    pub fn cut_off(&self, agent: usize, seconds: u32) {
        self.world.inject(&Fault::Partition { agent, lasting: seconds * SECOND });
    }

    pub async fn restart_master(&mut self) {
        self.world.inject(&Fault::MasterRestart { lasting: SECOND });
        advance(2 * SECOND).await;
        self.resubscribe().await;
    }

    pub fn processes_on(&self, agent: usize) -> usize {
        self.world.machines[agent].host.containers_where(|remains| remains.is_running()).len()
    }

    pub fn last_word(&self, id: &str) -> String {
        self.story(id).rsplit(' ').next().unwrap().to_owned()
    }
}

#[test]
fn an_agent_that_returns_while_it_is_being_marked_unreachable_ends_in_one_state_9609() {
    // The sweep that gives up on it comes at 15 s, and its write takes a millisecond.
    for back_at in 14_990..15_005 {
        on_cluster(1, "--agent_reregister_timeout=1secs", async |rig| {
            rig.run_on(0, "t", FOREVER).await;
            rig.world.inject(&Fault::Partition { agent: 0, lasting: SECOND + back_at * SECOND / 1000 });
            rig.restart_master().await;
            rig.pass(60).await;
            rig.scheduler.reconcile(vec![("t".into(), None)]).await.unwrap();
            rig.pass(1).await;
            assert_eq!((rig.last_word("t").as_str(), rig.offered_cpus()), ("RUNNING(Reconciliation)", 7.0));
            assert_eq!(rig.metric("master/slaves_unreachable").await, 0.0);
        });
    }
}

#[test]
fn a_task_that_ends_while_its_framework_is_known_only_from_agents_frees_its_resources_once_10146() {
    on_rig(async |rig| {
        rig.run_on(0, "t", "sleep 30").await;
        rig.world.inject(&Fault::MasterRestart { lasting: SECOND });
        advance(60 * SECOND).await;
        assert_eq!(rig.metric("master/cpus_used").await, 0.0);
        rig.resubscribe().await;
        rig.pass(2).await;
        assert_eq!((rig.story("t").as_str(), rig.offered_cpus()), ("STARTING RUNNING FINISHED", 8.0));
    });
}

#[test]
fn a_framework_that_never_finds_the_new_master_has_its_failover_timeout() {
    on_rig(async |rig| {
        rig.run_on(0, "t", FOREVER).await;
        rig.world.inject(&Fault::MasterRestart { lasting: SECOND });
        advance(3500 * SECOND).await;
        assert_eq!(rig.processes_on(0), 1);
        advance(200 * SECOND).await;
        assert_eq!(rig.processes_on(0), 0);
    });
}

#[test]
fn feedback_about_an_agent_that_is_gone_changes_nothing_10011() {
    on_cluster(2, "", async |rig| {
        let agent = rig.about(0).await;
        rig.operate("MARK_AGENT_GONE", agent.clone()).await.unwrap();
        let operation =
            json!({"agent_id": agent["agent_id"], "operation_id": {"value": "o"}, "uuid": "A".repeat(22) + "=="});
        rig.call("ACKNOWLEDGE_OPERATION_STATUS", operation.clone()).await;
        rig.call("RECONCILE_OPERATIONS", json!({"operations": [operation]})).await;
        rig.pass(1).await;
        assert_eq!(
            rig.others.last().unwrap()["update_operation_status"]["status"]["state"],
            "OPERATION_GONE_BY_OPERATOR"
        );
        assert_eq!(rig.offered_cpus(), 8.0);
    });
}

#[test]
fn an_agent_brings_back_the_tasks_of_a_live_framework_and_ends_those_of_a_removed_one_7215() {
    on_rig(async |rig| {
        rig.run_on(0, "kept", FOREVER).await;
        rig.run_on(0, "done", "sleep 150").await;
        let mut removed = rig.make_way_for(json!({})).await;
        removed.run_on(0, "orphan", FOREVER).await;
        rig.cut_off(0, 200);
        rig.pass(PING_LIMIT).await;
        rig.operate("TEARDOWN", json!({"framework_id": {"value": removed.scheduler.id()}})).await.unwrap();
        rig.pass(200).await;
        assert_eq!(rig.story("kept"), "STARTING RUNNING UNREACHABLE(AgentRemoved) RUNNING(AgentReregistered)");
        assert_eq!((rig.last_word("done").as_str(), rig.processes_on(0)), ("FINISHED", 1));
    });
}

#[test]
fn the_tasks_of_an_unreachable_agent_end_when_it_is_marked_gone_9545() {
    on_rig(async |rig| {
        rig.run_on(0, "aware", FOREVER).await;
        let mut older = rig.make_way_for(UNAWARE()).await;
        older.run_on(0, "unaware", FOREVER).await;
        let agent = rig.about(0).await;
        rig.cut_off(0, 200);
        futures::join!(rig.pass(PING_LIMIT), older.pass(PING_LIMIT));
        rig.operate("MARK_AGENT_GONE", agent.clone()).await.unwrap();
        futures::join!(rig.pass(1), older.pass(1));
        assert_eq!(rig.last_word("aware"), "GONE_BY_OPERATOR(AgentRemovedByOperator)");
        assert_eq!(older.last_word("unaware"), "LOST(AgentRemoved)");
        assert_eq!(rig.metric("master/tasks_unreachable").await, 0.0);

        rig.restart_master().await;
        advance(300 * SECOND).await;
        assert!(rig.processes_on(0) == 0 && rig.about(0).await != agent);
    });
}

#[test]
fn a_task_that_was_reported_lost_does_not_run_on_however_late_its_agent_is_7911() {
    for away in [0, 5000] {
        on_cluster(1, "--registry_max_agent_age=1mins", async |rig| {
            let mut fleeting = rig.make_way_for(json!({"checkpoint": false})).await;
            fleeting.run_on(0, "t", FOREVER).await;
            rig.world.inject(&Fault::Cut { agent: 0 });
            advance(SECOND / 500).await;
            rig.cut_off(0, away);
            fleeting.pass(away + 60).await;
            assert_eq!((fleeting.last_word("t").as_str(), rig.processes_on(0)), ("LOST(AgentDisconnected)", 0));
        });
    }
}

#[test]
fn a_rack_is_lost_at_the_limited_rate_but_those_who_understand_it_hear_in_bounded_time_7721() {
    on_cluster(5, "--agent_removal_rate_limit=1/1hrs", async |rig| {
        rig.run_on(3, "aware", FOREVER).await;
        let mut older = rig.make_way_for(UNAWARE()).await;
        for agent in [0, 1, 2, 4] {
            older.run_on(agent, &agent.to_string(), FOREVER).await;
        }
        let lost = |older: &Rig| ["0", "1", "2", "4"].iter().filter(|id| older.story(id).contains("LOST")).count();
        (0..3).for_each(|agent| rig.cut_off(agent, 100_000));
        futures::join!(rig.pass(PING_LIMIT), older.pass(PING_LIMIT));
        rig.cut_off(3, 100_000);
        rig.cut_off(4, 1000);
        futures::join!(rig.pass(PING_LIMIT + 500), older.pass(PING_LIMIT + 500));
        assert_eq!((lost(&older), older.offered_cpus(), rig.last_word("aware").as_str()), (1, 0.0, "RUNNING"));
        futures::join!(rig.pass(120), older.pass(120));
        assert_eq!((lost(&older), rig.last_word("aware").as_str()), (1, "UNREACHABLE(AgentRemoved)"));
        futures::join!(rig.pass(3 * 3600), older.pass(3 * 3600));
        assert_eq!((lost(&older), older.offered_cpus()), (3, 7.0));
        assert_eq!(rig.metric("master/slave_unreachable_canceled").await, 1.0);
    });
}

#[test]
fn a_master_that_most_agents_do_not_come_back_to_gives_up_on_none() {
    on_cluster(4, "--recovery_agent_removal_limit=50%", async |rig| {
        [(0, 2000), (1, 100_000), (2, 100_000)].into_iter().for_each(|(agent, time)| rig.cut_off(agent, time));
        rig.restart_master().await;
        rig.pass(1900).await;
        assert_eq!(rig.metric("master/slaves_unreachable").await, 0.0);
        rig.pass(200).await;
        assert_eq!(rig.metric("master/recovery_slave_removals").await, 2.0);
    });
}

#[test]
fn with_quota_a_new_master_offers_nothing_until_enough_agents_are_back_or_time_is_up() {
    for (away, wait, cpus) in [(100, 130, 24.0), (100_000, 610, 8.0)] {
        on_cluster(3, "", async |rig| {
            let quota = json!({"role": "other", "limits": {"cpus": {"value": 1}}});
            rig.operate("UPDATE_QUOTA", json!({"quota_configs": [quota]})).await.unwrap();
            (0..2).for_each(|agent| rig.cut_off(agent, away));
            rig.restart_master().await;
            rig.pass(90).await;
            assert_eq!(rig.offered_cpus(), 0.0);
            rig.pass(wait - 90).await;
            assert_eq!(rig.offered_cpus(), cpus);
        });
    }
}

#[test]
fn a_pruned_agent_takes_its_tasks_and_gauges_with_it_and_may_still_return_8887() {
    on_cluster(1, "--registry_max_agent_age=5mins", async |rig| {
        rig.run_on(0, "t", FOREVER).await;
        let gauges = async |rig: &Rig| {
            (rig.metric("master/slaves_unreachable").await, rig.metric("master/tasks_unreachable").await)
        };
        rig.cut_off(0, 2000);
        rig.pass(PING_LIMIT).await;
        assert_eq!(gauges(rig).await, (1.0, 1.0));
        rig.pass(900).await;
        rig.kill("t").await;
        rig.pass(1).await;
        assert_eq!((gauges(rig).await, rig.last_word("t").as_str()), ((0.0, 0.0), "UNKNOWN(Reconciliation)"));
        rig.pass(1100).await;
        assert_eq!(rig.last_word("t"), "RUNNING(AgentReregistered)");
    });
}

#[test]
fn a_kill_of_a_task_whose_agent_a_new_master_has_never_seen_is_answered_in_the_end() {
    on_rig(async |rig| {
        rig.run_on(0, "t", FOREVER).await;
        rig.cut_off(0, 100_000);
        rig.restart_master().await;
        rig.kill("t").await;
        rig.pass(500).await;
        assert_eq!(rig.last_word("t"), "RUNNING");
        rig.pass(200).await;
        assert_eq!(rig.last_word("t"), "UNKNOWN(Reconciliation)");
    });
}

#[test]
fn a_kill_that_a_new_master_gets_before_the_agent_is_back_is_carried_out() {
    on_rig(async |rig| {
        rig.run_on(0, "t", FOREVER).await;
        rig.cut_off(0, 100);
        rig.restart_master().await;
        rig.kill("t").await;
        rig.pass(200).await;
        assert_eq!(rig.story("t"), "STARTING RUNNING KILLED");
    });
}

#[test]
fn after_a_reboot_the_agent_is_the_same_and_its_tasks_are_gone_8125() {
    on_rig(async |rig| {
        rig.run_on(0, "old", FOREVER).await;
        let agent = rig.about(0).await;
        rig.world.inject(&Fault::Reboot { agent: 0, lasting: 20 * SECOND });
        rig.pass(30).await;
        rig.run_on(0, "new", FOREVER).await;
        assert_eq!(rig.story("old"), "STARTING RUNNING GONE(AgentRestarted)");
        assert_eq!(
            (rig.about(0).await, rig.story("new").as_str(), rig.offered_cpus()),
            (agent, "STARTING RUNNING", 7.0)
        );
    });
}

#[test]
fn a_checkpoint_that_is_cut_short_costs_only_its_own_task_8481() {
    on_rig(async |rig| {
        rig.run_on(0, "a", FOREVER).await;
        rig.run_on(0, "b", FOREVER).await;
        rig.world.inject(&Fault::AgentRestart { agent: 0, lasting: 5 * SECOND });
        rig.pass(1).await;
        let disk = rig.world.machines[0].disk.clone();
        let (key, bytes) = disk.records().into_iter().find(|(key, _)| key.starts_with("runs/")).unwrap();
        disk.commit(Arc::new([(key, Some(bytes[..bytes.len() / 2].to_vec()))].into())).await.unwrap();
        rig.pass(10).await;
        let mut ends = ["a", "b"].map(|id| rig.last_word(id));
        ends.sort();
        assert_eq!((ends, rig.processes_on(0)), (["GONE(Reconciliation)", "RUNNING"].map(String::from), 1));
    });
}

#[test]
fn a_container_that_vanishes_while_the_agent_is_down_fails_only_its_own_task_10066() {
    on_rig(async |rig| {
        rig.run_on(0, "a", FOREVER).await;
        let (host, first) = (rig.world.machines[0].host.clone(), rig.snapshot().await.runs[0].container.clone());
        rig.run_on(0, "b", FOREVER).await;
        rig.world.inject(&Fault::AgentRestart { agent: 0, lasting: 5 * SECOND });
        rig.pass(1).await;
        host.change(&first, |remains| *remains = Default::default());
        rig.pass(10).await;
        assert_eq!(["a", "b"].map(|id| rig.last_word(id)), ["GONE(AgentRestarted)", "RUNNING"]);
    });
}

#[test]
fn orphans_are_destroyed_children_first_and_a_nested_exit_is_noticed_8391() {
    let group = async |rig: &mut Rig, line: &str| {
        let executor = json!({"executor_id": {"value": "pod"}, "type": "DEFAULT", "resources": scalars(&[("cpus", 0.1), ("mem", 32.0), ("disk", 1.0)])});
        let tasks = json!({"tasks": [rig.task("t", &json!({"command": {"value": line}}))]});
        rig.accept(json!({"type": "LAUNCH_GROUP", "launch_group": {"executor": executor, "task_group": tasks}})).await;
        rig.pass(1).await;
        rig.world.inject(&Fault::AgentRestart { agent: 0, lasting: 5 * SECOND });
        rig.pass(1).await;
    };
    on_rig(async |rig| {
        group(rig, "sleep 20; exit 3").await;
        rig.pass(30).await;
        assert_eq!(rig.heard.last().unwrap().message(), "Command exited with status 3");
    });
    on_rig(async |rig| {
        group(rig, FOREVER).await;
        let disk = rig.world.machines[0].disk.clone();
        let of_containers = disk.records().into_keys().filter(|key| key.contains('/'));
        disk.commit(Arc::new(of_containers.map(|key| (key, None)).collect())).await.unwrap();
        // The host itself objects if anything of a parent is released before its child is dead.
        rig.pass(30).await;
        assert!(rig.world.machines[0].host.leftovers().is_empty());
    });
}

#[test]
fn tasks_outlive_their_agent_for_the_recovery_timeout_and_no_longer() {
    for (away, last_word) in [(890, "RUNNING(AgentReregistered)"), (910, "FAILED")] {
        on_rig(async |rig| {
            rig.run_on(0, "t", FOREVER).await;
            rig.world.inject(&Fault::AgentRestart { agent: 0, lasting: away * SECOND });
            rig.pass(away + 10).await;
            assert_eq!(rig.last_word("t"), last_word);
        });
    }
}

#[test]
fn a_retiring_agent_ends_even_a_stubborn_task_and_comes_back_empty() {
    on_rig(async |rig| {
        rig.run_on(0, "t", "trap '' TERM; sleep infinity").await;
        rig.world.inject(&Fault::StepHangs { agent: 0, step: Step::Fetch, lasting: 5 * SECOND });
        rig.run_on(0, "launching", FOREVER).await;
        rig.world.inject(&Fault::Retire { agent: 0, lasting: 60 * SECOND });
        rig.pass(10).await;
        assert_eq!(["t", "launching"].map(|id| rig.last_word(id)), ["LOST(AgentRemoved)"; 2]);
        assert!(rig.world.machines[0].agent().is_none() && rig.world.machines[0].host.leftovers().is_empty());
        rig.pass(60).await;
        assert_eq!(rig.offered_cpus(), 8.0);
    });
}

#[test]
fn a_retirement_that_a_crash_cuts_short_and_the_master_never_hears_of_still_ends_its_tasks() {
    on_rig(async |rig| {
        rig.run_on(0, "t", "trap '' TERM; sleep infinity").await;
        rig.world.inject(&Fault::Cut { agent: 0 });
        rig.world.inject(&Fault::Retire { agent: 0, lasting: SECOND });
        advance(SECOND / 2).await;
        rig.world.inject(&Fault::AgentRestart { agent: 0, lasting: SECOND });
        rig.pass(10).await;
        assert_eq!((rig.story("t").as_str(), rig.offered_cpus()), ("STARTING RUNNING LOST(AgentRestarted)", 8.0));
    });
}

/// Every message of a task's life is tried in turn. One that the framework has seen running must finish.
#[test]
fn a_task_that_has_run_finishes_at_whichever_message_either_daemon_dies() {
    let lasting = 2 * SECOND;
    let faults = |after| [Fault::AgentCrash { agent: 0, after, lasting }, Fault::MasterCrash { after, lasting }];
    let mut ends = std::collections::BTreeSet::new();
    for fault in (1..=64).flat_map(faults) {
        on_rig(async |rig| {
            rig.world.inject(&fault);
            let task = rig.task("t", &json!({"command": {"value": "sleep 10"}}));
            let _ = rig.scheduler.launch(&rig.offers[0], vec![protocol::wire::from_json_value(&task).unwrap()]).await;
            for _ in 0..4 {
                // A call fails if it is the one at which the master dies.
                let _ = rig.try_pass(10).await;
                advance(5 * SECOND).await;
                let _ = rig.try_resubscribe().await;
            }
            let (story, end) = (rig.story("t"), rig.last_word("t"));
            assert!(end == "FINISHED" || !story.contains("STARTING"), "{fault:?}: {story}");
            ends.insert(end);
        });
    }
    assert!(ends.contains("FINISHED") && ends.len() > 1, "{ends:?}");
}
