//! Draws how far each figure is beyond its target, or short of it.

use std::path::Path;

use anyhow::ensure;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::figures::rounded;
use crate::targets::{Outcome, Verdict};

const WIDTH: u32 = 1000;
const ROW_HEIGHT: u32 = 24;
const MARGIN: u32 = 16;
const AXIS_HEIGHT: u32 = 48;
/// Where the subject, the target and the measured value are written, and where the bars begin.
const COLUMNS: [i32; 4] = [16, 255, 590, 620];
/// The axis ends at this many doublings on each side of the target.
const DOUBLINGS: f64 = 3.0;
const HOLDS: RGBColor = RGBColor(0x2a, 0x78, 0xb5);
const FALLS_SHORT: RGBColor = RGBColor(0xd9, 0x6a, 0x1e);

pub fn draw(verdicts: &[Verdict], file: &Path) -> anyhow::Result<()> {
    let bars: Vec<(&Verdict, Outcome)> =
        verdicts.iter().filter_map(|verdict| Some((verdict, verdict.outcome?))).collect();
    ensure!(!bars.is_empty(), "no target was measured, so there is no chart; run more workloads");
    let height = ROW_HEIGHT * (bars.len() as u32 + 1) + AXIS_HEIGHT + 2 * MARGIN;
    let page = SVGBackend::new(file, (WIDTH, height)).into_drawing_area();
    page.fill(&WHITE)?;
    let font = TextStyle::from(("sans-serif", 16));
    let mut chart = ChartBuilder::on(&page)
        .margin(MARGIN)
        .margin_top(MARGIN + ROW_HEIGHT)
        .margin_left(COLUMNS[3])
        .x_label_area_size(AXIS_HEIGHT)
        .build_cartesian_2d(-DOUBLINGS..DOUBLINGS, -(bars.len() as f64)..0.0)?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .max_light_lines(0)
        .x_labels(7)
        .x_label_formatter(&|doublings| match doublings.abs().exp2() {
            times if *doublings < 0.0 => format!("1/{times}"),
            times => format!("{times}"),
        })
        .x_desc("times as good as the target, cut off at the ends")
        .label_style(font.clone())
        .draw()?;

    let write = |texts: [&str; 3], y: i32, font: &TextStyle<'_>| -> anyhow::Result<()> {
        let sides = [HPos::Left, HPos::Left, HPos::Right];
        for ((text, x), side) in texts.into_iter().zip(COLUMNS).zip(sides) {
            page.draw_text(text, &font.pos(Pos::new(side, VPos::Center)), (x, y))?;
        }
        Ok(())
    };
    let heading = TextStyle::from(("sans-serif", 16, FontStyle::Bold));
    write(["run", "target", "measured"], (MARGIN + ROW_HEIGHT / 2) as i32, &heading)?;
    for (index, (verdict, outcome)) in bars.iter().enumerate() {
        let middle = -0.5 - index as f64;
        let end = outcome.margin.log2().clamp(-DOUBLINGS, DOUBLINGS);
        let colour = if outcome.holds { HOLDS } else { FALLS_SHORT };
        let bar = Rectangle::new([(0.0, middle - 0.3), (end, middle + 0.3)], colour.filled());
        chart.draw_series([bar])?;
        let (_, y) = chart.backend_coord(&(0.0, middle));
        write([&verdict.subject, &verdict.target, &rounded(outcome.measured)], y, &font)?;
    }
    chart.draw_series([PathElement::new([(0.0, 0.0), (0.0, -(bars.len() as f64))], BLACK)])?;
    Ok(page.present()?)
}
