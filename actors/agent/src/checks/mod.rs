//! Watches the tasks that the agent drives: their health checks, their general checks and their deadlines.

mod health;
mod probe;

use std::time::Duration;

use process::time::{self, FOREVER};
use process::{Guard, Handle, message, trace};
use protocol::v1::task_status::{Reason, Source};
use protocol::v1::{CheckStatusInfo, TaskState, TaskStatus};
use protocol::{ContainerId, TaskKey, duration, tags};

use self::health::Finding;
pub use self::health::Health;
pub use self::probe::no_reading;
use self::probe::{Patient, Schedule};
use crate::Agent;
use crate::run::{Offence, Run};

/// With so many updates waiting for a framework, a check's update replaces the one before it.
const MAX_PENDING: usize = 100;

#[derive(Clone, Copy)]
enum Purpose {
    Health,
    General,
}

struct Checked(TaskKey, ContainerId, Purpose, CheckStatusInfo);
struct OutOfTime(TaskKey);
message!(Checked, about | it | tags!(it.0.0, it.0.1, it.1));
message!(OutOfTime, about | it | tags!(it.0.0, it.0.1));

impl Agent {
    pub(crate) fn start_checks(&mut self, key: &TaskKey, pid: u32) {
        let run = &self.runs[key];
        let Some(details) = run.record.task.details.clone().filter(|_| run.record.kill.is_none()) else { return };
        let health = details.health_check.as_deref().map(|check| (Purpose::Health, Schedule::of_health_check(check)));
        let general = details.check.as_deref().map(|check| (Purpose::General, Schedule::of_check(check)));
        let checks = health
            .into_iter()
            .chain(general)
            .map(|(purpose, schedule)| self.keep_checking(key, pid, purpose, schedule))
            .collect();
        let left = details.max_completion_time.map(|limit| limit.saturating_sub(self.age_of(run)));
        let run = &mut self.runs[key];
        (run.checks, run.deadline) = (checks, left.map(|left| self.cx.after(left, OutOfTime(key.clone()))));
    }

    /// It counts the time for which the agent was away.
    fn age_of(&self, run: &Run) -> Duration {
        run.record.started.map_or(Duration::ZERO, |started| self.now().0.saturating_sub(started.0))
    }

    fn keep_checking(&self, key: &TaskKey, pid: u32, purpose: Purpose, schedule: Schedule) -> Guard {
        let (key, run, agent) = (key.clone(), &self.runs[key], self.cx.pid().clone());
        let patient = Patient {
            container: run.record.container.clone(),
            pid,
            node: self.cx.node().clone(),
            containerizer: self.containerizer.clone(),
            prober: self.prober.clone(),
        };
        let delay = schedule.delay.saturating_sub(self.age_of(run));
        // Outside the launch's trace, which would otherwise never end.
        process::spawn(trace::scoped(None, async move {
            time::sleep(delay).await;
            loop {
                if let Some(reading) = patient.examine(&schedule).await {
                    agent.tell(Checked(key.clone(), patient.container.clone(), purpose, reading));
                }
                time::sleep(schedule.interval).await;
            }
        }))
    }

    fn judge_health(&mut self, key: &TaskKey, reading: &CheckStatusInfo) {
        let (age, run) = (self.age_of(&self.runs[key]), &mut self.runs[key]);
        let Some(check) = run.record.task.details.as_ref().and_then(|details| details.health_check.as_ref()) else {
            return;
        };
        let is_in_grace = age < duration::from_seconds(check.grace_period_seconds()).unwrap_or(FOREVER);
        let finding = run.health.judge(probe::is_healthy(reading), is_in_grace, check.consecutive_failures());
        if finding != Finding::NothingNew {
            let healthy = Some(finding == Finding::Healthy);
            self.report_check(key, Reason::TaskHealthCheckStatusUpdated, |status| status.healthy = healthy);
        }
        if finding == Finding::Hopeless {
            tracing::info!("killing task {} of framework {}: it has failed its health checks", key.1, key.0);
            self.runs[key].record.offence = Some(Offence::Unhealthy);
            self.kill_task(key, None);
        }
    }

    /// Each update carries the latest result of both kinds of check.
    fn report_check(&mut self, key: &TaskKey, reason: Reason, change: impl FnOnce(&mut TaskStatus)) {
        let mut status = self.status(key, TaskState::TaskRunning, Source::Executor);
        let record = &mut self.runs[key].record;
        if let Some(latest) = record.latest_status() {
            (status.healthy, status.check_status) = (latest.healthy, latest.check_status);
        }
        status.set_reason(reason);
        change(&mut status);
        record.pending.truncate(MAX_PENDING);
        self.report(key, status);
    }
}

impl Handle<Checked> for Agent {
    fn handle(&mut self, Checked(key, container, purpose, reading): Checked) {
        let Some(run) = self.live_run(&key, &container).filter(|run| !run.checks.is_empty()) else { return };
        let is_reported =
            run.record.latest_status().and_then(|status| status.check_status).as_deref() == Some(&reading);
        match purpose {
            Purpose::Health => self.judge_health(&key, &reading),
            Purpose::General if is_reported => {}
            Purpose::General => self.report_check(&key, Reason::TaskCheckStatusUpdated, |status| {
                status.check_status = Some(Box::new(reading))
            }),
        }
    }
}

impl Handle<OutOfTime> for Agent {
    fn handle(&mut self, OutOfTime(key): OutOfTime) {
        self.runs[&key].record.offence = Some(Offence::Overtime);
        self.kill_task(&key, Some(Duration::ZERO));
    }
}
