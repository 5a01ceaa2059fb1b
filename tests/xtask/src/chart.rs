//! Draws the chart of the performance page from that page's own tables, so the two cannot disagree.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};

const PAGE: &str = "docs/design/performance.md";
const CHART: &str = "docs/design/speed.svg";

/// A label, the start of a row, the columns with speed-ups, and a column that they are divided by.
const BARS: [(&str, &str, &[usize], Option<usize>); 20] = [
    ("stats, against NumPy", "`stats` | NumPy", &[3], None),
    ("smooth, against SciPy", "`smooth --sigma 2` | SciPy", &[3], None),
    ("label, against cc3d", "`label`, ", &[3], None),
    ("median, against DIPlib", "`median --size 3` | DIPlib", &[3], None),
    ("distance, against DIPlib", "`distance` | DIPlib", &[3], None),
    ("watershed, against DIPlib", "`watershed` | DIPlib", &[3], None),
    ("measure, against DIPlib", "`measure --intensity` | DIPlib", &[3], None),
    ("Small halos, against DIY", "halo-small", &[1, 2], None),
    ("All-to-all, against DIY", "all-to-all", &[1, 2], None),
    ("Work without rounds, against DIY", "iexchange", &[1, 2], None),
    ("Out of core, against DIY", "out-of-core", &[1, 2], None),
    ("Swap-reduce, against DIY", "swap-reduce", &[1, 2], None),
    ("Large halos, against DIY", "halo-large", &[1, 2], None),
    ("4 KiB writes, against Subfiling", "Write 4 KiB | Memory", &[2], None),
    ("4 KiB reads, against Subfiling", "Read 4 KiB | Memory", &[2], None),
    ("16 MiB writes, against Subfiling", "Write 16 MiB | Memory", &[2], None),
    ("fuse, against h5fuse", "1 MiB stripes", &[3], Some(2)),
    ("64 MiB broadcast, against Open MPI", "`xcast` of 64 MiB", &[2], Some(3)),
    ("Barrier, against Open MPI", "Barrier | 2", &[2], Some(3)),
    ("Allgather, against Open MPI", "Allgather of 64 B", &[2], Some(3)),
];

pub(crate) fn write() -> Result<()> {
    Ok(std::fs::write(CHART, draw()?)?)
}

pub(crate) fn check() -> Result<()> {
    ensure!(std::fs::read_to_string(CHART)? == draw()?, "run `cargo xtask chart`");
    Ok(())
}

/// Returns the least and the greatest number in some cells of the rows that start so.
fn span(page: &str, start: &str, columns: &[usize]) -> Option<[f64; 2]> {
    let rows = page.lines().filter_map(|line| line.strip_prefix("| "));
    let cells =
        rows.filter(|row| row.starts_with(start)).flat_map(|row| row.split('|').enumerate());
    let words = cells.filter(|cell| columns.contains(&cell.0)).flat_map(|cell| cell.1.split(' '));
    let numbers = words.filter_map(|word| word.replace([',', '*'], "").parse().ok());
    Some([numbers.clone().reduce(f64::min)?, numbers.reduce(f64::max)?])
}

fn draw() -> Result<String> {
    let page = std::fs::read_to_string(PAGE)?;
    let x = |ratio: f64| (370.0 + 200.0 * ratio.log10()).round();
    let bottom = 36 + 22 * BARS.len();
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='800' height='{}' font-family='sans-serif' \
         font-size='13'>\n<rect width='100%' height='100%' fill='white'/>\n\
         <text x='10' y='20' font-weight='bold'>Gabion's speed as a multiple of its \
         peer's</text>\n",
        bottom + 26
    );
    for ratio in [0.3, 1.0, 3.0, 10.0, 30.0, 100.0] {
        let x = x(ratio);
        let colour = if ratio == 1.0 { "black" } else { "#ddd" };
        writeln!(svg, "<path d='M{x} 32V{bottom}' stroke='{colour}'/>")?;
        writeln!(svg, "<text x='{x}' y='{}' text-anchor='middle'>{ratio}</text>", bottom + 16)?;
    }
    for ((label, start, columns, divisor), y) in BARS.into_iter().zip((36..).step_by(22)) {
        let read = |columns| span(&page, start, columns).with_context(|| format!("no {start}"));
        let divisor = if divisor.is_some() { read(divisor.as_slice())?[0] } else { 1.0 };
        writeln!(svg, "<text x='10' y='{}'>{label}</text>", y + 13)?;
        // A range shows as a dark bar to its worst case, and a pale one to its best.
        for ratio in read(columns)?.map(|number| number / divisor) {
            let from = x(1.0);
            let to = x(ratio);
            let colour = if ratio < 1.0 { "#c44" } else { "#148" };
            writeln!(
                svg,
                "<path d='M{from} {y}H{to}v16H{from}z' fill='{colour}' fill-opacity='0.55'/>"
            )?;
        }
    }
    Ok(svg + "</svg>\n")
}
