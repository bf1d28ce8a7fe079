//! Work that waits for an offer. The oldest that fits goes first, so small tasks pass a large one that does not.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use process::Map;
use protocol::{Quantities, v1};

use super::JobId;
use crate::client::Budget;

/// What a task needs of an agent.
#[derive(Debug)]
pub struct Shape {
    pub needs: Quantities,
    pub models: Vec<String>,
}

impl Shape {
    pub fn fits(&self, free: &Quantities, model: Option<&str>) -> bool {
        free.contains(&self.needs)
            && (self.models.is_empty() || self.models.iter().any(|own| Some(own.as_str()) == model))
    }
}

/// One task's worth of a job or a service. Equal shapes must be the same `Rc`.
#[derive(Clone, Debug)]
pub struct Work {
    pub shape: Rc<Shape>,
    /// `None` for a service.
    pub job: Option<(JobId, Duration)>,
    pub has_ever_started: bool,
}

impl Work {
    pub fn command(&self) -> String {
        self.job.map_or_else(
            || "sleep infinity".to_owned(),
            |(_, time)| format!("sleep {}.{:03}", time.as_secs(), time.subsec_millis()),
        )
    }
}

#[derive(Default)]
pub struct Queue {
    /// Each line has its work with the order of arrival, and is never empty.
    by_shape: Map<*const Shape, VecDeque<(u64, Work)>>,
    arrived: u64,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.by_shape.is_empty()
    }

    pub fn has(&self, shape: &Rc<Shape>) -> bool {
        self.by_shape.contains_key(&Rc::as_ptr(shape))
    }

    /// Returns the work's shape, if nothing of that shape was waiting.
    pub fn push(&mut self, work: Work) -> Option<Rc<Shape>> {
        let new_shape = (!self.has(&work.shape)).then(|| work.shape.clone());
        self.arrived += 1;
        self.by_shape.entry(Rc::as_ptr(&work.shape)).or_default().push_back((self.arrived, work));
        new_shape
    }

    pub fn pop_fitting(&mut self, budget: &mut Budget, model: Option<&str>) -> Option<(Work, Vec<v1::Resource>)> {
        let free = budget.quantities();
        let heads = self.by_shape.values().enumerate().filter_map(|(place, line)| Some((place, line.front()?)));
        let (place, (_, work)) =
            heads.filter(|(_, (_, work))| work.shape.fits(&free, model)).min_by_key(|(_, (order, _))| *order)?;
        let resources = budget.take_quantities(&work.shape.needs)?;
        let (_, work) = self.by_shape[place].pop_front()?;
        if self.by_shape[place].is_empty() {
            self.by_shape.swap_remove_index(place);
        }
        Some((work, resources))
    }
}
