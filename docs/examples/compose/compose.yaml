# ZooKeeper, three masters and two agents, on a network of their own. `build-images`, beside this file, makes the images.
version: "2.4"

x-master: &master
  image: ${IMAGE_PREFIX:-mesolith}-daemon
  command: [mesolith, master]
  environment:
    MESOS_ZK: zk://zookeeper:2181/mesolith
    MESOS_QUORUM: "2"
    MESOS_WORK_DIR: /var/lib/mesolith/master
    # A follower then redirects to the leader's address, which a browser on this host can reach, and not to its name.
    MESOS_HOSTNAME_LOOKUP: "false"
  # A leader that is deposed exits.
  restart: unless-stopped
  depends_on: [zookeeper]

x-agent: &agent
  image: ${IMAGE_PREFIX:-mesolith}-daemon
  environment:
    MESOS_MASTER: zk://zookeeper:2181/mesolith
    MESOS_WORK_DIR: /var/lib/mesolith/agent
    MESOS_RESOURCES: cpus:2;mem:1024;disk:1024
  restart: unless-stopped
  depends_on: [zookeeper]

services:
  zookeeper:
    image: ${IMAGE_PREFIX:-mesolith}-zookeeper
  master1: *master
  master2: *master
  master3: *master
  agent1:
    <<: *agent
    hostname: agent1
    command: [mesolith, agent, --hostname=agent1]
  agent2:
    <<: *agent
    hostname: agent2
    command: [mesolith, agent, --hostname=agent2]
