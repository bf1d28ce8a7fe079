//! Which of a daemon's spans tell the story of one task.

use process::{Map, Set};

use super::{Query, SpanRecord};

/// Those about the task or its containers, what led to them, and what any of these set off that is about no other
/// task. Each is given the ids of its task, though its own message may have named only the container.
pub fn select(spans: Vec<SpanRecord>, query: &Query) -> Vec<SpanRecord> {
    let Some(task) = query.task.as_deref() else { return spans };
    let names_task = |span: &&SpanRecord| {
        span.id("task") == Some(task) && query.framework.as_deref().is_none_or(|id| span.id("framework") == Some(id))
    };
    let owners: Map<_, _> =
        spans.iter().filter(names_task).filter_map(|span| Some((span.id("container")?, span))).collect();
    let owner_of = |span: &SpanRecord| span.id("container").and_then(|container| owners.get(container)).copied();
    let by_id: Map<_, _> = spans.iter().map(|span| (span.span_id.as_str(), span)).collect();
    let parent_of = |span: &SpanRecord| by_id.get(span.parent_id.as_deref()?).copied();

    let mut story = Set::default();
    for span in spans.iter().filter(|span| names_task(span) || owner_of(span).is_some()) {
        let _ =
            std::iter::successors(Some(span), |span| parent_of(span)).all(|span| story.insert(span.span_id.as_str()));
    }
    let is_side_effect = |span: &SpanRecord| {
        span.id("task").or(span.id("container")).is_none()
            && span.parent_id.as_deref().is_some_and(|parent| story.contains(parent))
    };
    let with_ids = |span: &SpanRecord| {
        let mut ids = owner_of(span).map(|owner| owner.ids.clone()).unwrap_or_default();
        ids.extend(span.ids.clone());
        SpanRecord { ids, ..span.clone() }
    };
    spans.iter().filter(|span| story.contains(span.span_id.as_str()) || is_side_effect(span)).map(with_ids).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_shares_its_accept_but_nothing_else_with_another() {
        let span = |id: &str, parent: &str, ids: &[(&str, &str)]| SpanRecord {
            span_id: id.to_owned(),
            parent_id: Some(parent.to_owned()),
            ids: ids.iter().map(|(key, id)| ((*key).to_owned(), (*id).to_owned())).collect(),
            ..SpanRecord::default()
        };
        let spans = vec![
            span("accept", "", &[]),
            span("booking", "accept", &[]),
            span("round", "booking", &[]),
            span("mine", "accept", &[("task", "t"), ("container", "c")]),
            span("other", "accept", &[("task", "u")]),
            span("cleanup", "", &[("container", "c")]),
        ];
        let story = select(spans, &Query { task: Some("t".to_owned()), framework: None });
        assert_eq!(
            story.iter().map(|span| span.span_id.as_str()).collect::<Vec<_>>(),
            ["accept", "booking", "mine", "cleanup"]
        );
        assert_eq!(story[3].id("task"), Some("t"));
    }
}
