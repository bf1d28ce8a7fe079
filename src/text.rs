//! Text as people read and type it.

/// Rows of cells, lined up. Each line ends with a line break.
pub fn columns(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows: Vec<Vec<String>> = rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let line =
        |row: &Vec<String>| row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>();
    rows.iter().map(|row| format!("{}\n", line(row).trim_end())).collect()
}

/// As people sort: `web.2` comes before `web.10`.
pub fn natural_order(a: &str, b: &str) -> std::cmp::Ordering {
    let (a, b) = (a.as_bytes(), b.as_bytes());
    let alike = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let [digits_of_a, digits_of_b] = [a, b].map(|text| text[alike..].iter().take_while(|c| c.is_ascii_digit()).count());
    let is_in_number = a[..alike].last().is_some_and(u8::is_ascii_digit) || digits_of_a.min(digits_of_b) > 0;
    let by_length = if is_in_number { digits_of_a.cmp(&digits_of_b) } else { std::cmp::Ordering::Equal };
    by_length.then_with(|| a[alike..].cmp(&b[alike..]))
}

/// Those of `all` that somebody who typed `wanted` could mean. `names` gives the id and the name of each.
///
/// A whole id wins over a name, and that over the start or the end of an id. The end counts because the ids that one
/// master gives out all start alike.
pub fn meant_by<T>(wanted: &str, mut all: Vec<T>, names: impl Fn(&T) -> (&str, &str)) -> Vec<T> {
    let rank = |each: &T| {
        let (id, name) = names(each);
        [id == wanted, name == wanted, id.starts_with(wanted) || id.ends_with(wanted)].into_iter().position(|fits| fits)
    };
    // An unset variable in a script must not pick the only one that there is.
    let best = all.iter().filter_map(rank).min().filter(|_| !wanted.is_empty());
    all.retain(|each| best.is_some() && rank(each) == best);
    all
}

/// Names come from users, and must not be able to steer a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// Writes to standard output. Unlike `println!`, it does not panic when the reader has gone.
pub fn print_line(text: impl std::fmt::Display) -> std::io::Result<()> {
    use std::io::Write;
    writeln!(std::io::stdout(), "{text}")
}

/// clap's complaint and tips, without the usage that it puts after them.
pub fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let paragraphs = text
        .trim_start_matches("error: ")
        .split("\n\n")
        .take_while(|part| !part.starts_with("Usage:") && !part.starts_with("For more"));
    paragraphs.map(|part| part.split_whitespace().collect::<Vec<_>>().join(" ")).collect::<Vec<_>>().join("; ")
}

/// Seconds in the unit that people would use.
pub fn span_of_time(seconds: f64) -> String {
    let (scale, unit) = match seconds {
        ..1.0 => (1e-3, "ms"),
        ..120.0 => (1.0, "s"),
        ..7200.0 => (60.0, "min"),
        ..172_800.0 => (3600.0, "h"),
        _ => (86_400.0, "d"),
    };
    format!("{} {unit}", (seconds / scale * 10.0).round() / 10.0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn numbers_in_names_are_in_order() {
        let names = ["", "a", "a1", "a1-x", "a1x", "a2", "a10", "a10.9", "a10.11", "a12", "b"];
        assert!(names.windows(2).all(|pair| natural_order(pair[0], pair[1]).is_lt()));
    }

    proptest! {
        /// Sorting panics on an order that is not total.
        #[test]
        fn the_natural_order_is_total(names in prop::array::uniform3("[0-2a.]{0,4}")) {
            let [a, b, c] = &names;
            prop_assert_eq!(natural_order(a, b), natural_order(b, a).reverse());
            prop_assert!(natural_order(a, b).is_gt() || natural_order(b, c).is_gt() || natural_order(a, c).is_le());
        }
    }
}
