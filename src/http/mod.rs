//! The APIs over HTTP.

mod agent;
pub mod allowance;
mod authentication;
mod body;
mod browsers;
mod containers;
pub mod exchange;
mod files;
mod impatient;
pub mod link;
mod maintenance;
mod master;
mod older;
mod redirect;
mod routes;
mod server;
mod system;
mod ui;

pub use server::{serve_agent, serve_master};
