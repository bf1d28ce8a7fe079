//! The master's part of `/metrics/snapshot`.

use process::{Handle, message};
use protocol::Resources;
use protocol::metrics::Metrics;

use crate::Master;
use crate::agents::Absence;

pub const COUNTERS: &[&str] = &[
    "dropped_messages",
    "invalid_executor_to_framework_messages",
    "invalid_framework_to_executor_messages",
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
    "recovery_slave_removals",
    "slave_registrations",
    "slave_removals",
    "slave_removals/reason_registered",
    "slave_removals/reason_unhealthy",
    "slave_removals/reason_unregistered",
    "slave_reregistrations",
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
    "valid_status_update_acknowledgements",
    "valid_status_updates",
];

pub struct GetMetrics;
message!(GetMetrics => Metrics);

/// Counts what happened at the edge, and never reached this actor.
pub struct Count(pub &'static str);
message!(Count);

impl Handle<Count> for Master {
    fn handle(&mut self, Count(counter): Count) {
        self.counters.count(counter);
    }
}

impl Handle<GetMetrics> for Master {
    fn handle(&mut self, _: GetMetrics) -> Metrics {
        let mut metrics = Metrics::default();
        metrics.add_counters("master", &self.counters);
        metrics.set("master/elected", 1.0);
        metrics.set("master/uptime_secs", self.now().0.saturating_sub(self.started.0).as_secs_f64());
        metrics.set_count("master/outstanding_offers", self.offers.len());

        let agents = self.agents.known.keys().filter(|id| self.agents.is_connected(id)).count();
        let frameworks = self.frameworks.values().filter(|state| state.is_connected()).count();
        let active_agents = self.agents.known.keys().filter(|id| self.agents.is_active(id)).count();
        for (what, present, active, all) in [
            ("slaves", agents, active_agents, self.agents.known.len()),
            ("frameworks", frameworks, frameworks, self.frameworks.len()),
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
        let active = self.frameworks.values().filter(|state| state.is_active()).count();
        metrics.set_count("master/frameworks_active", active);
        metrics.set_count("master/frameworks_inactive", self.frameworks.len() - active);
        let unreachable = self.agents.absent.values().filter(|absence| matches!(absence, Absence::Unreachable { .. }));
        metrics.set_count("master/slaves_unreachable", unreachable.count());

        let out_of_touch = self.frameworks.values().flat_map(|state| state.unreachable_tasks.values());
        metrics.set_count("master/tasks_unreachable", out_of_touch.filter(|task| !task.state.is_terminal()).count());
        let tasks = self.frameworks.values().flat_map(|state| state.tasks.values()).map(|live| &live.task);
        metrics.add_live_tasks("master", tasks.map(|task| task.state));
        let total = self.agents.known.values().map(|agent| agent.total.quantities()).sum();
        let used: Resources = self.uses().map(|(_, resources)| resources).sum();
        metrics.add_resources("master", &total, &used.quantities());
        metrics
    }
}
