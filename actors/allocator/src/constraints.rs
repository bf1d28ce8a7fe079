//! Offer constraints: which agents a framework wants, by their attributes.

use protocol::v1::scheduler::attribute_constraint::predicate::Predicate as Wanted;
use protocol::v1::scheduler::attribute_constraint::selector::{PseudoattributeType, Selector};
use protocol::v1::scheduler::{AttributeConstraint, offer_constraints::RoleConstraints};
use protocol::v1::{self, value::Type};
use regex_lite::{Regex, RegexBuilder};

/// The most memory that one compiled expression may take, in bytes.
const MAX_REGEX: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum ConstraintError {
    #[error("a role's offer constraints have no groups, or an empty one")]
    Empty,
    #[error("an offer constraint needs a known selector and a predicate")]
    Incomplete,
    #[error("an offer constraint's regular expression {0:?} cannot be used: {1}")]
    Regex(String, regex_lite::Error),
}

/// An agent must meet every constraint of at least one group.
#[derive(Clone, Debug)]
pub struct Constraints(Vec<Vec<Constraint>>);

#[derive(Clone, Debug)]
struct Constraint {
    selector: Selector,
    test: Test,
    is_negated: bool,
}

#[derive(Clone, Debug)]
enum Test {
    Exists,
    Equals(String),
    Matches(Regex),
}

impl TryFrom<&RoleConstraints> for Constraints {
    type Error = ConstraintError;

    fn try_from(wire: &RoleConstraints) -> Result<Self, ConstraintError> {
        if wire.groups.is_empty() || wire.groups.iter().any(|group| group.attribute_constraints.is_empty()) {
            return Err(ConstraintError::Empty);
        }
        wire.groups
            .iter()
            .map(|group| group.attribute_constraints.iter().map(Constraint::read).collect())
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

impl Constraints {
    pub(crate) fn admit(&self, agent: &v1::AgentInfo) -> bool {
        self.0.iter().any(|group| group.iter().all(|constraint| constraint.admits(agent)))
    }
}

impl Constraint {
    fn read(wire: &AttributeConstraint) -> Result<Self, ConstraintError> {
        let is_known =
            |selector: &Selector| !matches!(selector, Selector::PseudoattributeType(kind) if !(1..=3).contains(kind));
        let selector = wire.selector.selector.clone().filter(is_known).ok_or(ConstraintError::Incomplete)?;
        let whole_match = |pattern: &String| {
            let compile = |pattern: &str| RegexBuilder::new(pattern).size_limit(MAX_REGEX).build();
            // Alone first, or `a)|(b` would pass by closing our own group.
            let regex = compile(pattern).and_then(|_| compile(&format!("^(?:{pattern})$")));
            regex.map(Test::Matches).map_err(|cause| ConstraintError::Regex(pattern.clone(), cause))
        };
        let (test, is_negated) = match wire.predicate.predicate.as_ref().ok_or(ConstraintError::Incomplete)? {
            Wanted::Exists(_) => (Test::Exists, false),
            Wanted::NotExists(_) => (Test::Exists, true),
            Wanted::TextEquals(text) => (Test::Equals(text.value.clone()), false),
            Wanted::TextNotEquals(text) => (Test::Equals(text.value.clone()), true),
            Wanted::TextMatches(text) => (whole_match(&text.regex)?, false),
            Wanted::TextNotMatches(text) => (whole_match(&text.regex)?, true),
        };
        Ok(Self { selector, test, is_negated })
    }

    fn admits(&self, agent: &v1::AgentInfo) -> bool {
        let place = agent.domain.as_ref().and_then(|domain| domain.fault_domain.as_ref());
        let text = match &self.selector {
            Selector::AttributeName(name) => match agent.attributes.iter().find(|attribute| attribute.name == *name) {
                // As in Mesos, a test of text lets any other type of attribute through, negated or not.
                Some(other) if other.r#type() != Type::Text => {
                    return !(self.is_negated && matches!(self.test, Test::Exists));
                }
                attribute => attribute.and_then(|attribute| attribute.text.as_ref()).map(|text| &text.value),
            },
            Selector::PseudoattributeType(kind) if *kind == PseudoattributeType::Hostname as i32 => {
                Some(&agent.hostname)
            }
            Selector::PseudoattributeType(kind) if *kind == PseudoattributeType::Region as i32 => {
                place.map(|at| &at.region.name)
            }
            Selector::PseudoattributeType(_) => place.map(|at| &at.zone.name),
        };
        let holds = text.is_some_and(|text| match &self.test {
            Test::Exists => true,
            Test::Equals(wanted) => text == wanted,
            Test::Matches(regex) => regex.is_match(text),
        });
        holds != self.is_negated
    }
}

#[cfg(test)]
mod tests {
    use protocol::wire::parse_json;

    use super::*;

    #[test]
    fn predicates() {
        let agent = v1::AgentInfo {
            attributes: protocol::attributes::parse("rack:r12;level:2").unwrap(),
            ..Default::default()
        };
        let admits = |name: &str, predicate: &str| {
            let json = format!(r#"{{"selector": {{"attribute_name": "{name}"}}, "predicate": {{{predicate}}}}}"#);
            Constraint::read(&parse_json(&json).unwrap()).ok().map(|constraint| constraint.admits(&agent))
        };
        assert_eq!(admits("rack", r#""text_matches": {"regex": "r1"}"#), Some(false));
        assert_eq!(admits("rack", r#""text_matches": {"regex": "x|r1\\d"}"#), Some(true));
        assert_eq!(admits("ssd", r#""text_not_equals": {"value": "yes"}"#), Some(true));
        assert_eq!(admits("level", r#""text_equals": {"value": "3"}"#), Some(true));
        assert_eq!(admits("level", r#""not_exists": {}"#), Some(false));
        assert_eq!([admits("rack", r#""text_matches": {"regex": "a)|(b"}"#), admits("rack", "")], [None, None]);
    }
}
