//! `mesolith registry`, and the registry of a master that is alone.

use std::path::Path;

use mesolith::client::v1::master::call::Type;
use mesolith::client::{Client, Error};
use protocol::wire::from_json_value;
use serde_json::{Value, json};

use crate::confined::{leave_the_host, shell};
use crate::rig::{Daemon, mesolith};
use crate::run::outcome;

pub const SAMPLE: &str = include_str!("../formats/registry-export-1.json");

pub async fn set_weight(client: &Client, role: &str) -> Result<(), Error> {
    let call = json!({"type": "UPDATE_WEIGHTS", "update_weights": {"weight_infos": [{"role": role, "weight": 2}]}});
    client.operate(from_json_value(&call).unwrap()).await.map(drop)
}

/// The roles that have one.
pub async fn weights(client: &Client) -> Vec<String> {
    let call = mesolith::client::v1::master::Call { r#type: Some(Type::GetWeights.into()), ..Default::default() };
    let infos = client.operate(call).await.unwrap().get_weights.unwrap().weight_infos;
    infos.iter().map(|info| info.role().to_owned()).collect()
}

pub fn export(words: &[&str]) -> Value {
    let (code, output, error) = outcome(mesolith().args(["registry", "export"]).args(words));
    assert_eq!(code, 0, "{error}");
    serde_json::from_str(&output).unwrap()
}

pub fn import(words: &[&str], text: &str) -> (i32, String, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    outcome(mesolith().args(["registry", "import"]).args(words).arg(file.path()))
}

fn master_in(folder: &Path, flags: &[&str]) -> (Daemon, Client) {
    let master = Daemon::start(mesolith().args(["master", "--port=0", "--work_dir"]).arg(folder).args(flags), "");
    let client = Client::new(&master.address).unwrap();
    (master, client)
}

#[tokio::test]
async fn a_backup_of_a_running_master_is_restored_only_with_consent() {
    let folder = tempfile::tempdir().unwrap();
    let (home, backup) = (["--work_dir", folder.path().to_str().unwrap()], folder.path().join("backup.json"));
    assert_eq!(
        import(&home, &format!("\u{feff}{SAMPLE}").replace('\n', "\r\n")).1,
        "Imported agents: 3, quotas: 1, weights: 1\n"
    );

    let (master, client) = master_in(folder.path(), &[]);
    set_weight(&client, "first").await.unwrap();
    assert_eq!(outcome(mesolith().args(["registry", "export", "--master", &master.address]).arg(&backup)).0, 0);
    set_weight(&client, "second").await.unwrap();
    let saved = std::fs::read_to_string(&backup).unwrap();
    assert!(import(&home, &saved).2.contains("in use by another daemon"));
    drop(master);

    assert!(import(&home, &saved).2.contains("--force replaces it"));
    assert!(
        import(&[home[0], home[1], "--force"], &saved[..saved.len() / 2]).2.contains("it is no export of a registry")
    );
    assert_eq!(export(&home)["weights"], json!({"eng": 2.5, "first": 2.0, "second": 2.0}));
    assert_eq!(import(&[home[0], home[1], "--force"], &saved).0, 0);
    assert_eq!(weights(&master_in(folder.path(), &[]).1).await, ["eng", "first"]);
}

#[test]
fn an_export_that_fails_leaves_the_last_one_and_makes_no_registry() {
    let folder = tempfile::tempdir().unwrap();
    let backup = folder.path().join("backup.json");
    std::fs::write(&backup, SAMPLE).unwrap();
    let (code, _, error) =
        outcome(mesolith().args(["registry", "export", "--work_dir"]).arg(folder.path()).arg(&backup));
    assert!(code == 1 && error.contains("there is no registry at"), "{error}");
    assert!(std::fs::read_to_string(backup).unwrap() == SAMPLE && folder.path().read_dir().unwrap().count() == 1);
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_master_on_a_full_disk_says_so_and_loses_nothing() {
    leave_the_host();
    shell("mkdir /run/small; mount -t tmpfs -o size=8m tmpfs /run/small");
    let (mut master, client) =
        master_in("/run/small".as_ref(), &["--registry_store_timeout=2secs", "--log_dir=/run/log"]);
    shell("cat /dev/zero > /run/small/ballast || true");
    let mut acknowledged = Vec::new();
    for role in (0..).map(|number| format!("r{number:05}-{}", "x".repeat(200))) {
        match set_weight(&client, &role).await {
            Ok(()) => acknowledged.push(role),
            Err(_) => break,
        }
    }
    assert_eq!(master.process.0.wait().unwrap().code(), Some(1));
    assert!(shell("cat /run/log/*").contains("No space left on device"));
    shell("rm /run/small/ballast");
    assert!(weights(&master_in("/run/small".as_ref(), &[]).1).await.starts_with(&acknowledged));
}
