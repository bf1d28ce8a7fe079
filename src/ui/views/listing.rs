//! Searching, sorting and paging, alike for every table.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Query;
use crate::api::ApiError;
use crate::text::natural_order;

const USUAL_ROWS: usize = 50;
const MOST_ROWS: usize = 500;
const MOST_WORDS: usize = 16;

pub trait Row {
    /// How rows are sorted if nobody says.
    const ORDER: &'static str;

    /// A word by which rows are counted and filtered.
    fn state(&self) -> &'static str;
    /// Passes on each text in which a search looks.
    fn texts(&self, look_in: &mut impl FnMut(&str));
    /// `None` if there is no such column.
    fn key(&self, column: &str) -> Option<Key<'_>>;
    fn to_json(&self) -> Value;
}

pub enum Key<'a> {
    Number(f64),
    Text(&'a str),
}

impl Key<'_> {
    fn order(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Number(own), Self::Number(other)) => own.total_cmp(other),
            (Self::Text(own), Self::Text(other)) => natural_order(own, other),
            _ => Ordering::Equal,
        }
    }
}

/// One page of the rows that fit the query, with how many fit it, and how many in each state fit its words.
pub fn page<R: Row>(rows: impl Iterator<Item = R>, query: &Query) -> Result<Value, ApiError> {
    let (mut search, mut states) = (Search::new(&query.search)?, BTreeMap::<_, usize>::new());
    let wanted: Vec<_> = query.state.split(',').filter(|state| !state.is_empty()).collect();
    let found = rows.filter(|row| search.finds(row)).inspect(|row| *states.entry(row.state()).or_default() += 1);
    let rows: Vec<_> = found.filter(|row| wanted.is_empty() || wanted.contains(&row.state())).collect();

    let sort = if query.sort.is_empty() { R::ORDER } else { &query.sort };
    let (column, is_descending) = sort.strip_prefix('-').map_or((sort, false), |column| (column, true));
    let keys = rows.iter().enumerate().map(|(place, row)| Some((row.key(column)?, place)));
    let mut keys: Vec<_> =
        keys.collect::<Option<_>>().ok_or_else(|| ApiError::invalid(format!("there is no column {column:?}")))?;
    let order = |(a, place_of_a): &(Key, usize), (b, place_of_b): &(Key, usize)| {
        if is_descending { b.order(a) } else { a.order(b) }.then(place_of_a.cmp(place_of_b))
    };

    let limit = query.limit.unwrap_or(USUAL_ROWS).clamp(1, MOST_ROWS);
    // The last page stands in for one that is no longer there.
    let offset = if query.offset < rows.len() { query.offset } else { rows.len().saturating_sub(1) / limit * limit };
    if offset + limit < keys.len() {
        keys.select_nth_unstable_by(offset + limit, order);
        keys.truncate(offset + limit);
    }
    keys.sort_unstable_by(order);
    let shown: Value = keys[offset..].iter().map(|(_, place)| rows[*place].to_json()).collect();
    Ok(json!({"rows": shown, "count": rows.len(), "states": states, "sort": sort, "offset": offset, "limit": limit}))
}

struct Search {
    words: Vec<String>,
    /// Used again for each row.
    text: String,
}

impl Search {
    fn new(words: &str) -> Result<Self, ApiError> {
        let words: Vec<_> = words.split_whitespace().take(MOST_WORDS + 1).map(str::to_lowercase).collect();
        if words.len() > MOST_WORDS {
            return Err(ApiError::invalid(format!("a search has at most {MOST_WORDS} words")));
        }
        Ok(Self { words, text: String::new() })
    }

    fn finds(&mut self, row: &impl Row) -> bool {
        if self.words.is_empty() {
            return true;
        }
        self.text.clear();
        row.texts(&mut |part| self.text.extend([part, "\n"]));
        if self.text.is_ascii() {
            self.text.make_ascii_lowercase()
        } else {
            self.text = self.text.to_lowercase()
        }
        self.words.iter().all(|word| self.text.contains(word))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Numbered(u32, String);

    impl Row for Numbered {
        const ORDER: &'static str = "name";

        fn state(&self) -> &'static str {
            if self.0.is_multiple_of(2) { "even" } else { "odd" }
        }

        fn texts(&self, look_in: &mut impl FnMut(&str)) {
            look_in(&self.1);
        }

        fn key(&self, column: &str) -> Option<Key<'_>> {
            match column {
                "name" => Some(Key::Text(&self.1)),
                "tens" => Some(Key::Number((self.0 / 10).into())),
                _ => None,
            }
        }

        fn to_json(&self) -> Value {
            self.0.into()
        }
    }

    fn ask(query: Value) -> Result<Value, ApiError> {
        let rows = (0..1000).rev().map(|number| Numbered(number, format!("Äpfel.{number}")));
        page(rows, &serde_json::from_value(query).unwrap())
    }

    #[test]
    fn rows_are_found_counted_sorted_and_paged() {
        let rows = |query| ask(query).unwrap()["rows"].take();
        assert_eq!(rows(json!({"offset": 9, "limit": 3})), json!([9, 10, 11]));
        assert_eq!(rows(json!({"sort": "-tens", "offset": 9, "limit": 3})), json!([990, 989, 988]));
        assert_eq!(rows(json!({"offset": usize::MAX, "limit": 3})), json!([999]));
        assert_eq!(rows(json!({"search": "pears", "offset": 50})), json!([]));
        assert_eq!(rows(json!({"limit": usize::MAX})).as_array().unwrap().len(), MOST_ROWS);

        let found = ask(json!({"search": " .99  äPFEL", "state": "even", "limit": 2})).unwrap();
        assert_eq!((&found["rows"], &found["count"]), (&json!([990, 992]), &json!(5)));
        assert_eq!(found["states"], json!({"even": 5, "odd": 6}));
        assert!(ask(json!({"sort": "colour"})).is_err() && ask(json!({"search": "a ".repeat(17)})).is_err());
    }
}
