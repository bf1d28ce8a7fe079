//! Reads ACLs from JSON. Mesos passes over what it does not know, so a slip there silently drops a rule; here it is an
//! error with a line and a column.

use std::fmt;
use std::str::FromStr;

use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::acls::{Acls, Entity, Rule};
use super::action::{Action, ENDPOINTS, Objects};

impl FromStr for Acls {
    type Err = serde_json::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut json = serde_json::Deserializer::from_str(text);
        let acls = json.deserialize_map(Lists)?;
        json.end().map(|()| acls)
    }
}

struct Lists;

impl<'de> Visitor<'de> for Lists {
    type Value = Acls;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of ACLs")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Acls, M::Error> {
        let (mut acls, mut seen) = (Acls::default(), Vec::new());
        while let Some(key) = map.next_key::<String>()? {
            if seen.contains(&key) {
                return Err(M::Error::custom(format!("{key:?} is given twice")));
            }
            match Action::ALL.iter().find(|action| action.name() == key) {
                Some(&action) => drop(acls.lists.insert(action, map.next_value_seed(RulesOf(action))?)),
                None if key == "permissive" => acls.permissive = switch(&map.next_value()?)?,
                None => return Err(M::Error::custom(format!("{key:?} is not an ACL"))),
            }
            seen.push(key);
        }
        Ok(acls)
    }
}

fn switch<E: Error>(value: &serde_json::Value) -> Result<bool, E> {
    let switch = value.as_bool().or_else(|| value.as_str()?.parse().ok());
    switch.ok_or_else(|| E::custom("\"permissive\" must be true or false"))
}

/// A list of rules. As everywhere in Mesos's JSON, a lone item may stand for a list, and `null` for none.
#[derive(Clone, Copy)]
struct RulesOf(Action);

impl<'de> DeserializeSeed<'de> for RulesOf {
    type Value = Vec<Rule>;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Vec<Rule>, D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for RulesOf {
    type Value = Vec<Rule>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the rules of {}", self.0.name())
    }

    fn visit_unit<E: Error>(self) -> Result<Vec<Rule>, E> {
        Ok(Vec::new())
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut items: S) -> Result<Vec<Rule>, S::Error> {
        let mut rules = Vec::new();
        while let Some(more) = items.next_element_seed(self)? {
            rules.extend(more);
        }
        Ok(rules)
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Vec<Rule>, M::Error> {
        let (objects_key, kind) = self.0.objects();
        let fault = |fault: String| M::Error::custom(format!("a rule of {} {fault}", self.0.name()));
        let (mut principals, mut objects) = (None, None);
        while let Some(key) = map.next_key::<String>()? {
            let side = match key.as_str() {
                "principals" => &mut principals,
                key if key == objects_key => &mut objects,
                _ => return Err(fault(format!("has {key:?}, but can have only \"principals\" and {objects_key:?}"))),
            };
            if side.replace(Entity::from(map.next_value::<Side>()?)).is_some() {
                return Err(fault(format!("has {key:?} twice")));
            }
        }
        let principals = principals.ok_or_else(|| fault("lacks \"principals\"".to_owned()))?;
        let objects = objects.ok_or_else(|| fault(format!("lacks {objects_key:?}")))?;
        let stray_path = objects.names().iter().find(|path| !ENDPOINTS.contains(&path.as_str()));
        match (kind, &objects, stray_path) {
            (Objects::Nothing, Entity::Some(_), _) => {
                Err(fault(format!("must have {objects_key:?} of type ANY or NONE")))
            }
            (Objects::Paths, _, Some(path)) => Err(fault(format!("names {path:?}, which is none of {ENDPOINTS:?}"))),
            _ => Ok(vec![Rule { principals, objects }]),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with \"values\", or with a \"type\" of ANY or NONE")]
struct Side {
    r#type: Option<Type>,
    values: Option<Names>,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Type {
    Some,
    Any,
    None,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "\"values\" must be a list of strings")]
enum Names {
    One(String),
    Many(Vec<String>),
}

impl From<Side> for Entity {
    fn from(Side { r#type, values }: Side) -> Self {
        match (r#type, values) {
            (Some(Type::Any), _) => Self::Any,
            (Some(Type::None), _) => Self::None,
            (_, Some(Names::One(name))) => Self::Some(vec![name]),
            (_, Some(Names::Many(names))) => Self::Some(names),
            (_, None) => Self::Some(Vec::new()),
        }
    }
}
