//! ZooKeeper servers from Debian's package, in a scratch folder.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::rig::Process;

const CLASS_PATH: &str = "/usr/share/java/zookeeper.jar:/usr/share/java/slf4j-simple.jar";

/// Arguments for `java` that run a server with its files in `folder`. It is alone, unless `settings` name others.
pub fn server_arguments(folder: &Path, settings: &str) -> Vec<String> {
    let (config, data) = (folder.join("zoo.cfg"), folder.display());
    let common = format!("dataDir={data}\nadmin.enableServer=false\ntickTime=500\nforceSync=no\npreAllocSize=1024\n");
    std::fs::write(&config, common + settings).unwrap();
    let java = ["-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-cp", CLASS_PATH];
    let main = ["org.apache.zookeeper.server.quorum.QuorumPeerMain", config.to_str().unwrap()];
    java.into_iter().chain(main).map(str::to_owned).collect()
}

/// One server, on loopback.
pub struct ZooKeeper {
    _process: Process,
    /// As `HOST:PORT`.
    pub address: String,
    _folder: TempDir,
}

impl ZooKeeper {
    /// Returns once it has its port. Its clients retry until it serves, a moment later.
    pub fn start() -> Self {
        // The port stays ours on another loopback address, until the server has it.
        let (folder, reserved) = (tempfile::tempdir().unwrap(), std::net::TcpListener::bind("127.0.0.2:0").unwrap());
        let port = reserved.local_addr().unwrap().port();
        let settings = format!("clientPortAddress=127.0.0.1\nclientPort={port}\nmaxSessionTimeout=60000\n");
        let mut java = Command::new("java");
        java.args(server_arguments(folder.path(), &settings)).stdin(Stdio::null()).stderr(Stdio::piped());
        let mut process = Process(java.spawn().expect("this test needs Debian's zookeeper"));
        let mut lines = BufReader::new(process.0.stderr.take().unwrap()).lines().map_while(Result::ok);
        assert!(lines.any(|line| line.contains("Snapshotting")), "ZooKeeper did not start");
        std::thread::spawn(move || lines.for_each(drop));
        Self { _process: process, address: format!("127.0.0.1:{port}"), _folder: folder }
    }

    pub fn url(&self, path: &str) -> String {
        format!("zk://{}{path}", self.address)
    }
}
