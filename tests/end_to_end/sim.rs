//! `mesolith sim`, and `mesolith::sim` as a framework's author uses it.

use std::time::Duration;

use mesolith::client::v1::TaskState;
use mesolith::sim::{Behaviour, Fault, Simulation};
use serde_json::Value;

use crate::example;
use crate::rig::mesolith;
use crate::run::outcome;

fn runs(words: &str) -> Vec<Value> {
    let (code, output, error) = outcome(
        mesolith().current_dir(env!("CARGO_MANIFEST_DIR")).args(["sim", "--json"]).args(words.split_whitespace()),
    );
    assert_eq!(code, 0, "{error}");
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn chaos_breaks_nothing_and_repeats_in_another_process() {
    let all = runs("--chaos --seeds 0..24");
    assert!(all.len() == 24 && all.iter().all(|run| run["violations"] == Value::Array(Vec::new())));
    assert_eq!(runs("--chaos --seed 17")[0]["digest"], all[17]["digest"]);
    assert_ne!(all[16]["digest"], all[17]["digest"]);
}

#[test]
fn every_job_of_a_table_finishes_through_a_bad_night() {
    let run = runs("docs/examples/scenarios/bad-night.toml").remove(0);
    assert_eq!(
        (&run["jobs"]["read"], &run["jobs"]["finished"], &run["cpu_seconds"]),
        (&7.into(), &7.into(), &14_275.0.into())
    );
    assert_eq!(run["faults"]["master_restart"], 1);
}

#[test]
fn scenarios_are_compared_and_their_names_stay_text() {
    let folder = tempfile::tempdir().unwrap();
    let (scenario, report) = (folder.path().join("s.toml"), folder.path().join("report.html"));
    let hoarder = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/examples/scenarios/hoarder.toml");
    let text = std::fs::read_to_string(hoarder).unwrap().replace("offer_timeout = \"30secs\"", "");
    std::fs::write(&scenario, format!("\u{feff}name = '<script>'\n{text}").replace('\n', "\r\n")).unwrap();
    let (code, table, _) = outcome(mesolith().args(["sim", hoarder]).arg(&scenario).arg("--report").arg(&report));
    assert!(code == 0 && table.lines().next().unwrap().split_whitespace().eq(["hoarder", "<script>"]), "{table}");
    let page = std::fs::read_to_string(report).unwrap();
    assert!(page.matches("<svg").count() == 8 && !page.contains("<script") && !page.contains("http"));
}

#[test]
fn a_higher_load_makes_jobs_wait() {
    let folder = tempfile::tempdir().unwrap();
    let (jobs, nodes) = (folder.path().join("jobs.csv"), folder.path().join("nodes.csv"));
    std::fs::write(&jobs, "submit,duration,cpus\n0,100,2\n200,100,2\n200,1,3\n").unwrap();
    std::fs::write(&nodes, "cpus,mem\n2,1024\n").unwrap();
    let at_load =
        |load| runs(&format!("--workload {} --nodes {} --load {load}", jobs.display(), nodes.display())).remove(0);
    let longest_wait = |run: Value| run["roles"]["*"]["wait_seconds"]["p99"].as_f64().unwrap().round();
    assert_eq!(at_load(1)["jobs"]["unplaceable"], 1);
    assert_eq!((longest_wait(at_load(1)), longest_wait(at_load(10))), (0.0, 80.0));
}

#[test]
fn the_example_framework_outlasts_the_loss_of_an_agent() {
    let (hour, commands) = (Duration::from_secs(3600), vec!["render --frame".to_owned(); 4]);
    let simulation = Simulation::new(1).agents(2, "cpus:1;mem:1024").commands(move |_| Behaviour::runs_for(hour));
    let outcome = simulation.run(async |cluster| {
        let trouble = async {
            cluster.advance(hour / 2).await;
            cluster.inject(Fault::AgentRestart { agent: 0, lasting: 24 * hour });
        };
        let (states, ()) =
            futures::join!(async { example::run_batch(&cluster.client(), "nobody", &commands).await }, trouble);
        (states.unwrap(), cluster.elapsed().as_secs() / 3600)
    });
    assert_eq!(outcome.unwrap(), (vec![TaskState::TaskFinished; 4], 2));
}

#[test]
fn masters_follow_each_other_through_crashes_and_expired_sessions() {
    let run = runs("docs/examples/scenarios/failover.toml").remove(0);
    assert_eq!((&run["jobs"]["finished"], &run["violations"]), (&200.into(), &Value::Array(Vec::new())));
    for kind in ["master_restart", "session_expiry", "leader_cut_off", "zookeeper_outage"] {
        assert!(run["faults"][kind].as_u64() > Some(0), "{kind}");
    }
}

#[test]
fn a_leader_whose_session_expires_is_replaced_once_its_lease_is_over() {
    let leaders = Simulation::new(1).masters(3).agents(1, "cpus:1;mem:64").run(async |cluster| {
        let leader = async || {
            let call = protocol::wire::parse_json(r#"{"type": "GET_MASTER"}"#).unwrap();
            cluster.client().operate(call).await.unwrap().get_master.unwrap().master_info.unwrap().port
        };
        cluster.inject(Fault::SessionExpiry { lasting: Duration::from_secs(60) });
        cluster.advance(Duration::from_secs(8)).await;
        let during = leader().await;
        cluster.advance(Duration::from_secs(4)).await;
        (during, leader().await)
    });
    assert_eq!(leaders.unwrap(), (5050, 5051));
}

#[test]
fn what_a_role_frees_on_a_draining_agent_breaks_no_guarantee() {
    assert_eq!(runs("--chaos --seed 262")[0]["violations"], Value::Array(Vec::new()));
}
