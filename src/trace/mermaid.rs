//! A trace as a Mermaid sequence diagram.

use process::{Map, Set};

use super::{SpanRecord, brief};

pub fn render(spans: &[SpanRecord]) -> String {
    let actors: Set<_> = std::iter::once("client").chain(spans.iter().map(|span| span.actor.as_str())).collect();
    let place = |actor: &str| actors.get_index_of(actor).unwrap_or(0);
    let senders: Map<_, _> = spans.iter().map(|span| (&span.span_id, place(&span.actor))).collect();
    let participants =
        actors.iter().enumerate().map(|(place, actor)| format!("    participant a{place} as {}", escaped(actor)));
    let arrows = spans.iter().map(|span| {
        let to = place(&span.actor);
        // What has no cause here came from a scheduler, whose calls are in capitals, or from the actor's own timer.
        let uncaused = if span.name.contains(char::is_lowercase) || span.name.starts_with("TASK_") { to } else { 0 };
        let from = span.parent_id.as_ref().and_then(|parent| senders.get(parent)).copied().unwrap_or(uncaused);
        let (arrow, trouble) = span.trouble().map_or(("->>", String::new()), |trouble| ("-x", format!(", {trouble}")));
        format!(
            "    a{from}{arrow}a{to}: {}",
            escaped(&format!("{} ({}{trouble})", span.name, brief(span.duration_ns as f64)))
        )
    });
    std::iter::once("sequenceDiagram".to_owned()).chain(participants).chain(arrows).collect::<Vec<_>>().join("\n")
}

/// Mermaid gives meaning to much punctuation, and reads `#59;` as the character of that number.
fn escaped(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || " _.,/()".contains(c);
    text.chars().map(|c| if is_plain(c) { c.to_string() } else { format!("#{};", u32::from(c)) }).collect()
}
