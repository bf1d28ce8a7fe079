//! The binary, on real processes and loopback.

#![allow(clippy::unwrap_used, clippy::disallowed_methods, reason = "these are tests, on the real clock")]

mod authentication;
mod authorization;
mod browser;
mod cgroups;
mod commands;
mod confined;
mod containers;
mod daemons;
mod docker;
mod doctor;
mod engine;
mod ensemble;
#[path = "../../docs/examples/batch/framework.rs"]
mod example;
mod executors;
mod failover;
mod fetcher;
mod formats;
mod gpus;
mod hollow;
mod hollow_agents;
mod images;
mod import;
mod install;
mod isolation;
mod leaks;
mod libprocess;
mod limits;
mod mesos;
mod network;
mod operator;
mod ordeal;
mod recovery;
mod registry;
mod rig;
mod run;
mod sandboxes;
mod secrets;
mod sim;
mod storage;
mod supervisors;
mod tasks;
mod terminal;
mod tls;
mod tracing;
mod ui;
