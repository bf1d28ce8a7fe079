//! The rules, and how they decide.

use std::collections::BTreeMap;

use super::action::{Action, Objects};

/// What `--acls` says. The default has no rules, and permits all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acls {
    /// What holds if no rule matches.
    pub(super) permissive: bool,
    pub(super) lists: BTreeMap<Action, Vec<Rule>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Rule {
    pub principals: Entity,
    pub objects: Entity,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Entity {
    Some(Vec<String>),
    /// Matches all, and permits.
    Any,
    /// Matches all, and refuses.
    None,
}

impl Default for Acls {
    fn default() -> Self {
        Self { permissive: true, lists: BTreeMap::new() }
    }
}

impl Acls {
    /// The first rule that matches decides. A principal or object that is `None` matches no rule that lists names.
    pub(super) fn permit(&self, principal: Option<&str>, action: Action, object: Option<&str>) -> bool {
        let has_subtrees = action.objects().1 == Objects::Roles;
        let matches =
            |rule: &&Rule| rule.principals.matches(principal, false) && rule.objects.matches(object, has_subtrees);
        let permits = |rule: &Rule| rule.principals != Entity::None && rule.objects != Entity::None;
        self.rules(action).iter().find(matches).map_or(self.permissive, permits)
    }

    /// Every object that the rules of `action` name. All others are treated alike.
    pub(super) fn named_objects(&self, action: Action) -> impl Iterator<Item = &String> {
        self.rules(action).iter().flat_map(|rule| rule.objects.names())
    }

    fn rules(&self, action: Action) -> &[Rule] {
        self.lists.get(&action).map_or(&[], Vec::as_slice)
    }
}

impl Entity {
    pub fn names(&self) -> &[String] {
        if let Self::Some(names) = self { names } else { &[] }
    }

    fn matches(&self, asked: Option<&str>, has_subtrees: bool) -> bool {
        let Self::Some(names) = self else { return true };
        let Some(asked) = asked else { return false };
        names.iter().any(|name| match name.strip_suffix('%').filter(|top| has_subtrees && top.ends_with('/')) {
            Some(top) => asked.starts_with(top),
            None => name == asked,
        })
    }
}
