//! Finding the agent or framework that somebody means.

use protocol::v1::master::response::get_agents::Agent;
use protocol::v1::master::response::get_frameworks::Framework;

use crate::text::meant_by;

/// So many of those that a name could mean are listed.
const MOST_LISTED: usize = 5;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChoiceError {
    #[error("the master knows no {kind} {wanted:?}")]
    Unknown { kind: &'static str, wanted: String },
    #[error("{wanted:?} could mean {candidates}; give more of the id")]
    Ambiguous { wanted: String, candidates: String },
}

pub struct Names<'a> {
    pub id: &'a str,
    pub name: &'a str,
}

pub fn agent_names(agent: &Agent) -> Names<'_> {
    Names { id: agent.agent_info.id.as_ref().map_or("", |id| id.as_str()), name: &agent.agent_info.hostname }
}

pub fn framework_names(framework: &Framework) -> Names<'_> {
    let info = &framework.framework_info;
    Names { id: info.id.as_ref().map_or("", |id| id.as_str()), name: &info.name }
}

pub fn agent(all: Vec<Agent>, wanted: &str) -> Result<Agent, ChoiceError> {
    choose("agent", all, wanted, agent_names)
}

pub fn framework(all: Vec<Framework>, wanted: &str) -> Result<Framework, ChoiceError> {
    choose("framework", all, wanted, framework_names)
}

fn choose<T>(kind: &'static str, all: Vec<T>, wanted: &str, names: fn(&T) -> Names<'_>) -> Result<T, ChoiceError> {
    let mut all = meant_by(wanted, all, |each| (names(each).id, names(each).name));
    if all.is_empty() {
        return Err(ChoiceError::Unknown { kind, wanted: wanted.into() });
    }
    if all.len() == 1 {
        return Ok(all.remove(0));
    }
    let listed = all.iter().take(MOST_LISTED).map(names).map(|Names { id, name }| format!("{id:?} ({name:?})"));
    let more = (all.len() > MOST_LISTED).then(|| format!("{} more", all.len() - MOST_LISTED));
    Err(ChoiceError::Ambiguous { wanted: wanted.into(), candidates: listed.chain(more).collect::<Vec<_>>().join(", ") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_closest_fit_wins_and_a_tie_is_an_error() {
        let all = [("ab-S1", "web"), ("ab-S11", "ab"), ("cd-S2", "db"), ("cd-S3", "db")];
        let pick = |all: &[(&'static str, &'static str)], wanted| {
            choose("agent", all.to_vec(), wanted, |(id, name)| Names { id, name }).map(|(id, _)| id)
        };
        for (wanted, id) in [("ab-S1", "ab-S1"), ("ab", "ab-S11"), ("S1", "ab-S1"), ("web", "ab-S1"), ("3", "cd-S3")] {
            assert_eq!(pick(&all, wanted), Ok(id), "{wanted}");
        }
        for tie in ["db", "cd", "1"] {
            assert!(matches!(pick(&all, tie), Err(ChoiceError::Ambiguous { .. })), "{tie}");
        }
        assert!(matches!(pick(&all[..1], ""), Err(ChoiceError::Unknown { .. })));
    }
}
