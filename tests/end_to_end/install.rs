//! What a package relies on: Mesos's names for the daemons, readiness and man pages. `tests/system/package` installs one.

use std::os::unix::net::UnixDatagram;
use std::process::{Command, Stdio};

use crate::rig::{Daemon, PATIENCE, mesolith};
use crate::run::outcome;

#[test]
fn under_the_names_of_mesos_daemons_start_notify_their_readiness_and_run_tasks() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    let manager = UnixDatagram::bind(at("notify")).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let start = |name: &str, flags: &[&str], ready| {
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_mesolith"), at(name)).unwrap();
        let mut command = Command::new(at(name));
        command.args(flags).arg("--port=0").env("MESOS_WORK_DIR", at(&format!("{name}.work")));
        let daemon = Daemon::start(command.env("NOTIFY_SOCKET", at("notify")).stdin(Stdio::null()), ready);
        let mut message = [0; 64];
        let length = manager.recv(&mut message).unwrap();
        assert_eq!(&message[..length], b"READY=1\n");
        daemon
    };
    let master = start("mesos-master", &[], "");
    for name in ["mesos-agent", "mesos-slave"] {
        let flags = ["--master", &master.address, "--resources=cpus:1;mem:256", "--registration_backoff_factor=20ms"];
        let _agent = start(name, &flags, "registered as agent");
        let task = ["run", "--master", &master.address, "--", "sh", "-c", "echo ${NOTIFY_SOCKET:-none}"];
        assert_eq!(outcome(mesolith().args(task)).1, "none\n");
    }
}

#[test]
fn every_command_has_a_man_page() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(outcome(mesolith().arg("manpages").arg(folder.path().join("man1"))).0, 0);
    let page = |name: &str| std::fs::read_to_string(folder.path().join(format!("man1/{name}.1"))).unwrap();
    assert!(page("mesolith").contains(r"mesolith\-doctor(1)") && page("mesolith-import-agent").contains(r"dry\-run"));
    assert!(
        page("mesolith-agent").contains(r"\-\-cgroups_root") && page("mesolith-agent").contains(".SH EXAMPLES\n.nf\n")
    );
}
