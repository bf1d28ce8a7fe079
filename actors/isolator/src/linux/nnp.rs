//! `linux/nnp`: no program that a task runs gains privileges, be it set-user-ID or one with file capabilities.

use crate::catalogue::Kind;
use crate::rule;

pub const KIND: Kind = Kind::new("linux/nnp", |_| {
    rule(|_, setup| {
        setup.no_new_privileges = true;
        Ok(())
    })
});
