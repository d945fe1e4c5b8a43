//! Finds programs that together serve all the sizes in a box.

use base::error::Result;
use executor::Guards;
use runtime::Interval;

/// The most programs, and the most boxes that are looked at, before the search gives up.
const MOST_REGIONS: usize = 64;
const MOST_BOXES: usize = 1 << 18;

/// Values of the symbols that one compilation stands for.
pub(super) struct Region<T> {
    guards: Guards,
    /// The least box that holds all the values that it was chosen for.
    pub hull: Vec<Interval>,
    pub made: T,
}

impl<T> Region<T> {
    pub fn contains(&self, point: &[usize]) -> bool {
        self.guards.unsettled(&Vec::from_iter(point.iter().map(|&value| Interval::point(value as i64)))) == Some(0)
    }

    fn extend(&mut self, part: &[Interval]) {
        for (hull, part) in self.hull.iter_mut().zip(part) {
            *hull = Interval::new(hull.low.min(part.low), hull.high.max(part.high));
        }
    }

    /// The symbol whose value would settle the most guards, and of several the one with the widest range.
    fn deciding_symbol(&self, part: &[Interval]) -> Option<usize> {
        let left_open = |&symbol: &usize| {
            let mut narrowed = part.to_vec();
            narrowed[symbol].low = part[symbol].high;
            (self.guards.unsettled(&narrowed), part[symbol].low - part[symbol].high)
        };
        (0..part.len()).filter(|&symbol| !part[symbol].is_point()).min_by_key(left_open)
    }
}

/// Calls `compile` at points from 0 to `greatest`, that first, until its guards cover them all. It tells whether they do.
pub(super) fn cover<T>(
    greatest: &[usize],
    mut compile: impl FnMut(&[usize]) -> Result<(Guards, T)>,
) -> Result<(Vec<Region<T>>, bool)> {
    let mut regions: Vec<Region<T>> = Vec::new();
    let mut parts = vec![Vec::from_iter(greatest.iter().map(|&most| Interval::new(0, most as i64)))];
    for _ in 0..MOST_BOXES {
        let Some(part) = parts.pop() else { return Ok((regions, true)) };
        let corner: Vec<usize> = part.iter().map(|range| range.high as usize).collect();
        let position = regions.iter().position(|region| region.contains(&corner)).unwrap_or(regions.len());
        if position == MOST_REGIONS {
            break;
        }
        if position == regions.len() {
            let (guards, made) = compile(&corner)?;
            regions.push(Region { guards, hull: part.iter().map(|range| Interval::point(range.high)).collect(), made });
        }
        let region = &mut regions[position];
        match region.deciding_symbol(&part).filter(|_| region.guards.unsettled(&part) != Some(0)) {
            None => region.extend(&part),
            Some(symbol) => {
                let middle = part[symbol].low.midpoint(part[symbol].high);
                let [mut lower, mut upper] = [part.clone(), part];
                lower[symbol].high = middle;
                upper[symbol].low = middle + 1;
                parts.extend([lower, upper]);
            }
        }
    }
    Ok((regions, false))
}
