//! The launch and destroy chains on virtual time, with every step scripted.

#![allow(clippy::unwrap_used, reason = "these are tests")]

mod combinations;
mod host;
mod nesting;

use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use mesolith_containerizer::host::Program;
use mesolith_containerizer::messages::{Destroy, Forget, Launch, Leaks, Recover, Subject, Wait};
use mesolith_containerizer::{Containerizer, Termination};
use process::Pid;
use process::testing::{advance, on_node, settle};
use protocol::v1::task_status::Reason;

use crate::host::{Act, limitation, start};

fn launch() -> Launch {
    let program = Program { path: "true".into(), ..Program::default() };
    Launch { subject: Subject { id: "c".into(), ..Subject::default() }, program, uris: Vec::new() }
}

async fn destroy(containerizer: &Pid<Containerizer>) -> Arc<Termination> {
    containerizer.tell(Destroy("c".into()));
    containerizer.ask(Wait("c".into())).await.ok().flatten().expect("the container is known")
}

const LAUNCH: &str = "provision a.prepare b.prepare fork a.isolate b.isolate fetch exec";
const DESTROY: &str = "kill b.cleanup a.cleanup rootfs";

#[test]
fn the_chain_runs_once_however_many_ask() {
    on_node(async |node| {
        let (host, containerizer) = start(&node, &[]);
        assert_eq!(containerizer.ask(launch()).await, Ok(Ok(7)));
        let (first, second) = futures::join!(destroy(&containerizer), destroy(&containerizer));
        assert!(Arc::ptr_eq(&first, &second) && first.report.is_clean());
        assert_eq!((first.started, first.exit.and_then(|exit| exit.signal())), (Some(7), Some(9)));
        assert_eq!(host.take_log(), format!("{LAUNCH} {DESTROY}"));
    });
}

#[test]
fn a_failed_launch_cleans_up_and_names_its_cause() {
    on_node(async |node| {
        let (host, containerizer) = start(&node, &[("b.prepare", Act::Fail)]);
        containerizer.tell(launch());
        let end = containerizer.ask(Wait("c".into())).await.unwrap().unwrap();
        assert_eq!(end.launch_error.as_ref().unwrap().to_string(), "b: prepare: b.prepare broke");
        assert_eq!(host.take_log(), format!("provision a.prepare b.prepare {DESTROY}"));
    });
}

#[test]
fn a_command_that_starts_directly_has_run_though_its_launch_is_cut_short() {
    for (path, started) in [("true", None), ("/bin/true", Some(7))] {
        on_node(async |node| {
            let (_, containerizer) = start(&node, &[("fork", Act::Dawdle)]);
            containerizer.tell(Launch { program: Program { path: path.into(), ..Program::default() }, ..launch() });
            advance(Duration::from_secs(1)).await;
            assert_eq!(destroy(&containerizer).await.started, started);
        });
    }
}

#[test]
fn a_destroy_is_tried_again_ever_less_often_until_nothing_is_left() {
    on_node(async |node| {
        let (host, containerizer) = start(&node, &[("a.cleanup", Act::Fail)]);
        containerizer.ask(launch()).await.unwrap().unwrap();
        destroy(&containerizer).await;
        let mut forgotten = Box::pin(containerizer.ask(Forget("c".into())));
        advance(Duration::from_secs(100)).await;
        assert!(forgotten.as_mut().now_or_never().is_none() && !host.take_log().contains("rootfs"));
        // After 0, 1, 3, 7, 15, 31 and 63 seconds.
        let ledger = containerizer.ask(Leaks).await.unwrap();
        assert_eq!((ledger.leaks[0].tries, ledger.destroy_errors), (7, 1));
        host.script.borrow_mut().clear();
        forgotten.await.unwrap();
        assert_eq!(host.take_log(), format!("{DESTROY} forget(c)"));
    });
}

#[test]
fn a_limitation_counts_however_early_or_late_it_is_found() {
    for step in ["a.recover", "a.cleanup"] {
        on_node(async |node| {
            let (host, containerizer) = start(&node, &[(step, Act::Alarm)]);
            host.survivors.replace(vec![("c", None), ("c.nested", Some("/nested"))]);
            containerizer.ask(Recover(vec![launch().subject])).await.unwrap().unwrap();
            containerizer.tell(Destroy("c.nested".into()));
            for id in ["c.nested", "c"] {
                let end = containerizer.ask(Wait(id.into())).await.unwrap().unwrap();
                assert_eq!(end.limitations[0].reason, Reason::ContainerLimitation, "{step} {id}");
            }
        });
    }
}

#[test]
fn every_limitation_is_kept() {
    on_node(async |node| {
        let (_, containerizer) = start(&node, &[("kill", Act::Dawdle)]);
        containerizer.ask(launch()).await.unwrap().unwrap();
        let reasons = [Reason::ContainerLimitationMemory, Reason::ContainerLimitationDisk];
        for reason in reasons {
            containerizer.tell(limitation(reason));
            advance(Duration::from_secs(1)).await;
        }
        let end = containerizer.ask(Wait("c".into())).await.unwrap().unwrap();
        assert_eq!(end.limitations.iter().map(|limitation| limitation.reason).collect::<Vec<_>>(), reasons);
    });
}

#[test]
fn recovery_destroys_orphans_children_first() {
    on_node(async |node| {
        let (host, containerizer) = start(&node, &[]);
        host.survivors.replace(vec![("orphan", None), ("orphan.child", Some("/child"))]);
        assert_eq!(containerizer.ask(Recover(Vec::new())).await.unwrap().unwrap(), []);
        settle().await;
        assert_eq!(host.take_log(), format!("{DESTROY} {DESTROY} forget(orphan.child) forget(orphan)"));
    });
}
