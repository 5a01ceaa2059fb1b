//! Draws the chart of the performance page from that page's own tables, so the two cannot disagree.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};

const PAGE: &str = "docs/design/performance.md";
const CHART: &str = "docs/design/speed.svg";

struct Bar {
    label: &'static str,
    /// The text that starts each table row with this bar's speed-ups.
    row_start: &'static str,
    /// The column of the speed-ups, counted from 0.
    column: usize,
}

const fn bar(label: &'static str, row_start: &'static str, column: usize) -> Bar {
    Bar { label, row_start, column }
}

const BARS: [Bar; 24] = [
    bar("stats, against dask", "`stats` | dask", 3),
    bar("smooth, against DIPlib", "`smooth --sigma 2` | DIPlib", 3),
    bar("label, 6 neighbours, against cc3d", "`label`, 6 neighbours | cc3d", 3),
    bar("label, 26 neighbours, against cc3d", "`label`, 26 neighbours | cc3d", 3),
    bar("median, against DIPlib", "`median --size 3` | DIPlib", 3),
    bar("distance, against DIPlib", "`distance` | DIPlib", 3),
    bar("watershed, against DIPlib", "`watershed` | DIPlib", 3),
    bar("measure, against DIPlib", "`measure --intensity` | DIPlib", 3),
    bar("Small halos, against DIY", "halo-small |", 3),
    bar("All-to-all, against DIY", "all-to-all |", 3),
    bar("Work without rounds, against DIY", "iexchange |", 3),
    bar("Swap-reduce, against DIY", "swap-reduce |", 3),
    bar("Out of core, against DIY", "out-of-core |", 3),
    bar("Large halos, against DIY", "halo-large |", 3),
    bar("4 KiB writes, against Subfiling", "Write 4 KiB |", 2),
    bar("4 KiB writes, against pwrite", "Write 4 KiB |", 3),
    bar("4 KiB writes, against ADIOS2", "32,768 of 4 KiB |", 2),
    bar("16 MiB writes, against Subfiling", "Write 16 MiB |", 2),
    bar("fuse, against h5fuse", "1 MiB stripes |", 2),
    bar("Barrier, against Open MPI", "Barrier |", 3),
    bar("Allgather, against Open MPI", "Allgather of 64 B |", 3),
    bar("8 MiB sum, against Open MPI", "Sum of 8 MiB |", 3),
    bar("64 MiB broadcast, against Open MPI", "`xcast` of 64 MiB |", 3),
    bar("Fence of a launch, against Open MPI", "Fence |", 3),
];

pub(crate) fn write() -> Result<()> {
    Ok(std::fs::write(CHART, draw()?)?)
}

pub(crate) fn check() -> Result<()> {
    ensure!(std::fs::read_to_string(CHART)? == draw()?, "run `cargo xtask chart`");
    Ok(())
}

/// Returns the least and the greatest speed-up that `page` has for `bar`.
fn span(page: &str, bar: &Bar) -> Option<[f64; 2]> {
    let rows = page.lines().filter_map(|line| line.strip_prefix("| "));
    let own_rows = rows.filter(|row| row.starts_with(bar.row_start));
    let cells = own_rows.filter_map(|row| row.split('|').nth(bar.column));
    let numbers = cells.flat_map(|cell| cell.split(' ')).filter_map(|word| word.parse().ok());
    Some([numbers.clone().reduce(f64::min)?, numbers.reduce(f64::max)?])
}

fn draw() -> Result<String> {
    let page = std::fs::read_to_string(PAGE)?;
    let x = |ratio: f64| (400.0 + 180.0 * ratio.log10()).round();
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
    for (bar, y) in BARS.iter().zip((36..).step_by(22)) {
        let label = bar.label;
        let [worst, best] = span(&page, bar).with_context(|| format!("no row for {label:?}"))?;
        writeln!(svg, "<text x='10' y='{}'>{label}</text>", y + 13)?;
        // Both bars are translucent, so the range between their ends is pale.
        for ratio in [worst, best] {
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
