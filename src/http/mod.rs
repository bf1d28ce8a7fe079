//! The APIs over HTTP.

mod agent;
mod containers;
mod exchange;
pub mod link;
mod master;
mod routes;
mod server;
mod system;

pub use server::{serve_agent, serve_master};
