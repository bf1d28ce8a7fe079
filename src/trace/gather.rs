//! Collects one task's spans from the master and its agents, onto one clock.

use process::{Map, Set};
use protocol::v1::master::call::Type;
use serde::Serialize;

use super::{Query, Recording, SpanRecord, brief};
use crate::client::{Client, Error};

#[derive(Debug, Default, Serialize)]
pub struct TaskTrace {
    pub task: String,
    pub framework: Option<String>,
    /// What is missing, and what was corrected.
    pub notes: Vec<String>,
    /// In the order in which they began, on the master's clock.
    pub spans: Vec<SpanRecord>,
}

/// Fails only if the master does not answer. Whatever else cannot be had is noted.
pub async fn gather(client: &Client, task: &str, framework: Option<String>) -> Result<TaskTrace, Error> {
    let mut trace = TaskTrace { task: task.to_owned(), framework, ..TaskTrace::default() };
    let mut recording = client.trace(None, trace.query()).await?;
    let mut homes: Set<_> =
        recording.spans.iter().filter(|span| span.id("task").is_some()).filter_map(home_of).collect();
    if homes.is_empty() {
        homes = trace.homes_in_task_list(client).await?;
    }
    if let Some((latest, _)) = homes.last().cloned() {
        if homes.iter().any(|(other, _)| *other != latest) {
            trace.notes.push(format!(
                "Several frameworks have a task of this id. This is that of {latest}; choose with --framework."
            ));
        }
        homes.retain(|(framework, _)| *framework == latest);
        trace.framework = Some(latest);
        recording = client.trace(None, trace.query()).await?;
    }
    if homes.is_empty() && recording.spans.is_empty() {
        trace.notes.push(format!("The master knows no task {task:?}."));
    }
    trace.add(recording, "launch");

    let agents = client.get(Type::GetAgents).await?.get_agents.unwrap_or_default().agents;
    for (_, id) in homes {
        let agent = agents.iter().find(|agent| agent.agent_info.id.as_ref().is_some_and(|own| own.as_str() == id));
        match futures::future::OptionFuture::from(agent.map(|agent| client.trace(Some(agent.pid()), trace.query())))
            .await
        {
            Some(Ok(recording)) => trace.add(recording, "RunTask"),
            Some(Err(error)) => trace.notes.push(format!("The spans of agent {id} are missing: {error}.")),
            None => trace.notes.push(format!("The spans of agent {id} are missing: it has left the cluster.")),
        }
    }
    Ok(trace.in_order())
}

/// A task's framework and agent.
fn home_of(span: &SpanRecord) -> Option<(String, String)> {
    Some((span.id("framework")?.to_owned(), span.id("agent")?.to_owned()))
}

impl TaskTrace {
    /// For one who knows the task's framework and agent, and has asked both daemons.
    pub fn join(query: Query, of_master: Recording, of_agent: Result<Recording, impl std::fmt::Display>) -> Self {
        let mut trace = Self { task: query.task.unwrap_or_default(), framework: query.framework, ..Self::default() };
        trace.add(of_master, "launch");
        match of_agent {
            Ok(recording) => trace.add(recording, "RunTask"),
            Err(error) => trace.notes.push(format!("The agent's spans are missing: {error}.")),
        }
        trace.in_order()
    }

    fn in_order(mut self) -> Self {
        let has = |name| self.spans.iter().any(|span| span.name == name);
        if has("provisioning") && !has("Launch") && !has("LaunchCommand") {
            self.notes.push("The launch has not ended: it is in the step after the last that is shown.".to_owned());
        }
        self.spans.sort_by_key(|span| (span.start_ns, std::cmp::Reverse(span.duration_ns)));
        self
    }

    fn query(&self) -> Query {
        Query { task: Some(self.task.clone()), framework: self.framework.clone() }
    }

    async fn homes_in_task_list(&self, client: &Client) -> Result<Set<(String, String)>, Error> {
        let lists = client.get(Type::GetTasks).await?.get_tasks.unwrap_or_default();
        let tasks = lists.completed_tasks.into_iter().chain(lists.unreachable_tasks).chain(lists.tasks);
        let named = tasks.filter(|task| {
            task.task_id.as_str() == self.task
                && self.framework.as_ref().is_none_or(|id| id == task.framework_id.as_str())
        });
        Ok(named.map(|task| (task.framework_id.to_string(), task.agent_id.to_string())).collect())
    }

    /// `first` is the name of the span with which a task's story begins on that daemon.
    fn add(&mut self, Recording { daemon, capacity, dropped, mut spans, .. }: Recording, first: &str) {
        if !spans.iter().any(|span| span.name == first) {
            let cause = match (capacity, dropped) {
                (0, _) => Some("its recorder is off".to_owned()),
                (_, 0) => {
                    self.framework.is_some().then(|| "it has restarted since, or never heard of the task".to_owned())
                }
                _ => Some(format!("{dropped} spans have left its ring of {capacity}; see --trace_buffer")),
            };
            self.notes
                .extend(cause.map(|cause| format!("The {daemon} does not have the start of this task: {cause}.")));
        }
        let skew = skew(&self.spans, &spans);
        if skew != 0 {
            let direction = if skew > 0 { "ahead of" } else { "behind" };
            self.notes.push(format!(
                "The {daemon}'s clock is about {} {direction} the master's, which is allowed for.",
                brief(skew.unsigned_abs() as f64)
            ));
            spans.iter_mut().for_each(|span| span.start_ns = span.start_ns.saturating_sub(skew));
        }
        self.spans.extend(spans);
    }
}

/// How far the clock of `theirs` is ahead of that of `ours`, or zero if no message seems to arrive before it was sent.
/// As in NTP, the quickest message each way is taken to have been equally quick.
fn skew(ours: &[SpanRecord], theirs: &[SpanRecord]) -> i64 {
    let quickest = |from: &[SpanRecord], to: &[SpanRecord]| {
        let starts: Map<_, _> = from.iter().map(|span| (&span.span_id, span.start_ns)).collect();
        to.iter().filter_map(|span| Some(span.sent_ns().saturating_sub(*starts.get(span.parent_id.as_ref()?)?))).min()
    };
    match (quickest(ours, theirs), quickest(theirs, ours)) {
        (Some(out), Some(back)) if out.min(back) < 0 => out.saturating_sub(back) / 2,
        (Some(out), None) => out.min(0),
        (None, Some(back)) => back.min(0).saturating_neg(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_that_is_under_way_is_said_to_be() {
        let notes = |names: &[&str]| {
            let spans = names.iter().map(|name| SpanRecord { name: (*name).to_owned(), ..SpanRecord::default() });
            TaskTrace { spans: spans.collect(), ..TaskTrace::default() }.in_order().notes
        };
        assert!(notes(&["provisioning", "preparing"])[0].starts_with("The launch has not ended"));
        assert!(notes(&["Launch", "provisioning", "running"]).is_empty());
    }

    #[test]
    fn a_clock_that_is_off_is_found_from_the_messages_both_ways() {
        let span = |id: &str, parent: &str, start_ns| SpanRecord {
            span_id: id.into(),
            parent_id: Some(parent.into()),
            start_ns,
            ..SpanRecord::default()
        };
        let master = [span("launch", "", 1000), span("update", "run", 1200)];
        for offset in [0, 5_000_000_000, -5_000_000_000] {
            assert_eq!(skew(&master, &[span("run", "launch", 1100 + offset)]), offset);
        }
        assert_eq!(skew(&master[..1], &[span("run", "launch", 400)]), -600);
    }
}
