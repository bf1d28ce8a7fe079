//! Why a framework is not offered more: the allocator's verdict on each agent, counted and put into words.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use allocator::{Explanation, Obstacle};
use master::snapshot::Snapshot;
use process::Map;
use process::time::Instant;
use protocol::{AgentId, Framework};
use serde::{Deserialize, Serialize};

use super::{ApiError, Sight};
use crate::text;

/// How many agents are named for each reason.
const EXAMPLES: usize = 3;
/// Stands for a role that the caller may not view.
const HIDDEN: &str = "(hidden)";

/// What `/mesolith/why` answers.
#[derive(Serialize, Deserialize)]
pub struct Why {
    pub framework_id: String,
    pub name: String,
    pub agents: usize,
    /// For each role, the commonest reason first. Each agent counts under one.
    pub roles: BTreeMap<String, Vec<Reason>>,
}

#[derive(Serialize, Deserialize)]
pub struct Reason {
    /// A fixed word, for programs.
    pub reason: String,
    /// The role, framework id or capability that it is about.
    pub subject: Option<String>,
    /// How long the oldest offer has been held, or how long until the last filter or rest ends.
    pub seconds: Option<f64>,
    pub text: String,
    pub agents: usize,
    pub example_hosts: Vec<String>,
}

/// By its id, its name, or the start or end of its id, whichever fits exactly one.
pub fn find(snapshot: &Snapshot, wanted: &str) -> Result<Arc<Framework>, ApiError> {
    let frameworks = snapshot.frameworks.iter().map(|view| &view.framework).collect();
    match text::meant_by(wanted, frameworks, |each| (each.id.as_str(), &each.info.name))[..] {
        [only] => Ok(only.clone()),
        [] => Err(ApiError::NotFound(format!("a framework of the name or id {wanted:?}"))),
        ref many => Err(ApiError::invalid(format!(
            "{wanted:?} could be any of {}",
            many.iter().map(|each| each.id.as_str()).collect::<Vec<_>>().join(", ")
        ))),
    }
}

pub fn why(
    sight @ Sight { snapshot, .. }: &Sight,
    framework: &Framework,
    explanation: Explanation,
    now: Instant,
) -> Why {
    let hosts: Map<_, _> = snapshot.agents.iter().map(|agent| (&agent.id, &agent.host.info.hostname)).collect();
    let mut oldest = BTreeMap::new();
    for offer in &snapshot.offers {
        let age = oldest.entry(&offer.holder).or_insert(Duration::ZERO);
        *age = snapshot.taken.0.saturating_sub(offer.made.0).max(*age);
    }
    let count = |verdicts: Vec<(AgentId, Obstacle)>| {
        let mut reasons = Map::<_, Reason>::default();
        for (agent, obstacle) in verdicts {
            let (word, subject, text) = describe(&obstacle, sight, framework);
            let seconds = match &obstacle {
                Obstacle::Filtered { until } | Obstacle::Resting { until: Some(until) } => {
                    Some((*until - now).as_secs_f64())
                }
                Obstacle::OnOffer(holder) => oldest.get(holder).map(Duration::as_secs_f64),
                _ => None,
            };
            let fresh = || Reason {
                reason: word.to_owned(),
                subject: subject.clone(),
                seconds,
                text,
                agents: 0,
                example_hosts: Vec::new(),
            };
            let reason = reasons.entry((word, subject.clone())).or_insert_with(fresh);
            reason.agents += 1;
            reason.seconds = reason.seconds.into_iter().chain(seconds).reduce(f64::max);
            reason
                .example_hosts
                .extend(hosts.get(&agent).filter(|_| reason.agents <= EXAMPLES).map(|host| (*host).clone()));
        }
        let mut reasons: Vec<_> = reasons.into_values().collect();
        reasons.sort_by_key(|reason| std::cmp::Reverse(reason.agents));
        reasons.iter_mut().for_each(|reason| {
            reason.text +=
                &reason.seconds.map(|seconds| format!(" {}", text::span_of_time(seconds))).unwrap_or_default()
        });
        reasons
    };
    let roles = explanation.into_iter().map(|(role, verdicts)| (role.to_string(), count(verdicts))).collect();
    Why {
        framework_id: framework.id.to_string(),
        name: framework.info.name.clone(),
        agents: snapshot.agents.len(),
        roles,
    }
}

/// A text that has a time ends where the time goes.
fn describe(obstacle: &Obstacle, sight: &Sight, asker: &Framework) -> (&'static str, Option<String>, String) {
    let named =
        |role: &protocol::Role| if sight.approver.sees_role(role) { role.to_string() } else { HIDDEN.to_owned() };
    let plain = |word, text: &str| (word, None, text.to_owned());
    match obstacle {
        Obstacle::NotConnected => plain("not_connected", "the framework is not connected"),
        Obstacle::Suppressed => plain("suppressed", "the framework has suppressed offers; it must REVIVE"),
        Obstacle::AgentDisconnected => {
            plain("agent_disconnected", "the agent is disconnected, deactivated or waiting for others to return")
        }
        Obstacle::Constraint => plain("constraint", "excluded by the framework's offer constraints"),
        Obstacle::OtherRegion => plain("region", "in another region, and the framework is not REGION_AWARE"),
        Obstacle::Filtered { .. } => plain("filtered", "declined by the framework, and filtered for up to another"),
        Obstacle::Withheld => {
            plain("withheld", "held by tasks that are being killed, failed cleanups or disk operations")
        }
        Obstacle::InUse => plain("in_use", "in use by tasks"),
        Obstacle::TooSmall => plain("too_small", "smaller than the minimum worth offering"),
        Obstacle::Resting { .. } => plain("resting", "declined a moment ago, and to be offered again within"),
        Obstacle::NeedsCapability(needed) => (
            "capability",
            Some(needed.as_str_name().to_owned()),
            format!("the framework lacks the capability {}", needed.as_str_name()),
        ),
        Obstacle::AtLimitOf(role) => {
            ("limit", Some(named(role)), format!("role {} is at its quota limit", named(role)))
        }
        Obstacle::ReservedFor(role) => ("reserved", Some(named(role)), format!("reserved for role {}", named(role))),
        Obstacle::HeadroomOf(roles) => {
            let roles = roles.iter().map(named).collect::<Vec<_>>().join(", ");
            ("headroom", Some(roles.clone()), format!("kept free for the quota guarantee of {roles}"))
        }
        Obstacle::OnOffer(holder) => {
            let mut frameworks = sight.snapshot.frameworks.iter().map(|view| &view.framework);
            let whom = match frameworks.find(|other| other.id == holder.framework_id) {
                Some(own) if own.id == asker.id => "this framework itself".to_owned(),
                Some(other) => format!("{:?} ({})", other.info.name, other.id),
                None => return plain("on_offer", "on offer to another framework"),
            };
            ("on_offer", Some(holder.framework_id.to_string()), format!("on offer to {whom}, unanswered for up to"))
        }
    }
}
