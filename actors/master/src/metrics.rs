//! The master's part of `/metrics/snapshot`.

use process::{Handle, message};
use protocol::FrameworkId;
use protocol::metrics::{HOLDING_STATES, Metrics, Tally, tasks_in};
use protocol::v1::offer::{Operation, operation};
use protocol::v1::{OperationState, TaskState, TaskStatus};

use crate::agents::Absence;
use crate::frameworks::metrics::all;
use crate::{FrameworkMetrics, Master, Totals};

pub const COUNTERS: &[&str] = &[
    "dropped_messages",
    "invalid_executor_to_framework_messages",
    "invalid_framework_to_executor_messages",
    "invalid_operation_status_update_acknowledgements",
    "invalid_operation_status_updates",
    "invalid_status_update_acknowledgements",
    "invalid_status_updates",
    "messages_authenticate",
    "messages_deactivate_framework",
    "messages_decline_offers",
    "messages_executor_to_framework",
    "messages_exited_executor",
    "messages_framework_to_executor",
    "messages_kill_task",
    "messages_launch_tasks",
    "messages_operation_status_update",
    "messages_operation_status_update_acknowledgement",
    "messages_reconcile_operations",
    "messages_reconcile_tasks",
    "messages_register_framework",
    "messages_register_slave",
    "messages_reregister_framework",
    "messages_reregister_slave",
    "messages_resource_request",
    "messages_revive_offers",
    "messages_status_update",
    "messages_status_update_acknowledgement",
    "messages_suppress_offers",
    "messages_unregister_framework",
    "messages_unregister_slave",
    "messages_update_slave",
    "recovery_slave_removals",
    "slave_registrations",
    "slave_removals",
    "slave_removals/reason_registered",
    "slave_removals/reason_unhealthy",
    "slave_removals/reason_unregistered",
    "slave_reregistrations",
    "slave_shutdowns_canceled",
    "slave_shutdowns_completed",
    "slave_shutdowns_scheduled",
    "slave_unreachable_canceled",
    "slave_unreachable_completed",
    "slave_unreachable_scheduled",
    "tasks_dropped",
    "tasks_error",
    "tasks_failed",
    "tasks_finished",
    "tasks_gone",
    "tasks_gone_by_operator",
    "tasks_killed",
    "tasks_lost",
    "valid_executor_to_framework_messages",
    "valid_framework_to_executor_messages",
    "valid_operation_status_update_acknowledgements",
    "valid_operation_status_updates",
    "valid_status_update_acknowledgements",
    "valid_status_updates",
];

pub struct GetMetrics;
message!(GetMetrics => (Metrics, Vec<FrameworkMetrics>));

fn name_of(state: OperationState) -> &'static str {
    state.as_str_name().trim_start_matches("OPERATION_")
}

fn add_operations(tally: &Tally, kind: operation::Type, state: OperationState, count: usize) {
    for last in [name_of(state), "total"] {
        tally.add(["operations", last, ""], count);
        tally.add(["operations", kind.as_str_name(), last], count);
    }
}

/// With the names that are reported even while they are zero.
pub fn empty_tally() -> Tally {
    let tally = Tally::default();
    for kind in all(1).filter(|kind| !matches!(kind, operation::Type::Launch | operation::Type::LaunchGroup)) {
        let states = all(1).filter(|state| *state != OperationState::OperationUnknown);
        states.for_each(|state| add_operations(&tally, kind, state, 0));
    }
    tally
}

impl Master {
    pub(crate) fn count_operation(&self, operation: &Operation, end: OperationState) {
        add_operations(&self.tally, operation.r#type(), end, 1);
    }

    /// Passes over a status that is no end.
    pub(crate) fn count_end(&self, framework_id: &FrameworkId, status: &TaskStatus) {
        let state = status.state();
        self.frameworks[framework_id].count_end(status);
        if status.reason.is_some() && (state.is_terminal() || state == TaskState::TaskUnreachable) {
            self.tally.add([state.as_str_name(), status.source().as_str_name(), status.reason().as_str_name()], 1);
        }
    }
}

/// Counts what happened at the edge, and never reached this actor.
pub struct Count(pub &'static str);
message!(Count);

impl Handle<Count> for Master {
    fn handle(&mut self, Count(counter): Count) {
        self.counters.count(counter);
    }
}

impl Handle<GetMetrics> for Master {
    fn handle(&mut self, _: GetMetrics) -> (Metrics, Vec<FrameworkMetrics>) {
        let mut metrics = Metrics::default();
        metrics.add_counters("master", &self.counters);
        metrics.set("master/elected", f64::from(self.elected.is_some()));
        metrics.set("master/uptime_secs", self.now().0.saturating_sub(self.started.0).as_secs_f64());
        metrics.set_count("master/outstanding_offers", self.offers.len());
        metrics.set_count("master/operator_event_stream_subscribers", self.watchers.count());
        let tally = self.tally.clone();
        let operations = self.agents.known.values().flat_map(|agent| agent.operations.values());
        for pending in operations.filter(|operation| operation.outcome.is_none()) {
            add_operations(&tally, pending.info.r#type(), OperationState::OperationPending, 1);
        }
        metrics.add_tally("master", &tally);

        let agents = self.agents.known.keys().filter(|id| self.agents.is_connected(id)).count();
        let frameworks = self.frameworks.values().filter(|state| state.is_connected()).count();
        let active_agents = self.agents.known.keys().filter(|id| self.agents.is_active(id)).count();
        let active_frameworks = self.frameworks.values().filter(|state| state.is_active()).count();
        for (what, present, active, all) in [
            ("slaves", agents, active_agents, self.agents.known.len()),
            ("frameworks", frameworks, active_frameworks, self.frameworks.len()),
        ] {
            for (standing, count) in [
                ("connected", present),
                ("active", active),
                ("disconnected", all - present),
                ("inactive", all - active),
            ] {
                metrics.set_count(format!("master/{what}_{standing}"), count);
            }
        }
        let unreachable = self.agents.absent.values().filter(|absence| matches!(absence, Absence::Unreachable { .. }));
        metrics.set_count("master/slaves_unreachable", unreachable.count());

        let out_of_touch = self.frameworks.values().flat_map(|state| state.unreachable_tasks.values());
        metrics.set_count("master/tasks_unreachable", out_of_touch.filter(|task| !task.state.is_terminal()).count());
        for state in HOLDING_STATES {
            metrics.set_count(format!("master/{}", tasks_in(state)), self.count_tasks(state));
        }
        let Totals { total, used, .. } = self.totals();
        metrics.add_resources("master", &total, &used);
        (metrics, self.frameworks.values().map(FrameworkMetrics::of).collect())
    }
}
