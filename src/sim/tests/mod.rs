//! Whole clusters, put through one feature at a time.

mod acls;
mod docker;
mod executors;
mod leaks;
mod libprocess;
mod maintenance;
mod outages;
mod reports;
