//! The destroy chain. It goes on after failures wherever that is safe, and keeps the result of every step.
//!
//! Each step can be run again, so a destroy that has left something behind is simply repeated until it leaves nothing.

use std::convert::Infallible;
use std::fmt::Display;
use std::process::ExitStatus;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use process::{Discarded, Handle, message, time};

use crate::actor::Crew;
use crate::container::Container;
use crate::{Containerizer, Outcome, Report, Stage, Step, Termination};

/// It is answered once all that was sent to the containerizer before it has been handled.
struct CatchUp;
message!(CatchUp);

impl Handle<CatchUp> for Containerizer {
    fn handle(&mut self, _: CatchUp) {}
}

pub struct Destroying<'a> {
    pub crew: &'a Crew,
    pub container: &'a Rc<Container>,
    /// Nested containers, whose own destroys have begun.
    pub children: Vec<Rc<Container>>,
}

impl Destroying<'_> {
    pub async fn run(self) {
        let (report, exit) = self.attempt().await;
        self.crew.destroy_errors.update(|count| count + u64::from(!report.is_clean()));
        let again = async || self.attempt().await.0;
        // Entered in the ledger now, so that whoever hears of the failure finds it there.
        let retries = self.container.remains.retry_until_clean(self.container.id(), report.clone(), again);
        let _watch = (self.container.docker.is_some() && exit.is_none()).then(|| self.retry_on_exit());
        self.terminate(report, exit).await;
        retries.await;
        let _ = self.container.released.set(());
    }

    async fn attempt(&self) -> (Report, Option<ExitStatus>) {
        let (mut report, mut exit) = (Report::default(), None);
        self.stage(&mut report, Stage::Children, self.children()).await;
        self.stage(&mut report, Stage::Settle, self.settle()).await;
        let docker = self.container.docker.as_deref();
        let is_dead = match docker {
            Some(docker) => self.stage(&mut report, Stage::KillInDocker, Box::pin(self.kill_in(docker))).await,
            None => self.stage(&mut report, Stage::Kill, self.kill()).await,
        };
        self.stage(&mut report, Stage::Reap, self.reap(is_dead, &mut exit)).await;
        // While a process may live or a stage may still act, nothing that it could be using is released.
        let is_still = report.is_clean();
        if let Some(docker) = docker {
            self.stage(&mut report, Stage::Isolators, self.release_gpus(docker, is_still)).await;
            return (report, exit);
        }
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
        if self.container.docker.is_none() && self.container.stage_over().now_or_never().is_none() {
            self.crew.provisioner.tell(provisioner::Cancel(self.container.id().clone()));
        }
        vec![(None, self.bounded(self.container.stage_over().map(|()| Ok(Ok::<_, Infallible>(())))).await)]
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
        let Container { started, launch_error, termination, .. } = &**self.container;
        let resolve = async {
            // An isolator may have found a limitation as late as in its cleanup.
            let _ = self.crew.cx.pid().ask(CatchUp).await;
            let (started, limitations) = (started.get(), self.container.all_limitations());
            termination.set(Arc::new(Termination {
                started,
                exit,
                launch_error: launch_error.take(),
                limitations,
                report,
            }))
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

    pub(crate) async fn bounded<E: Display>(
        &self,
        step: impl Future<Output = Result<Result<(), E>, Discarded>>,
    ) -> Outcome {
        match time::within(self.crew.config.step_timeout, step).await {
            Ok(Ok(Ok(()))) => Outcome::Done,
            Ok(Ok(Err(error))) => Outcome::Failed(error.to_string()),
            Ok(Err(Discarded)) => Outcome::Discarded,
            Err(late) => Outcome::Failed(late.to_string()),
        }
    }
}

/// The results of one stage, each with the name of its part if the stage has several.
pub(crate) type Steps = Vec<(Option<String>, Outcome)>;
