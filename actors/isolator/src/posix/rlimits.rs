//! `posix/rlimits`: the resource limits that a task asks for.

use protocol::v1::r_limit_info::RLimit;
use protocol::v1::r_limit_info::r_limit::Type;
use rustix::process::Resource;

use crate::catalogue::Kind;
use crate::error::refusal;
use crate::setup::Rlimit;
use crate::{Result, Setup, Subject, rule};

pub const KIND: Kind = Kind::new("posix/rlimits", |_| rule(prepare))
    .provides("'container.rlimit_info'", |info| info.rlimit_info.as_ref().is_some_and(|it| !it.rlimits.is_empty()));

fn prepare(container: &Subject, setup: &mut Setup) -> Result<()> {
    let asked = container.info.iter().flat_map(|info| &info.rlimit_info).flat_map(|info| &info.rlimits);
    setup.rlimits = asked.map(validate).collect::<Result<_>>()?;
    Ok(())
}

fn validate(limit: &RLimit) -> Result<Rlimit> {
    let kind = limit.r#type.unwrap_or_default();
    let (name, _) = resource(kind)?;
    match (limit.soft, limit.hard) {
        (Some(soft), Some(hard)) if soft > hard => Err(refusal(name, "the soft limit is above the hard one")),
        (Some(_), None) | (None, Some(_)) => Err(refusal(name, "give both limits, or neither for none")),
        (soft, hard) => Ok(Rlimit { kind, bounds: soft.zip(hard) }),
    }
}

pub fn resource(kind: i32) -> Result<(&'static str, Resource)> {
    let kind = Type::try_from(kind).unwrap_or_default();
    let resource = match kind {
        Type::Unknown => return Err(refusal("'container.rlimit_info'", "a limit has no known type")),
        Type::RlmtAs => Resource::As,
        Type::RlmtCore => Resource::Core,
        Type::RlmtCpu => Resource::Cpu,
        Type::RlmtData => Resource::Data,
        Type::RlmtFsize => Resource::Fsize,
        Type::RlmtLocks => Resource::Locks,
        Type::RlmtMemlock => Resource::Memlock,
        Type::RlmtMsgqueue => Resource::Msgqueue,
        Type::RlmtNice => Resource::Nice,
        Type::RlmtNofile => Resource::Nofile,
        Type::RlmtNproc => Resource::Nproc,
        Type::RlmtRss => Resource::Rss,
        Type::RlmtRtprio => Resource::Rtprio,
        Type::RlmtRttime => Resource::Rttime,
        Type::RlmtSigpending => Resource::Sigpending,
        Type::RlmtStack => Resource::Stack,
    };
    Ok((kind.as_str_name(), resource))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;

    #[test]
    fn a_limit_has_both_bounds_in_order_or_neither() {
        let bounds = |limit: &str| {
            let container = Subject::asking("c", &format!(r#""rlimit_info": {{"rlimits": [{{{limit}}}]}}"#));
            KIND.try_on(&Settings::default(), &container).map(|setup| setup.rlimits[0].bounds)
        };
        assert_eq!(bounds(r#""type": "RLMT_CORE""#), Ok(None));
        assert_eq!(bounds(r#""type": "RLMT_CORE", "soft": 1, "hard": 2"#), Ok(Some((1, 2))));
        assert!(bounds(r#""type": "RLMT_CORE", "soft": 2, "hard": 1"#).unwrap_err().starts_with("RLMT_CORE: the soft"));
        assert!(bounds(r#""type": "RLMT_CORE", "soft": 2"#).is_err() && bounds("").is_err());
    }
}
