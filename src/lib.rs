//! mesolith is a cluster manager that speaks the APIs of Apache Mesos.
//!
//! As a library it offers [`client`], with which to write a framework in Rust, and [`sim`], in which to test one.

mod api;
mod cli;
pub mod client;
mod daemon;
mod hollow;
mod http;
mod libprocess;
#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod parsers;
mod security;
pub mod sim;
mod text;
mod trace;
mod ui;

/// The `mesolith` command. It is public only so that the binary can call it.
#[doc(hidden)]
pub fn main() -> std::process::ExitCode {
    // Before anything else is set up, because a supervisor has to stay small.
    if std::env::args_os().next().is_some_and(|name| name == containerizer::supervisor::NAME) {
        return containerizer::supervisor::main();
    }
    if std::env::args_os().next().is_some_and(|name| name == fetcher::helper::NAME) {
        return fetcher::helper::main();
    }
    cli::main()
}
