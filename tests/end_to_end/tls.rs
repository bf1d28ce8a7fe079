//! A whole cluster over TLS, with client certificates.

use std::path::Path;
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::authentication::{harden, secrets};
use crate::rig::{Cluster, mesolith};
use crate::run::outcome;

/// Adds `ca.crt`, and a `.crt` and `.key` for `good`, `expired`, `foreign` and `misnamed`.
pub fn certify(folder: TempDir) -> TempDir {
    let authority = |name: &str| {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    };
    let (ours, theirs) = (authority("ours"), authority("theirs"));
    std::fs::write(folder.path().join("ca.crt"), ours.pem()).unwrap();
    for (name, hosts, issuer, last_year) in [
        ("good", "127.0.0.1 localhost", &ours, 4000),
        ("expired", "127.0.0.1", &ours, 2001),
        ("foreign", "127.0.0.1", &theirs, 4000),
        ("misnamed", "elsewhere.example", &ours, 4000),
    ] {
        let hosts = Vec::from_iter(hosts.split(' ').map(str::to_owned));
        let (mut params, key) = (CertificateParams::new(hosts).unwrap(), KeyPair::generate().unwrap());
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        std::fs::write(folder.path().join(format!("{name}.crt")), params.signed_by(&key, issuer).unwrap().pem())
            .unwrap();
        std::fs::write(folder.path().join(format!("{name}.key")), key.serialize_pem()).unwrap();
    }
    folder
}

/// The variables of docs/security.md, with the certificate of that name.
pub fn bearing<'a>(command: &'a mut Command, folder: &Path, name: &str) -> &'a mut Command {
    let lines = include_str!("../../docs/security.md").lines();
    let variables = lines.filter_map(|line| line.strip_prefix("export ")?.split_once('='));
    let own =
        |value: &str| value.replace("host.", &format!("{name}.")).replace("/etc/mesolith", folder.to_str().unwrap());
    command.envs(variables.map(|(variable, value)| (variable, own(value))))
}

fn hardened(folder: &Path) -> Cluster {
    Cluster::with(|daemon| harden(bearing(daemon, folder, "good"), folder))
}

#[test]
fn only_a_good_certificate_gets_in() {
    let files = certify(secrets());
    let (folder, cluster) = (files.path(), hardened(files.path()));
    let run = |command: &mut Command| {
        command.env("MESOS_CREDENTIAL", folder.join("ann"));
        outcome(command.args(["run", "--master", &cluster.master.address, "--", "echo", "hello"]))
    };
    assert_eq!(run(bearing(&mut mesolith(), folder, "good")), (0, "hello\n".into(), String::new()));
    let mut strangers = [mesolith(), mesolith(), mesolith(), mesolith()];
    bearing(&mut strangers[0], folder, "expired");
    bearing(&mut strangers[1], folder, "foreign");
    bearing(&mut strangers[2], folder, "good").env_remove("LIBPROCESS_SSL_CERT_FILE");
    for (code, output, complaint) in strangers.iter_mut().map(run) {
        assert!(code == 1 && output.is_empty() && complaint.contains("no answer from"), "{complaint}");
    }
}

#[test]
fn a_server_is_trusted_only_with_a_good_certificate() {
    let files = certify(secrets());
    for (name, cause) in [("expired", "expired"), ("foreign", "UnknownIssuer"), ("misnamed", "not valid for name")] {
        let mut master = mesolith();
        bearing(master.args(["master", "--port=0", "--registry=in_memory"]), files.path(), name);
        let master = crate::rig::Daemon::start(&mut master, "");
        let mut command = mesolith();
        // Requiring certificates of clients implies it.
        bearing(&mut command, files.path(), "good").env_remove("LIBPROCESS_SSL_VERIFY_SERVER_CERT");
        let (code, _, complaint) = outcome(command.args(["top", &master.address]));
        assert!(code == 1 && complaint.contains(cause), "{complaint}");
    }
}

#[test]
#[ignore = "needs curl, which tests/system/run installs"]
fn curl_agrees() {
    let files = certify(secrets());
    let cluster = hardened(files.path());
    for daemon in [&cluster.master, cluster.agent()] {
        let is_served = |scheme: &str, name: Option<&str>| {
            let mut curl = Command::new("curl");
            curl.current_dir(&files).args(["--fail", "--noproxy", "*", "--cacert", "ca.crt"]);
            curl.args(
                name.iter()
                    .flat_map(|name| ["--cert".into(), format!("{name}.crt"), "--key".into(), format!("{name}.key")]),
            );
            curl.arg(format!("{scheme}://{}/health", daemon.address)).output().unwrap().status.success()
        };
        assert!(is_served("https", Some("good")) && !is_served("http", None));
        assert!([Some("expired"), Some("foreign"), None].into_iter().all(|name| !is_served("https", name)));
    }
}
