//! Offers respect quota.
//!
//! A quota can be forced below what is in use, and agents can leave, so it need not always hold. But it must hold after
//! any offer that it bears on, and until the next such jolt.

use process::time::Timestamp;
use protocol::{Resources, Role, Scalar};

use super::Breach;
use super::books::{Books, ensure};

fn unreserved(resources: &Resources, name: &str) -> Scalar {
    resources.filter(|kind| !kind.is_reserved()).amount(name)
}

pub fn check(books: &Books, last_jolt: Timestamp) -> Result<(), Breach> {
    let quotas = &books.master.policy.quotas;
    let fresh_offers = |name| {
        books
            .master
            .offers
            .iter()
            .filter(move |offer| offer.made > last_jolt && !unreserved(&offer.resources, name).is_zero())
    };
    for (role, quota) in quotas {
        for (name, limit) in quota
            .limits
            .iter()
            .filter(|(name, _)| fresh_offers(name.as_str()).any(|offer| offer.holder.role.is_within(role)))
        {
            let consumed = consumed(books, role, name);
            ensure(consumed <= *limit, "no offer passes a limit", || {
                format!("role {role} has {consumed} {name}, and a limit of {limit}")
            })?;
        }
        for (name, guarantee) in quota.guarantees.iter() {
            let has_claim = |own: &Role| {
                quotas.iter().any(|(above, quota)| own.is_within(above) && !quota.guarantees.get(name).is_zero())
            };
            if fresh_offers(name).any(|offer| !has_claim(&offer.holder.role)) {
                let (unmet, free) = (guarantee - consumed(books, role, name), free(books, name));
                ensure(unmet <= free, "guarantees are kept free", || {
                    format!("role {role} lacks {unmet} {name}, and only {free} is free")
                })?;
            }
        }
    }
    Ok(())
}

fn consumed(books: &Books, subtree: &Role, name: &str) -> Scalar {
    let on_agent = |ledger: &allocator::messages::AgentLedger| {
        let holdings = ledger.holdings.iter().filter(|(holder, _)| holder.role.is_within(subtree));
        let held: Scalar =
            holdings.map(|(_, holding)| unreserved(&holding.offered, name) + unreserved(&holding.used, name)).sum();
        held + ledger.total.filter(|kind| kind.reserved_for().is_some_and(|role| role.is_within(subtree))).amount(name)
    };
    books.allocator.agents.values().map(on_agent).sum()
}

fn free(books: &Books, name: &str) -> Scalar {
    books
        .master
        .agents
        .iter()
        .filter(|view| view.active)
        .filter_map(|view| books.allocator.agents.get(&view.id))
        .map(|ledger| unreserved(&ledger.free, name))
        .sum()
}
