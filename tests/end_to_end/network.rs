//! CNI networks with the real plugins, and the check of ports.

use std::fs;

use mesolith::client::v1::task_status::Reason;
use mesolith::client::v1::{TaskState, TaskStatus};
use serde_json::{Value, json};

use crate::confined::{Confined, GATE, container, leave_the_host, scalar, shell, task};
use crate::rig::{http, until};

const PLUGINS: &str = "--network_cni_plugins_dir=/usr/lib/cni";
const LEASES: &str = "/run/leases";

/// An agent with the networks `front` and `back`, each a bridge.
async fn bridged() -> Confined {
    leave_the_host();
    fs::create_dir("/run/networks").unwrap();
    for (number, name) in ["front", "back"].into_iter().enumerate() {
        let addresses = json!({"type": "host-local", "subnet": format!("10.88.{number}.0/24"), "dataDir": LEASES});
        let network = json!({"cniVersion": "1.0.0", "name": name, "type": "bridge", "bridge": name, "isGateway": true,
            "ipMasq": true, "ipam": addresses});
        fs::write(format!("/run/networks/{name}.conf"), network.to_string()).unwrap();
    }
    let dns = json!({"mesos": [{"network_mode": "CNI", "dns": {"nameservers": ["10.88.0.1"], "search": ["test"]}}]});
    let flags = [PLUGINS, "--network_cni_config_dir=/run/networks", &format!("--default_container_dns={dns}")];
    Confined::start_here("filesystem/linux", &flags).await
}

fn addresses(status: &TaskStatus) -> Vec<(&str, &str)> {
    let networks = &status.container_status.as_ref().unwrap().network_infos;
    networks.iter().map(|network| (network.name(), network.ip_addresses[0].ip_address())).collect()
}

fn assert_nothing_is_left(host: &Confined) {
    let left =
        format!("find {LEASES} -name '10.*'; ip -o link show type veth; iptables -t nat -S | grep 10.88 || true");
    assert_eq!((shell(&left), host.mounts()), (String::new(), Vec::new()));
    assert_eq!(host.cluster.path("agent/meta/cni").read_dir().unwrap().count(), 0);
}

#[tokio::test]
#[ignore = "needs root, CNI plugins, iptables and busybox"]
async fn a_task_is_reached_at_its_address_and_its_mapped_port_until_it_ends() {
    let mut host = bridged().await;
    let front = json!({"name": "front", "port_mappings": [{"host_port": 31080, "container_port": 80}]});
    let back = json!({"name": "back", "ip_addresses": [{"ip_address": "10.88.1.77"}]});
    let mut more = container(json!({"network_infos": [front, back], "hostname": "web"}));
    more["health_check"] = json!({"type": "TCP", "tcp": {"port": 80}, "delay_seconds": 0, "interval_seconds": 0.1});
    let line = format!("(hostname; grep web /etc/hosts; cat /etc/resolv.conf) >index.html; busybox httpd; {GATE}");
    host.launch(&[task("t", &line, more)]).await;
    let expected = [("front", "10.88.0.2"), ("back", "10.88.1.77")];
    assert_eq!(addresses(&host.framework.status(|state| state == TaskState::TaskStarting).await), expected);
    while !host.framework.status(|_| true).await.healthy() {}

    host.restart_agent();
    for address in ["10.88.0.2", "10.88.1.77", "10.88.0.1:31080"] {
        let page = http().get(format!("http://{address}/")).send().await.unwrap().text().await.unwrap();
        assert_eq!(page, "web\n10.88.0.2 web\n10.88.1.77 web\nnameserver 10.88.0.1\nsearch test\n", "{address}");
    }
    assert!(host.statistics().await["net_tx_bytes"].as_u64() > Some(300));
    // Leaving a network does not depend on its file.
    fs::remove_dir_all("/run/networks").unwrap();
    host.release("t");
    let end = host.ended().await;
    assert_eq!((end.message(), addresses(&end)), ("Command exited with status 0", expected.into()));
    assert_nothing_is_left(&host);
}

#[tokio::test]
#[ignore = "needs root, CNI plugins, iptables and busybox"]
async fn the_tasks_of_a_group_are_on_their_executors_network() {
    let mut host = bridged().await;
    let server = task("server", &format!("hostname >index.html; busybox httpd -p 127.0.0.1:80; {GATE}"), json!({}));
    let fetch = "until busybox wget -qO- 127.0.0.1; do sleep 0.05; done; echo $MESOS_CONTAINER_IP; cat /etc/hostname";
    let pod = container(json!({"network_infos": [{"name": "front"}], "hostname": "pod"}));
    host.launch_group(pod, &[server, task("client", fetch, json!({}))]).await;
    assert_eq!(addresses(&host.ended().await), [("front", "10.88.0.2")]);
    assert_eq!(host.printed("client"), "pod 10.88.0.2 pod");
    host.release("server");
    host.finished("server").await;
    until(async || host.root.cgroups().is_empty().then_some(())).await;
    assert_nothing_is_left(&host);
}

#[tokio::test]
#[ignore = "needs root, CNI plugins and iptables"]
async fn a_launch_that_fails_half_way_leaves_the_networks_that_it_had_joined() {
    let mut host = bridged().await;
    let on = |networks: Value| container(json!({"network_infos": networks}));
    assert!(host.refusal("unknown", on(json!([{"name": "side"}]))).await.contains(r#"network "side": it is not in"#));
    let astray = json!([{"name": "front"}, {"name": "back", "ip_addresses": [{"ip_address": "10.99.0.1"}]}]);
    let message = host.refusal("astray", on(astray)).await;
    assert!(
        message.contains(r#"ADD of plugin bridge failed on network "back""#) && message.contains("10.99.0.1"),
        "{message}"
    );
    assert_nothing_is_left(&host);
}

#[tokio::test]
#[ignore = "needs root and busybox"]
async fn a_task_that_listens_on_a_port_that_is_not_its_own_is_ended() {
    let flags = ["--enforce_container_ports", "--check_agent_port_range_only", "--container_ports_watch_interval=10ms"];
    let mut host = Confined::start("network/ports", &flags).await;
    let ports = json!({"name": "ports", "type": "RANGES", "ranges": {"range": [{"begin": 31000, "end": 31000}]}});
    let line =
        format!("busybox httpd -p 31000; busybox httpd -p 80; echo up; {GATE}; busybox httpd -p 31001; sleep 600");
    host.launch(&[task("t", &line, json!({"resources": [scalar("cpus", 0.1), scalar("mem", 32.0), ports]}))]).await;
    host.framework.running().await;
    host.first_words("t").await;
    host.restart_agent();
    host.release("t");
    let status = host.ended().await;
    assert_eq!((status.state(), status.reason()), (TaskState::TaskFailed, Reason::ContainerLimitation));
    assert!(status.message().ends_with("is listening on unallocated port(s): [31001-31001]"), "{}", status.message());
}
