//! Sends a kernel that ug has lowered to the daemon, and runs the tuned code on slices.

use std::time::Duration;

use ug_tune::{input, output, Request};

/// Each block subtracts its row's mean, with one thread for each column.
const SSA: &str = include_str!("../../../examples/center_rows.json");
const ROWS: u32 = 4096;
const COLUMNS: u32 = 64;

fn main() -> ug_tune::Result<()> {
    let center_rows = Request::ssa_json(SSA, ROWS, COLUMNS)
        .kernel("center_rows")
        .device("cpu")
        .budget(Duration::from_secs(1))
        .tune()?;

    let x: Vec<f32> = (0..ROWS * COLUMNS).map(|i| (i % 1024) as f32).collect();
    let mut y = vec![0f32; x.len()];
    center_rows.launch([input(&x), output(&mut y)])?;

    let time_us = center_rows.info()?.time_us;
    println!("{time_us:.1} us; the first row, centred, starts with {:?}", &y[..3]);
    Ok(())
}
