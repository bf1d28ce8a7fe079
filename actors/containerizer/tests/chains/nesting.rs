//! Nested, debug and standalone containers, and changes to one that runs.

use std::collections::BTreeMap;
use std::path::Path;

use mesolith_containerizer::LaunchError;
use mesolith_containerizer::host::Identity;
use mesolith_containerizer::messages::{LaunchCommand, List, Remove, RemoveError, Run, Signal, Update, Usage};
use process::Node;
use protocol::v1;

use super::host::Host;
use super::*;

fn command(variables: &[(&str, &str)]) -> v1::CommandInfo {
    let variable = |(name, value): &(&str, &str)| v1::environment::Variable {
        name: (*name).to_owned(),
        value: Some((*value).to_owned()),
        ..Default::default()
    };
    let environment = Some(v1::Environment { variables: variables.iter().map(variable).collect() });
    v1::CommandInfo { value: Some("true".into()), environment, ..Default::default() }
}

fn launch_command(id: &str) -> LaunchCommand {
    let subject = Subject { id: id.into(), sandbox: "/alone".into(), ..Subject::default() };
    LaunchCommand { subject, command: command(&[]), environment: BTreeMap::new() }
}

/// With the container `c` running, as user 1 in `/c`.
async fn with_parent(node: &Node, script: &[(&str, Act)]) -> (Host, Pid<Containerizer>) {
    let ((host, containerizer), mut parent) = (start(node, script), launch());
    parent.subject.sandbox = "/c".into();
    parent.program = Program {
        sandbox: "/c".into(),
        user: Some(Identity { uid: 1, gid: 1, groups: Vec::new() }),
        orphan_limit: Duration::from_secs(5),
        ..Program::of(&command(&[("A", "parent"), ("B", "parent")])).expect("it has a value")
    };
    assert_eq!(containerizer.ask(parent).await, Ok(Ok(7)));
    host.take_log();
    (host, containerizer)
}

async fn is_known(containerizer: &Pid<Containerizer>, id: &str) -> bool {
    matches!(containerizer.ask(Wait(id.into())).await, Ok(Some(_)))
}

#[test]
fn a_child_goes_before_its_parent_and_is_remembered_as_long() {
    on_node(async |node| {
        let (host, containerizer) = with_parent(&node, &[]).await;
        containerizer.ask(launch_command("c.x")).await.unwrap().unwrap();
        assert_eq!(host.take_log(), format!("mkdir(/c/containers/x) {LAUNCH}"));
        let Program { user, orphan_limit, environment, .. } = host.programs.borrow()[&"c.x".into()].clone();
        assert_eq!((user.unwrap().uid, orphan_limit.as_secs()), (1, 5));
        assert_eq!(environment.keys().collect::<Vec<_>>(), ["MESOS_SANDBOX", "PATH"]);

        containerizer.tell(Destroy("c".into()));
        assert_eq!(containerizer.ask(launch_command("c.y")).await, Ok(Err(LaunchError::NoParent("c".into()))));
        assert_eq!(destroy(&containerizer).await.report.steps[0].part.as_deref(), Some("c.x"));
        assert!(is_known(&containerizer, "c.x").await);
        containerizer.ask(Forget("c".into())).await.unwrap();
        assert!(!is_known(&containerizer, "c.x").await);
        assert_eq!(host.take_log(), format!("{DESTROY} {DESTROY} forget(c.x) forget(c)"));
    });
}

#[test]
fn only_a_child_that_has_ended_is_removed_or_replaced() {
    on_node(async |node| {
        let (host, containerizer) = with_parent(&node, &[]).await;
        let remove = || containerizer.ask(Remove("c.x".into(), "/unused".into()));
        for _ in 0..2 {
            assert_eq!(containerizer.ask(launch_command("c.x")).await, Ok(Ok(7)));
            assert_eq!(containerizer.ask(launch_command("c.x")).await, Ok(Err(LaunchError::Exists)));
            assert!(matches!(remove().await, Ok(Err(RemoveError::NotEnded))));
            host.killed(&"c.x".into()).cancel();
            assert!(is_known(&containerizer, "c.x").await);
        }
        host.take_log();
        remove().await.unwrap().unwrap();
        assert_eq!(host.take_log(), "rm(/c/containers/x) forget(c.x)");
    });
}

#[test]
fn a_check_runs_as_its_parent_does_and_leaves_nothing() {
    on_node(async |node| {
        let (host, containerizer) = with_parent(&node, &[]).await;
        let exit = containerizer.ask(Run("c.check".into(), command(&[("B", "own")])));
        settle().await;
        let program = host.programs.borrow()[&"c.check".into()].clone();
        assert_eq!([&program.environment["A"], &program.environment["B"]], ["parent", "own"]);
        assert_eq!((program.working_directory(), program.orphan_limit), (Path::new("/c"), Duration::ZERO));

        containerizer.tell(Destroy("c.check".into()));
        assert_eq!(exit.await.unwrap().unwrap().signal(), Some(9));
        settle().await;
        assert_eq!(host.take_log(), format!("{LAUNCH} {DESTROY} forget(c.check)"));
    });
}

#[test]
fn a_standalone_container_is_forgotten_once_its_end_is_told() {
    on_node(async |node| {
        let (host, containerizer) = start(&node, &[]);
        containerizer.ask(launch_command("alone")).await.unwrap().unwrap();
        host.take_log();
        assert_eq!(containerizer.ask(Signal("alone".into(), 10)).await, Ok(true));
        assert_eq!(host.take_log(), "signal(alone, 10)");
        host.killed(&"alone".into()).cancel();
        advance(Duration::from_secs(60)).await;
        assert_eq!(containerizer.ask(Signal("alone".into(), 10)).await, Ok(false));
        assert!(is_known(&containerizer, "alone").await);
        settle().await;
        assert!(!is_known(&containerizer, "alone").await);
    });
}

#[test]
fn recovery_keeps_standalone_and_nested_containers_but_no_debug_ones() {
    on_node(async |node| {
        let (host, containerizer) = start(&node, &[]);
        let papers = Some("/somewhere");
        host.survivors.replace(vec![
            ("c.x.y", papers),
            ("c.x", papers),
            ("c.debug", None),
            ("c", None),
            ("alone", papers),
            ("orphan", None),
            ("orphan.x", papers),
        ]);
        containerizer.ask(Recover(vec![launch().subject])).await.unwrap().unwrap();
        let listed = containerizer.ask(List).await.unwrap();
        let mut listed: Vec<_> = listed.iter().map(|each| (each.id.as_str(), each.is_standalone)).collect();
        listed.sort_unstable();
        assert_eq!(listed, [("alone", true), ("c", false), ("c.x", false), ("c.x.y", false)]);
    });
}

#[test]
fn an_update_waits_for_prepare_and_reaches_every_isolator() {
    on_node(async |node| {
        let (host, containerizer) = start(&node, &[("b.prepare", Act::Dawdle), ("a.update", Act::Fail)]);
        containerizer.tell(launch());
        let grown = Subject { resources: "cpus:3".parse().unwrap(), ..launch().subject };
        let error = containerizer.ask(Update(grown)).await.unwrap().unwrap_err();
        assert_eq!(error.to_string(), "a: update: a.update broke");
        settle().await;
        let log = host.take_log();
        assert!(log.starts_with("provision a.prepare b.prepare") && log.contains("b.update"), "{log}");
        assert_eq!(containerizer.ask(Usage("c".into())).await.unwrap().unwrap().cpus_limit, Some(3.0));
    });
}
