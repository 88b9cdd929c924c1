//! A chart of ratios, as SVG.

use std::fmt::Write;

use crate::report::{Line, round};

const LEFT: f64 = 350.0;
const WIDTH: f64 = 360.0;
const TOP: usize = 44;
const PITCH: usize = 22;
/// A longer bar is cut short, so that it does not squeeze the others.
const LONGEST: f64 = 6.0;

/// A bar for each labelled line, with a whisker for its spread. A bar is grey unless all its spread is a gain.
pub fn draw(title: &str, bars: &[(&str, &Line)]) -> String {
    let most = bars.iter().map(|(_, line)| line.high).fold(1.0, f64::max).min(LONGEST);
    let (x, bottom) =
        (|times: f64| LEFT + WIDTH * times.min(most) / most, TOP + PITCH * bars.len());
    let mut body = String::new();
    for (number, (label, line)) in bars.iter().enumerate() {
        let label = label.replace('`', "").replace('&', "&amp;").replace('<', "&lt;");
        let top = TOP + PITCH * number;
        let (middle, base, end) = (top + 8, top + 13, LEFT - 8.0);
        let colour = if line.low > 1.05 { "#1f6feb" } else { "#aaa" };
        let (width, low, high) = (x(line.times) - LEFT, x(line.low), x(line.high));
        let _ = writeln!(
            body,
            r##"<text x="{end}" y="{base}" text-anchor="end">{label}</text><rect x="{LEFT}" y="{top}" width="{width:.0}" height="16" fill="{colour}"/><path d="M{low:.0} {middle}H{high:.0}" stroke="#000"/><text x="{:.0}" y="{base}">{}×</text>"##,
            high.max(x(1.0)) + 6.0,
            round(line.times),
        );
    }
    let (stock, height) = (x(1.0), bottom + 26);
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="770" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="#fff"/>
<text x="385" y="24" text-anchor="middle" font-weight="bold">{title}</text>
{body}<path d="M{stock:.0} {}V{bottom}" stroke="#000" stroke-dasharray="3"/>
<text x="{stock:.0}" y="{}" text-anchor="middle">stock</text>
</svg>
"##,
        TOP - 6,
        bottom + 15,
    )
}
