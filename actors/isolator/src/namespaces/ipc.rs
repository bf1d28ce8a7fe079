//! `namespaces/ipc`: a container has its own System V objects and message queues, and by `ipc_mode` its own `/dev/shm`.

use protocol::v1::linux_info::IpcMode;

use crate::catalogue::Kind;
use crate::error::refusal;
use crate::setup::{Mount, Namespace, Source};
use crate::{Result, Settings, Setup, Subject, filesystem, rule};

pub const KIND: Kind = Kind::new("namespaces/ipc", |settings| {
    let settings = settings.clone();
    rule(move |container, setup| prepare(container, setup, &settings))
})
.brings(&[filesystem::NAME])
.provides("'linux_info.ipc_mode'", |info| {
    info.linux_info.iter().any(|linux| linux.ipc_mode() == IpcMode::Private || linux.shm_size.is_some())
});

const SHM: &str = "/dev/shm";

fn prepare(container: &Subject, setup: &mut Setup, settings: &Settings) -> Result<()> {
    let mode = container.linux().and_then(|linux| linux.ipc_mode.map(|_| linux.ipc_mode()));
    let megabytes = container.linux().and_then(|linux| linux.shm_size);
    let refuse = |why| Err(refusal("'linux_info.ipc_mode'", why));
    let is_nested = container.is_nested();
    let shm = match mode {
        Some(IpcMode::Unknown) => return refuse("it is unknown"),
        Some(IpcMode::Private) if container.is_debug => return refuse("a debug container cannot be PRIVATE"),
        Some(IpcMode::Private) => {
            setup.created.insert(Namespace::Ipc);
            let size = megabytes.map(|size| u64::from(size) << 20).or(settings.default_container_shm_size);
            let size = size.map(|size| format!(",size={size}")).unwrap_or_default();
            Some(Source::filesystem("tmpfs", &format!("nodev,mode=1777{size}")))
        }
        _ if megabytes.is_some() => return refuse("it must be PRIVATE for 'shm_size' to be set"),
        _ if container.is_debug => None,
        _ if is_nested => {
            setup.joined.insert(Namespace::Ipc);
            mode.map(|_| Source::Parent(SHM.into()))
        }
        None => {
            setup.created.insert(Namespace::Ipc);
            None
        }
        Some(_) if settings.disallow_sharing_agent_ipc_namespace => return refuse("the agent does not share its own"),
        Some(_) => setup.root.is_some().then(|| Source::Host(SHM.into())),
    };
    if let Some(shm) = shm {
        setup.mount(Mount::writable(shm, SHM));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mode_decides_the_namespace_and_the_shared_memory() {
        let settings = Settings { disallow_sharing_agent_ipc_namespace: true, ..Settings::default() };
        for (id, linux, expected) in [
            ("a", "", Some([false, true, false])),
            ("a", r#""ipc_mode": "PRIVATE", "shm_size": 8"#, Some([false, true, true])),
            ("a", r#""ipc_mode": "SHARE_PARENT""#, None),
            ("a", r#""shm_size": 8"#, None),
            ("a.b", "", Some([true, false, false])),
            ("a.b", r#""ipc_mode": "PRIVATE""#, Some([false, true, true])),
            ("a.b", r#""ipc_mode": "SHARE_PARENT""#, Some([true, false, true])),
        ] {
            let setup = KIND.try_on(&settings, &Subject::asking(id, &format!(r#""linux_info": {{{linux}}}"#))).ok();
            let outcome = setup.map(|Setup { joined, created, mounts, .. }| {
                [joined.contains(&Namespace::Ipc), created.contains(&Namespace::Ipc), !mounts.is_empty()]
            });
            assert_eq!(outcome, expected, "{id} {linux}");
        }
    }
}
