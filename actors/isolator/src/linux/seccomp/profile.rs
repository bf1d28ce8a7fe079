//! Docker's seccomp profiles, and how they become filters.
//!
//! A filter has one action for all its rules, while a profile has many. So each action gets a filter that allows all
//! else, and a last one applies the default to whatever no rule matches. The kernel takes the strictest answer.

use std::collections::BTreeMap;

use protocol::v1::capability_info::Capability;
use seccompiler::{SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule};
use serde::Deserialize;
use syscalls::Sysno;

use crate::linux::capabilities::FIRST;
use crate::setup::Instruction;

/// Kills a process for a call in the x32 convention, whose numbers would slip past every rule.
const NO_X32: [Instruction; 4] = [(0x20, 0, 0, 0), (0x35, 0, 2, 1 << 30), (0x35, 1, 0, 1 << 31), (0x06, 0, 0, 1 << 31)];

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Filter(#[from] seccompiler::BackendError),
    #[error("{0} is not supported")]
    Unsupported(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Profile {
    default_action: String,
    default_errno_ret: Option<u32>,
    syscalls: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    name: Option<String>,
    names: Option<Vec<String>>,
    action: String,
    errno_ret: Option<u32>,
    args: Option<Vec<Argument>>,
    includes: Option<Circumstances>,
    excludes: Option<Circumstances>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Argument {
    index: u8,
    op: String,
    value: u64,
    #[serde(default)]
    value_two: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Circumstances {
    arches: Option<Vec<String>>,
    caps: Option<Vec<String>>,
    min_kernel: Option<String>,
}

/// By the number of the call. One with no rule matches whatever its arguments are.
#[derive(Default)]
struct Calls(BTreeMap<i64, Vec<SeccompRule>>);

impl Profile {
    pub fn parse(text: &str) -> Result<Self, Fault> {
        Ok(serde_json::from_str(text.trim_start_matches('\u{feff}'))?)
    }

    /// For a container with these capabilities, on which entries may depend.
    pub fn compile(&self, capabilities: u64) -> Result<Vec<Vec<Instruction>>, Fault> {
        let default = action(&self.default_action, self.default_errno_ret)?;
        let (mut matched, mut by_action) = (Calls::default(), BTreeMap::new());
        for entry in self.syscalls.iter().flatten().filter(|entry| entry.applies(capabilities)) {
            let action = action(&entry.action, entry.errno_ret)?;
            matched.add(entry)?;
            by_action.entry(u32::from(action.clone())).or_insert((action, Calls::default())).1.add(entry)?;
        }
        let own = by_action.into_values().map(|(action, calls)| (calls, action, SeccompAction::Allow));
        let filters = own.chain([(matched, SeccompAction::Allow, default)]);
        filters.filter(|(_, hit, miss)| hit != miss).map(|(calls, hit, miss)| calls.into_filter(hit, miss)).collect()
    }
}

impl Entry {
    fn applies(&self, capabilities: u64) -> bool {
        self.includes.iter().all(|includes| includes.facts(capabilities).all(|holds| holds))
            && !self.excludes.iter().any(|excludes| excludes.facts(capabilities).any(|holds| holds))
    }
}

impl Circumstances {
    /// Whether each circumstance that is named holds.
    fn facts(&self, capabilities: u64) -> impl Iterator<Item = bool> {
        let ours = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        let has = move |name: &String| {
            let number = name.strip_prefix("CAP_").and_then(Capability::from_str_name).map(|known| known as i32);
            number.is_some_and(|number| number >= FIRST && capabilities >> (number - FIRST) & 1 == 1)
        };
        let version =
            |text: &str| text.split(['.', '-']).take(2).map(|part| part.parse().ok()).collect::<Vec<Option<u32>>>();
        let kernel = || version(&rustix::system::uname().release().to_string_lossy());
        let arches = self.arches.as_ref().filter(|arches| !arches.is_empty());
        (arches.map(|arches| arches.iter().any(|arch| arch == ours)).into_iter())
            .chain(self.min_kernel.as_ref().map(|least| kernel() >= version(least)))
            .chain(self.caps.iter().flatten().map(has))
    }
}

impl Calls {
    /// A profile lists the calls of every architecture, so those that this one lacks are passed over.
    fn add(&mut self, entry: &Entry) -> Result<(), Fault> {
        let rules = rules(entry.args.as_deref().unwrap_or_default())?;
        let names = entry.name.iter().chain(entry.names.iter().flatten());
        for call in names.filter_map(|name| number(name)) {
            match self.0.get_mut(&call) {
                Some(earlier) if earlier.is_empty() => {}
                Some(earlier) if !rules.is_empty() => earlier.extend_from_slice(&rules),
                _ => _ = self.0.insert(call, rules.clone()),
            }
        }
        Ok(())
    }

    fn into_filter(self, hit: SeccompAction, miss: SeccompAction) -> Result<Vec<Instruction>, Fault> {
        let filter = SeccompFilter::new(self.0, miss, hit, std::env::consts::ARCH.try_into()?)?;
        let program = seccompiler::BpfProgram::try_from(filter)?;
        Ok(NO_X32.into_iter().chain(program.into_iter().map(|each| (each.code, each.jt, each.jf, each.k))).collect())
    }
}

fn number(name: &str) -> Option<i64> {
    // The table has the kernel's generic name for this one, where profiles have libseccomp's.
    let known = name.parse::<Sysno>().or_else(|()| if name == "newfstatat" { "fstatat".parse() } else { Err(()) });
    known.ok().map(|call| call.id().into())
}

/// All the conditions must hold. But, as Docker has it, if two concern one argument then any one will do.
fn rules(arguments: &[Argument]) -> Result<Vec<SeccompRule>, Fault> {
    let conditions = arguments.iter().map(condition).collect::<Result<Vec<_>, _>>()?;
    let is_repeated = |one: &Argument| arguments.iter().filter(|other| other.index == one.index).count() > 1;
    let together = if arguments.iter().any(is_repeated) { 1 } else { usize::MAX };
    Ok(conditions.chunks(together).map(|all| SeccompRule::new(all.to_vec())).collect::<Result<_, _>>()?)
}

fn condition(Argument { index, op, value, value_two }: &Argument) -> Result<SeccompCondition, Fault> {
    let (operator, operand) = match op.as_str() {
        "SCMP_CMP_EQ" => (SeccompCmpOp::Eq, value),
        "SCMP_CMP_NE" => (SeccompCmpOp::Ne, value),
        "SCMP_CMP_LT" => (SeccompCmpOp::Lt, value),
        "SCMP_CMP_LE" => (SeccompCmpOp::Le, value),
        "SCMP_CMP_GT" => (SeccompCmpOp::Gt, value),
        "SCMP_CMP_GE" => (SeccompCmpOp::Ge, value),
        "SCMP_CMP_MASKED_EQ" => (SeccompCmpOp::MaskedEq(*value), value_two),
        _ => return Err(Fault::Unsupported(format!("the comparison {op:?}"))),
    };
    Ok(SeccompCondition::new(*index, SeccompCmpArgLen::Qword, operator, *operand)?)
}

fn action(name: &str, errno: Option<u32>) -> Result<SeccompAction, Fault> {
    let errno = errno.unwrap_or(libc::EPERM.cast_unsigned());
    Ok(match name {
        "SCMP_ACT_ALLOW" => SeccompAction::Allow,
        "SCMP_ACT_LOG" => SeccompAction::Log,
        "SCMP_ACT_ERRNO" => SeccompAction::Errno(errno),
        "SCMP_ACT_TRACE" => SeccompAction::Trace(errno),
        "SCMP_ACT_TRAP" => SeccompAction::Trap,
        "SCMP_ACT_KILL" | "SCMP_ACT_KILL_THREAD" => SeccompAction::KillThread,
        "SCMP_ACT_KILL_PROCESS" => SeccompAction::KillProcess,
        _ => return Err(Fault::Unsupported(format!("the action {name:?}"))),
    })
}

#[cfg(test)]
mod tests {
    use rustix::fs::Access;
    use rustix::io::Errno;

    use super::*;

    /// What the kernel answers, on a thread that has the profile's filters, to a check for each kind of access.
    fn answers(profile: &str, capabilities: u64) -> [Result<(), Errno>; 3] {
        let filters = Profile::parse(profile).unwrap().compile(capabilities).unwrap();
        let try_out = || {
            rustix::thread::set_no_new_privs(true).unwrap();
            filters.iter().for_each(|filter| crate::sys::install_seccomp(filter).unwrap());
            let root = |mode| rustix::fs::accessat(rustix::fs::CWD, "/", mode, rustix::fs::AtFlags::empty());
            [Access::EXISTS, Access::EXEC_OK, Access::READ_OK].map(root)
        };
        std::thread::scope(|scope| scope.spawn(try_out).join().unwrap())
    }

    #[test]
    fn the_kernel_does_what_a_profile_says() {
        let entry = |mode, rest| {
            format!(
                r#"{{"names": ["faccessat", "not_here"], "args": [{{"index": 2, "op": "SCMP_CMP_EQ", "value": {mode}}}], {rest}}}"#
            )
        };
        let profile = format!(
            r#"{{"defaultAction": "SCMP_ACT_ERRNO", "syscalls": [{}, {}, {}]}}"#,
            r#"{"names": ["exit", "futex", "munmap", "madvise", "mmap", "mprotect", "sigaltstack", "rt_sigprocmask"], "action": "SCMP_ACT_ALLOW"}"#,
            entry(0, r#""action": "SCMP_ACT_ERRNO", "errnoRet": 38, "includes": {"minKernel": "4.8"}"#),
            entry(
                1,
                r#""action": "SCMP_ACT_ALLOW", "includes": {"caps": ["CAP_CHOWN"]}, "excludes": {"arches": ["s390"]}"#
            ),
        );
        assert_eq!(answers(&profile, 1), [Err(Errno::NOSYS), Ok(()), Err(Errno::PERM)]);
        assert_eq!(answers(&format!("\u{feff}{profile}"), 0), [Err(Errno::NOSYS), Err(Errno::PERM), Err(Errno::PERM)]);
    }

    #[test]
    fn what_cannot_be_enforced_is_refused() {
        let profile = Profile::parse(r#"{"defaultAction": "SCMP_ACT_NOTIFY"}"#).unwrap();
        assert_eq!(profile.compile(0).unwrap_err().to_string(), r#"the action "SCMP_ACT_NOTIFY" is not supported"#);
    }
}
