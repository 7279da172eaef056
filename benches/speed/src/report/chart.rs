//! The README's chart: the main rows, each as a pair of bars.

use crate::row::Row;

const CHARTED: [&str; 9] = [
    "app.hit",
    "core.hit-lua",
    "core.reload",
    "core.lock",
    "core.serial",
    "filter.bloom-lookup",
    "filter.bloom-add",
    "filter.bloom-load",
    "filter.cuckoo-lookup",
];

const WIDTH: usize = 760;
const TOP: usize = 62;
const ROW_HEIGHT: usize = 44;
const BARS_LEFT: f64 = 230.0;
const LONGEST_BAR: f64 = 320.0;
const OURS: &str = "#0b7a75";
const THEIRS: &str = "#b4bcc4";

pub fn render(rows: &[Row]) -> String {
    let charted = CHARTED
        .iter()
        .filter_map(|name| rows.iter().find(|row| row.name == *name));
    let pairs: Vec<_> = charted
        .zip((TOP..).step_by(ROW_HEIGHT))
        .filter_map(pair)
        .collect();
    let height = TOP + pairs.len() * ROW_HEIGHT;
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%" height="100%" rx="6" fill="#fff"/>
<text x="16" y="26" font-size="16" font-weight="bold">Server CPU time for one operation or item</text>
<text x="16" y="45" fill="#59636e">Shorter is better. Each pair has its own scale.</text>
{}</svg>
"##,
        pairs.concat()
    )
}

fn pair((row, top): (&Row, usize)) -> Option<String> {
    let (peer, theirs) = row.peer.as_ref()?;
    let bar = |top: usize, figure: f64, colour: &str, name: &str| {
        let length = LONGEST_BAR * figure / row.ours.max(*theirs);
        let (x, y, figure) = (BARS_LEFT + length + 6.0, top + 12, row.unit.text(figure));
        format!(
            r#"<rect x="{BARS_LEFT}" y="{top}" width="{length:.0}" height="15" fill="{colour}"/><text x="{x:.0}" y="{y}">{figure}, {name}</text>"#
        )
    };
    Some(format!(
        "<text x=\"16\" y=\"{}\">{}</text><text x=\"16\" y=\"{}\" font-weight=\"bold\">{}</text>\n{}\n{}\n",
        top + 12,
        row.work,
        top + 29,
        row.ratio_text(),
        bar(top, row.ours, OURS, "cacheguard"),
        bar(top + 17, *theirs, THEIRS, &peer.replace('`', "")),
    ))
}
