//! Time against size, as one small SVG of six panels with logarithmic axes.

use super::jobs::{MPI, OSHMEM, OURS, SIZED_CASES};
use super::samples::Samples;
use super::tables::size;

/// Dashes tell the lines apart where colours do not.
const LINES: [(&str, &str); 3] = [
    (OSHMEM, r##"stroke="#d55e00" stroke-dasharray="5 2""##),
    (MPI, r##"stroke="#009e73" stroke-dasharray="2 2""##),
    (OURS, r##"stroke="#0072b2""##),
];
const LARGEST_POWER: u32 = 28;
const TIMES: [&str; 4] = ["1 ns", "1 µs", "1 ms", "1 s"];
const COLUMNS: usize = 3;
/// Of a panel's axes, and from one panel to the next.
const AXES: (f64, f64) = (224.0, 162.0);
const PITCH: (usize, usize) = (290, 215);

fn x(bytes: usize) -> f64 {
    (bytes as f64).log2() / f64::from(LARGEST_POWER) * AXES.0
}

fn y(nanoseconds: f64) -> f64 {
    (1.0 - nanoseconds.log10() / 9.0) * AXES.1
}

fn grid() -> String {
    let (width, height) = AXES;
    let level = |(step, label): (usize, &&str)| {
        let y = y(1e3f64.powi(step as i32));
        format!(
            r##"<path d="M0 {y:.0}H{width}" stroke="#ddd"/><text x="-5" y="{:.0}" text-anchor="end">{label}</text>"##,
            y + 4.0
        )
    };
    let upright = |power: u32| {
        let (x, label) = (x(1 << power), size(1 << power));
        format!(
            r##"<path d="M{x:.0} 0V{height}" stroke="#ddd"/><text x="{x:.0}" y="{}" text-anchor="middle">{label}</text>"##,
            height + 14.0
        )
    };
    TIMES.iter().enumerate().map(level).chain([0, 10, 20, LARGEST_POWER].map(upright)).collect()
}

fn line(samples: &Samples, name: &str, (label, style): (&str, &str)) -> String {
    let cases = samples.cases(&[label]).into_iter().filter(|it| it.name == name && it.n_pes == 2);
    let mut points: Vec<_> =
        cases.filter_map(|it| Some((it.bytes?, samples.median(label, it)?))).collect();
    points.sort_by_key(|&(bytes, _)| bytes);
    let points: String =
        points.iter().map(|&(bytes, time)| format!("{:.0},{:.1} ", x(bytes), y(time))).collect();
    format!(r#"<polyline fill="none" stroke-width="2" {style} points="{}"/>"#, points.trim_end())
}

/// The plot, if the sizes have been swept.
pub fn sizes(samples: &Samples) -> Option<String> {
    samples.cases(&[OURS]).iter().find(|case| case.bytes == Some(1 << LARGEST_POWER))?;
    let panel = |(index, name): (usize, &&str)| {
        let (left, top) = (45 + index % COLUMNS * PITCH.0, 50 + index / COLUMNS * PITCH.1);
        let lines = LINES.map(|it| line(samples, name, it)).join("\n");
        format!(
            "<g transform=\"translate({left} {top})\"><text y=\"-8\" font-weight=\"bold\">{name}</text>{}\n{lines}</g>\n",
            grid()
        )
    };
    let key = |(index, (label, style)): (usize, &(&str, &str))| {
        let left = 45 + 110 * index;
        format!(
            "<path d=\"M{left} 14h28\" stroke-width=\"2\" {style}/><text x=\"{}\" y=\"18\">{label}</text>\n",
            left + 34
        )
    };
    let parts: String = LINES
        .iter()
        .rev()
        .enumerate()
        .map(key)
        .chain(SIZED_CASES.iter().enumerate().map(panel))
        .collect();
    let (width, height) =
        (COLUMNS * PITCH.0 + 10, 25 + SIZED_CASES.len().div_ceil(COLUMNS) * PITCH.1);
    Some(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {height}\" font-family=\"sans-serif\" font-size=\"11\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{parts}</svg>\n"
    ))
}
