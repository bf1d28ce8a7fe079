//! The v0 protocol on real sockets and processes.

mod driver;
mod executors;
mod marathon;
mod tls;

use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use self::driver::Driver;
use crate::rig::{Daemon, mesolith, user};

async fn listen(name: &str) -> Driver {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let pid = format!("{name}@{}", listener.local_addr().unwrap());
    let accept = |listener: TcpListener| async { Some((listener.accept().await.ok()?.0, listener)) };
    Driver::new(pid, futures::stream::unfold(listener, accept))
}

async fn link(driver: &mut Driver, name: &str, daemon: &Daemon) {
    driver.link(&format!("{name}@{}", daemon.address), TcpStream::connect(&daemon.address).await.unwrap());
}

async fn scheduler(master: &Daemon) -> (Driver, Value) {
    let (mut driver, mut info) =
        (listen("scheduler-1").await, json!({"user": user(), "name": "v0", "checkpoint": true}));
    link(&mut driver, "master", master).await;
    driver.register(&mut info).await;
    (driver, info)
}

#[tokio::test]
async fn the_variables_of_libprocess_give_a_daemon_its_pid() {
    // Held on another loopback address, so that the port stays free for the master.
    let reserved = TcpListener::bind("127.0.0.2:0").await.unwrap();
    let port = reserved.local_addr().unwrap().port();
    let mut command = mesolith();
    command.args(["master", "--registry=in_memory"]).env("LIBPROCESS_PORT", port.to_string());
    command.env("LIBPROCESS_ADVERTISE_IP", "127.0.0.3").env("LIBPROCESS_ADVERTISE_PORT", "7");
    let _master = Daemon::start(&mut command, "");

    let mut driver = listen("scheduler-1").await;
    driver.link("master@127.0.0.3:7", TcpStream::connect(("127.0.0.1", port)).await.unwrap());
    driver.subscribe(&json!({"user": "", "name": ""}), false).await;
    assert_eq!(driver.take::<protocol::v0::FrameworkRegisteredMessage>().await["master_info"]["pid"], driver.to);
}

#[tokio::test]
async fn a_master_can_insist_that_a_sender_is_where_its_pid_says() {
    let mut command = mesolith();
    command.args(["master", "--port=0", "--registry=in_memory"]).env("LIBPROCESS_REQUIRE_PEER_ADDRESS_IP_MATCH", "1");
    let master = Daemon::start(&mut command, "");
    let post = crate::rig::http().post(format!("http://{}/master/mesos.scheduler.Call", master.address));
    assert_eq!(post.header("Libprocess-From", "scheduler-1@127.0.0.2:9").send().await.unwrap().status(), 400);
    let (mut driver, mut info) = scheduler(&master).await;
    info["checkpoint"] = json!(false);
    driver.call(&info, "UPDATE_FRAMEWORK", json!({"framework_info": info})).await;
    assert!(driver.error().await.contains("cannot be changed"));
}

#[tokio::test]
async fn acls_and_rate_limits_abort_a_driver() {
    let acls = r#"--acls={"register_frameworks": [{"principals": {"type": "NONE"}, "roles": {"values": ["kept"]}}]}"#;
    let limits = r#"--rate_limits={"aggregate_default_qps": 0.5, "aggregate_default_capacity": 2}"#;
    let master = Daemon::start(mesolith().args(["master", "--port=0", "--registry=in_memory", acls, limits]), "");
    let mut intruder = listen("scheduler-2").await;
    link(&mut intruder, "master", &master).await;
    intruder.subscribe(&json!({"user": "", "name": "", "role": "kept"}), false).await;
    assert!(intruder.error().await.contains("authorized"));

    let (mut driver, info) = scheduler(&master).await;
    for _ in 0..50 {
        driver.call(&info, "REVIVE", Value::Null).await;
    }
    assert!(driver.error().await.contains("capacity(2) exceeded"));
}
