//! Roles, which form a tree: `eng/web` is a child of `eng`.

use std::fmt;
use std::str::FromStr;

use arcstr::ArcStr;
use serde::{Deserialize, Serialize};

use crate::shared_text::last;

/// The deepest role. The allocator walks a role's ancestors for every offer.
const DEEPEST: usize = 64;

/// A valid role name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Role(ArcStr);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid role {role:?}: {fault}")]
pub struct RoleError {
    role: String,
    fault: &'static str,
}

impl Role {
    /// `*`, the role of frameworks that name none. Nothing can be reserved for it.
    pub const DEFAULT: Self = Self(arcstr::literal!("*"));

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_default(&self) -> bool {
        self.as_str() == "*"
    }

    pub fn parent(&self) -> Option<Self> {
        self.0.rsplit_once('/').map(|(parent, _)| Self(parent.into()))
    }

    /// Whether this is `ancestor` or lies below it.
    pub fn is_within(&self, ancestor: &Self) -> bool {
        self.0.strip_prefix(ancestor.as_str()).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

impl FromStr for Role {
    type Err = RoleError;

    fn from_str(role: &str) -> Result<Self, RoleError> {
        if role == "*" {
            return Ok(Self::DEFAULT);
        }
        let fault = role.split('/').enumerate().find_map(|(depth, part)| match part {
            "" => Some("it is empty, or has nothing on one side of a slash"),
            "." | ".." | "*" => Some("no part of it may be '.', '..' or '*'"),
            _ if depth == DEEPEST => Some("it is nested more than 64 deep"),
            _ if part.starts_with('-') => Some("no part of it may start with '-'"),
            _ if part.bytes().any(|c| c <= b' ' || c == 0x7f) => Some("it has white space or a control character"),
            _ => None,
        });
        fault.map_or_else(|| Ok(Self(last!().share(role))), |fault| Err(RoleError { role: role.to_owned(), fault }))
    }
}

impl TryFrom<String> for Role {
    type Error = RoleError;

    fn try_from(role: String) -> Result<Self, RoleError> {
        role.parse()
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names() {
        for good in ["*", "a", "a/b/c", "a.b-c_d", "é"] {
            assert_eq!(good.parse::<Role>().unwrap().as_str(), good);
        }
        for bad in ["", ".", "a/..", "-a", "a b", "/a", "a/", "a//b", "a/*", "a\n", &["a"; 65].join("/")] {
            assert!(bad.parse::<Role>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_shared_prefix_is_not_ancestry() {
        let within = |role: &str, ancestor: &str| role.parse::<Role>().unwrap().is_within(&ancestor.parse().unwrap());
        assert!(within("eng", "eng") && within("eng/web", "eng"));
        assert!(!within("engineering", "eng") && !within("eng", "eng/web"));
    }
}
