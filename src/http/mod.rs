//! The APIs over HTTP.

mod agent;
mod containers;
mod exchange;
mod late_end;
pub mod link;
mod master;
mod routes;
mod server;
mod system;

pub use server::{serve_agent, serve_master};
