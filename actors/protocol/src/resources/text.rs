//! Resources as text: `cpus:4;mem(eng):512;ports:[31000-32000];licences:{a,b}`.

use std::collections::BTreeMap;
use std::fmt;
use std::mem::discriminant;
use std::str::FromStr;

use super::{Kind, Reservation, Resource, ResourceError, Resources, Value};
use crate::wire::{self, WireError};
use crate::{Role, v1};

/// Reads the text form, or a JSON array of resources. Those that name no role get `default_role`.
///
/// Empty resources are kept, because to an agent `disk:0` says something that silence does not.
pub fn parse_list(text: &str, default_role: &Role) -> Result<Vec<Resource>, ResourceError> {
    let list: Vec<_> = if text.trim_start().starts_with('[') {
        let items: Vec<serde_json::Value> = serde_json::from_str(text).map_err(WireError::from)?;
        items.iter().map(|item| parse_json(item, default_role)).collect::<Result<_, _>>()?
    } else {
        let items = text.split([';', '\n']).map(str::trim).filter(|item| !item.is_empty());
        items.map(|item| parse_item(item, default_role)).collect::<Result<_, _>>()?
    };
    let mut types = BTreeMap::new();
    for resource in &list {
        let own = resource.amount().is_none().then(|| discriminant(&resource.value));
        if *types.entry(&resource.kind.name).or_insert(own) != own {
            return Err(ResourceError::Rule("it is given with two types of value").about(&resource.kind.name));
        }
    }
    Ok(list)
}

#[expect(deprecated, reason = "`role` is how most files reserve")]
fn parse_json(json: &serde_json::Value, default_role: &Role) -> Result<Resource, ResourceError> {
    let mut resource: v1::Resource = wire::from_json_value(json)?;
    if resource.reservations.is_empty() {
        resource.role.get_or_insert_with(|| default_role.to_string());
    }
    Resource::from_wire(&resource)
}

fn parse_item(item: &str, default_role: &Role) -> Result<Resource, ResourceError> {
    let malformed = || ResourceError::MalformedText(item.to_owned());
    let (head, value) = item.split_once(':').ok_or_else(malformed)?;
    let (name, role) = match head.trim().split_once('(') {
        Some((name, role)) => (name.trim(), role.strip_suffix(')').ok_or_else(malformed)?.trim().parse()?),
        None => (head.trim(), default_role.clone()),
    };
    if name.is_empty() {
        return Err(malformed());
    }
    let value = value.trim();
    let value = if value.starts_with('[') {
        Value::Ranges(value.parse().map_err(|error: ResourceError| error.about(name))?)
    } else if let Some(items) = value.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
        Value::Set(items.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect())
    } else {
        let amount: f64 = value.parse().map_err(|_| malformed())?;
        Value::Scalar(amount.try_into().map_err(|error: ResourceError| error.about(name))?)
    };
    let reservations = if role.is_default() { Vec::new() } else { vec![Reservation::fixed(role)] };
    Ok(Resource::new(Kind { reservations, ..Kind::named(name) }, value))
}

impl ResourceError {
    pub(super) fn about(self, name: &str) -> Self {
        Self::In(name.to_owned(), Box::new(self))
    }
}

impl FromStr for Resources {
    type Err = ResourceError;

    fn from_str(text: &str) -> Result<Self, ResourceError> {
        Ok(parse_list(text, &Role::DEFAULT)?.into_iter().collect())
    }
}

/// What the text form can express reads back the same. Dynamic reservations and disks are marked for people.
impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind.name)?;
        for Reservation { role, dynamic, .. } in &self.kind.reservations {
            write!(f, "({role}{})", if *dynamic { ", dynamic" } else { "" })?;
        }
        if let Some(disk) = &self.kind.disk {
            let source = disk.source.as_ref().map(|source| source.kind.as_str_name());
            let marks = [source, disk.persistence_id.as_deref(), self.kind.shared.then_some("shared")];
            write!(f, "[{}]", marks.into_iter().flatten().collect::<Vec<_>>().join(","))?;
        }
        if self.kind.revocable {
            f.write_str("{revocable}")?;
        }
        match &self.value {
            Value::Scalar(amount) | Value::Whole { size: amount, copies: 1 } => write!(f, ":{amount}"),
            Value::Whole { size, copies } => write!(f, ":{size} x{copies}"),
            Value::Ranges(ranges) => write!(f, ":{ranges}"),
            Value::Set(items) => write!(f, ":{{{}}}", items.iter().map(String::as_str).collect::<Vec<_>>().join(", ")),
        }
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.iter().map(|resource| resource.to_string()).collect::<Vec<_>>().join("; "))
    }
}

impl fmt::Debug for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{self}}}")
    }
}
