//! Line plots, laid out for an SVG of 900 by 240.

use super::span_of_time;

const LEFT: f64 = 56.0;
const RIGHT: f64 = 880.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 214.0;
/// Okabe and Ito's, which people with any kind of colour vision can tell apart.
const COLOURS: [&str; 7] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#999999"];

pub struct Plot {
    pub title: &'static str,
    pub lines: Vec<Line>,
    pub x_ticks: Vec<Tick>,
    pub y_ticks: Vec<Tick>,
    pub marks: Vec<Mark>,
}

pub struct Line {
    pub label: String,
    pub colour: &'static str,
    pub points: String,
}

pub struct Tick {
    pub at: f64,
    pub label: String,
}

/// A fault on the time axis.
pub struct Mark {
    pub x: f64,
    pub width: f64,
    pub label: String,
}

#[derive(Clone, Copy)]
pub enum Axis {
    /// Seconds, up to these.
    Time(f64),
    /// Seconds from a millisecond up to these, by their logarithm.
    LogTime(f64),
    Fraction,
    Count(f64),
}

impl Axis {
    /// From 0 to 1.
    fn place(self, value: f64) -> f64 {
        let place = match self {
            Self::Time(most) | Self::Count(most) => value / most.max(1.0),
            Self::LogTime(most) => (value * 1e3).max(1.0).ln() / (most * 1e3).max(1e3).ln(),
            Self::Fraction => value,
        };
        place.clamp(0.0, 1.0)
    }

    fn ticks(self) -> Vec<(f64, String)> {
        let multiples = |most: f64, unit: f64| {
            let steps = (0..12).flat_map(|power| [1.0, 2.0, 5.0].map(|step| step * unit * 10_f64.powi(power)));
            let step = steps.into_iter().find(|step| most / step <= 7.0).unwrap_or(most);
            (0..=7).map(move |count| f64::from(count) * step).filter(move |value| *value <= most.max(1.0))
        };
        match self {
            Self::Time(most) => {
                let (unit, name) = [(86_400.0, "d"), (3600.0, "h"), (60.0, "min")]
                    .into_iter()
                    .find(|(unit, _)| most >= 3.0 * unit)
                    .unwrap_or((1.0, "s"));
                multiples(most, unit).map(|value| (value, format!("{} {name}", value / unit))).collect()
            }
            Self::LogTime(most) => {
                let marks = [0.001, 0.01, 0.1, 1.0, 10.0, 60.0, 600.0, 3600.0, 21_600.0, 172_800.0, 2_592_000.0];
                marks
                    .into_iter()
                    .filter(|value| *value <= most.max(1.0))
                    .map(|value| (value, span_of_time(value)))
                    .collect()
            }
            Self::Fraction => [0.0, 0.25, 0.5, 0.75, 1.0].map(|value| (value, format!("{}%", value * 100.0))).into(),
            Self::Count(most) => multiples(most, 1.0).map(|value| (value, value.to_string())).collect(),
        }
    }

    fn x(self, value: f64) -> f64 {
        tenths(LEFT + self.place(value) * (RIGHT - LEFT))
    }

    fn y(self, value: f64) -> f64 {
        tenths(BOTTOM - self.place(value) * (BOTTOM - TOP))
    }
}

fn tenths(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}

impl Plot {
    pub fn new(
        title: &'static str,
        x: Axis,
        y: Axis,
        lines: impl IntoIterator<Item = (String, Vec<(f64, f64)>)>,
    ) -> Self {
        let line = |((label, points), colour): ((String, Vec<(f64, f64)>), _)| Line {
            label,
            colour,
            points: points.into_iter().map(|(across, up)| format!("{},{} ", x.x(across), y.y(up))).collect(),
        };
        Self {
            title,
            lines: lines.into_iter().zip(COLOURS.into_iter().cycle()).map(line).collect(),
            x_ticks: x.ticks().into_iter().map(|(value, label)| Tick { at: x.x(value), label }).collect(),
            y_ticks: y.ticks().into_iter().map(|(value, label)| Tick { at: y.y(value), label }).collect(),
            marks: Vec::new(),
        }
    }

    /// Each mark has its start and length in seconds.
    pub fn marked(self, x: Axis, marks: impl Iterator<Item = (f64, f64, String)>) -> Self {
        let mark = |(start, length, label)| Mark {
            x: x.x(start),
            width: tenths(x.x(start + length) - x.x(start)).max(1.5),
            label,
        };
        Self { marks: marks.map(mark).collect(), ..self }
    }
}
