//! The destroy chain. It goes on after failures wherever that is safe, and keeps the result of every step.
//!
//! Each step can be run again, so a destroy that has left something behind is simply repeated until it leaves nothing.

use std::convert::Infallible;
use std::fmt::Display;
use std::process::ExitStatus;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use process::Discarded;
use process::time::{self, Backoff};

use crate::actor::Crew;
use crate::container::Container;
use crate::{Outcome, Report, Stage, Step, Termination};

const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));

pub struct Destroying<'a> {
    pub crew: &'a Crew,
    pub container: &'a Container,
    /// Nested containers, whose own destroys have begun.
    pub children: Vec<Rc<Container>>,
}

impl Destroying<'_> {
    pub async fn run(self) {
        let (mut report, exit) = self.attempt().await;
        self.terminate(report.clone(), exit).await;
        let mut backoff = RETRY;
        while !report.is_clean() {
            let delay = backoff.next_delay();
            tracing::error!("container {}: {report}; trying again in {delay:?}", self.container.id());
            time::sleep(delay).await;
            (report, _) = self.attempt().await;
        }
        let _ = self.container.released.set(());
    }

    async fn attempt(&self) -> (Report, Option<ExitStatus>) {
        let (mut report, mut exit) = (Report::default(), None);
        self.stage(&mut report, Stage::Children, self.children()).await;
        self.stage(&mut report, Stage::Settle, self.settle()).await;
        let is_dead = self.stage(&mut report, Stage::Kill, self.kill()).await;
        self.stage(&mut report, Stage::Reap, self.reap(is_dead, &mut exit)).await;
        // While a process may live or a stage may still act, nothing that it could be using is released.
        let is_still = report.is_clean();
        self.stage(&mut report, Stage::Isolators, self.isolators(is_still)).await;
        // An isolator that failed may still have a mount inside the root filesystem.
        let is_unmounted = report.is_clean();
        self.stage(&mut report, Stage::Rootfs, self.rootfs(is_unmounted)).await;
        (report, exit)
    }

    async fn children(&self) -> Steps {
        let ends = self.children.iter().map(async |child| {
            let report = &child.termination.wait().await.report;
            let is_gone = report.is_clean() || child.released.initialized();
            (Some(child.id().to_string()), if is_gone { Outcome::Done } else { Outcome::Failed(report.to_string()) })
        });
        join_all(ends).await
    }

    async fn settle(&self) -> Steps {
        let over = self.container.stage_over();
        if futures::FutureExt::now_or_never(self.container.stage_over()).is_none() {
            self.crew.provisioner.tell(provisioner::Cancel(self.container.id().clone()));
        }
        vec![(None, self.bounded(futures::FutureExt::map(over, |()| Ok(Ok::<_, Infallible>(())))).await)]
    }

    async fn kill(&self) -> Steps {
        vec![(None, self.bounded(async { Ok(self.crew.launcher.kill(self.container.id()).await) }).await)]
    }

    /// Even if the kill failed, the first process may have ended, and its status decides the task's state.
    async fn reap(&self, is_dead: bool, exit: &mut Option<ExitStatus>) -> Steps {
        let limit = if is_dead { self.crew.config.step_timeout } else { Duration::ZERO };
        let outcome = match time::within(limit, self.crew.launcher.wait(self.container.id())).await {
            Ok(status) => {
                *exit = status;
                Outcome::Done
            }
            Err(late) if is_dead => Outcome::Failed(late.to_string()),
            Err(_) => Outcome::Deferred,
        };
        vec![(None, outcome)]
    }

    /// In reverse order of preparation, one at a time, and every one of them whatever the others did.
    async fn isolators(&self, is_safe: bool) -> Steps {
        let mut steps = Vec::new();
        for (name, isolator) in self.crew.isolators.iter().rev() {
            let cleanup = || isolator.ask(isolator::Cleanup(self.container.id().clone()));
            let outcome = match if is_safe { self.bounded(cleanup()).await } else { Outcome::Deferred } {
                Outcome::Failed(cause) => Outcome::Failed(format!("{name}: {cause}")),
                outcome => outcome,
            };
            steps.push((Some(name.clone()), outcome));
        }
        steps
    }

    async fn rootfs(&self, is_safe: bool) -> Steps {
        let destroy = || self.crew.provisioner.ask(provisioner::Destroy(self.container.id().clone()));
        vec![(None, if is_safe { self.bounded(destroy()).await } else { Outcome::Deferred })]
    }

    /// Resolves every waiter, once.
    async fn terminate(&self, report: Report, exit: Option<ExitStatus>) {
        let Container { started, launch_error, limitations, termination, .. } = self.container;
        let resolve = async {
            let (started, launch_error, limitations) = (started.get(), launch_error.take(), limitations.take());
            termination.set(Arc::new(Termination { started, exit, launch_error, limitations, report }))
        };
        let _ = self.crew.cx.step("terminate", self.container.tags(), resolve).await;
    }

    /// Runs a stage in its own span and adds its steps to the report. Returns whether all of them are done.
    async fn stage(&self, report: &mut Report, stage: Stage, work: impl Future<Output = Steps>) -> bool {
        let run = async {
            let own =
                Report { steps: work.await.into_iter().map(|(part, outcome)| Step { stage, part, outcome }).collect() };
            report.steps.extend_from_slice(&own.steps);
            if own.is_clean() { Ok(()) } else { Err(own) }
        };
        self.crew.cx.step(stage.name(), self.container.tags(), run).await.is_ok()
    }

    async fn bounded<E: Display>(&self, step: impl Future<Output = Result<Result<(), E>, Discarded>>) -> Outcome {
        match time::within(self.crew.config.step_timeout, step).await {
            Ok(Ok(Ok(()))) => Outcome::Done,
            Ok(Ok(Err(error))) => Outcome::Failed(error.to_string()),
            Ok(Err(Discarded)) => Outcome::Discarded,
            Err(late) => Outcome::Failed(late.to_string()),
        }
    }
}

/// The results of one stage, each with the name of its part if the stage has several.
type Steps = Vec<(Option<String>, Outcome)>;
