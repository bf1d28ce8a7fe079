//! A destroy at every step of a launch, with every combination of steps that fail, hang or are discarded.

use mesolith_containerizer::messages::{Leaks, Retry};
use mesolith_containerizer::{LaunchError, Outcome, Stage};
use process::testing::{on_node, settle};

use crate::host::{Act, start};
use crate::{DESTROY, LAUNCH, destroy, launch};

const TIMED_OUT: &str = "timed out after 60s";
/// The steps of a launch that a destroy cuts short. It waits for any other.
const CANCELLED: [&str; 2] = ["provision", "fetch"];
const CLEANUP_ACTS: [Option<Act>; 4] = [None, Some(Act::Fail), Some(Act::Hang), Some(Act::Discard)];

#[derive(Debug)]
struct Case {
    /// The step of the launch that is under way when the destroy comes. With none, the container runs.
    slow: Option<(&'static str, Act)>,
    /// What goes wrong in killing or reaping.
    death: Option<(&'static str, Act)>,
    cleanups: [(&'static str, Option<Act>); 3],
}

fn all_cases() -> Vec<Case> {
    let slow = LAUNCH.split(' ').flat_map(|step| [Act::Dawdle, Act::Falter, Act::Hang].map(|act| Some((step, act))));
    let deaths = [None, Some(("kill", Act::Fail)), Some(("kill", Act::Hang)), Some(("reap", Act::Hang))];
    let cleanups = |number: usize| {
        let act = |place: usize| CLEANUP_ACTS[number >> (2 * place) & 3];
        [("b.cleanup", act(0)), ("a.cleanup", act(1)), ("rootfs", act(2))]
    };
    let pairs = slow.chain([None]).flat_map(|slow| deaths.map(|death| (slow, death)));
    pairs.flat_map(|(slow, death)| (0..64).map(move |n| Case { slow, death, cleanups: cleanups(n) })).collect()
}

impl Case {
    fn is_settled(&self) -> bool {
        self.slow.is_none_or(|(step, act)| act != Act::Hang || CANCELLED.contains(&step))
    }

    /// The steps of the launch that come to an end, in that order.
    fn launch_log(&self) -> Vec<&'static str> {
        let Some((slow, act)) = self.slow else { return LAUNCH.split(' ').collect() };
        let mut log: Vec<_> = LAUNCH.split(' ').take_while(|step| *step != slow).collect();
        // Isolators isolate at once, and in the same stage as the fork.
        log.extend((slow == "a.isolate").then_some("b.isolate"));
        log.extend((act != Act::Hang && !CANCELLED.contains(&slow)).then_some(slow));
        log.extend(["a.isolate", "b.isolate"].into_iter().filter(|_| (slow, act) == ("fork", Act::Dawdle)));
        log
    }

    /// Every step that comes to an end, and the report.
    fn expectation(&self) -> (Vec<&'static str>, Vec<(Stage, Outcome)>) {
        let (mut log, failed) = (self.launch_log(), |text: &str| Outcome::Failed(text.to_owned()));
        log.extend((self.death != Some(("kill", Act::Hang))).then_some("kill"));
        let (kill, reap) = match self.death {
            None => (Outcome::Done, Outcome::Done),
            Some(("kill", Act::Fail)) => (failed("kill broke"), Outcome::Deferred),
            Some(("kill", _)) => (failed(TIMED_OUT), Outcome::Deferred),
            Some(_) => (Outcome::Done, failed(TIMED_OUT)),
        };
        let settle = if self.is_settled() { Outcome::Done } else { failed(TIMED_OUT) };
        let mut report = vec![(Stage::Settle, settle), (Stage::Kill, kill), (Stage::Reap, reap)];
        let is_still = self.is_settled() && self.death.is_none();
        let is_unmounted = is_still && self.cleanups[..2].iter().all(|(_, act)| act.is_none());
        for (step, act) in self.cleanups {
            let (stage, is_safe, name, action) = match step.strip_suffix(".cleanup") {
                Some(isolator) => (Stage::Isolators, is_still, format!("{isolator}: "), "cleanup"),
                None => (Stage::Rootfs, is_unmounted, String::new(), "/root"),
            };
            log.extend((is_safe && matches!(act, None | Some(Act::Fail))).then_some(step));
            let outcome = match act {
                _ if !is_safe => Outcome::Deferred,
                None => Outcome::Done,
                Some(Act::Fail) => failed(&format!("{name}{action}: {step} broke")),
                Some(Act::Hang) => failed(&format!("{name}{TIMED_OUT}")),
                Some(_) => Outcome::Discarded,
            };
            report.push((stage, outcome));
        }
        (log, report)
    }

    fn check(&self) {
        let cleanups = self.cleanups.iter().filter_map(|(step, act)| Some((*step, (*act)?)));
        let script: Vec<_> = self.slow.into_iter().chain(self.death).chain(cleanups).collect();
        let (log, report) = self.expectation();
        on_node(async |node| {
            let (host, containerizer) = start(&node, &script);
            let launched = containerizer.ask(launch());
            settle().await;
            let end = destroy(&containerizer).await;
            assert_eq!(host.take_log(), log.join(" "), "{self:?}");
            let steps: Vec<_> = end.report.steps.iter().map(|step| (step.stage, step.outcome.clone())).collect();
            assert_eq!((&steps, end.report.to_string()), (&report, text_of(&report)), "{self:?}");
            assert!(end.launch_error.is_none(), "{self:?}");
            if self.is_settled() {
                let has_run = self.slow.is_none_or(|slow| slow == ("exec", Act::Dawdle));
                let expected = if has_run { Ok(7) } else { Err(LaunchError::Destroyed) };
                assert_eq!((end.started, launched.await.unwrap()), (expected.clone().ok(), expected), "{self:?}");
            }

            let errors = usize::from(!end.report.is_clean());
            assert_eq!(containerizer.ask(Leaks).await.unwrap().leaks.len(), errors, "{self:?}");
            host.script.borrow_mut().clear();
            containerizer.ask(Retry(None)).await.unwrap();
            // Nothing is ever released under a launch that may still act.
            let again = if self.is_settled() { DESTROY.repeat(errors) } else { "kill".to_owned() };
            let ledger = containerizer.ask(Leaks).await.unwrap();
            let expected = (again, self.is_settled(), errors as u64);
            assert_eq!((host.take_log(), ledger.leaks.is_empty(), ledger.destroy_errors), expected, "{self:?}");
        });
    }
}

fn text_of(report: &[(Stage, Outcome)]) -> String {
    let complaints = [
        (Stage::Settle, "Failed to stop the launch when destroying container", ""),
        (Stage::Kill, "Failed to kill all processes in the container", ""),
        (Stage::Reap, "Failed to reap the container", ""),
        (Stage::Isolators, "Failed to clean up an isolator when destroying container", "discarded"),
        (Stage::Rootfs, "Failed to destroy the provisioned rootfs when destroying container", "discarded future"),
    ];
    let complain = |(stage, complaint, if_discarded): (Stage, &str, &str)| {
        let errors = report.iter().filter(|step| step.0 == stage).filter_map(|(_, outcome)| match outcome {
            Outcome::Failed(error) => Some(error.as_str()),
            Outcome::Discarded => Some(if_discarded),
            Outcome::Done | Outcome::Deferred => None,
        });
        let errors = errors.collect::<Vec<_>>().join("; ");
        (!errors.is_empty()).then(|| format!("{complaint}: {errors}"))
    };
    complaints.into_iter().filter_map(complain).collect::<Vec<_>>().join("; ")
}

#[test]
fn every_combination_keeps_the_order_and_loses_no_result() {
    let cases = all_cases();
    assert_eq!(cases.len(), 6400);
    cases.iter().for_each(Case::check);
}
