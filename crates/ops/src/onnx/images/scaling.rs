//! Where the pixels of a resized axis come from.

use crate::Call;
use crate::image::pixels::Sides;
use crate::image::sampling::{Tap, keys_cubic};
use base::error::{Result, bail};
use ir::Size;

/// How a new pixel's number becomes a position among the old ones.
#[derive(Clone, Copy, PartialEq)]
pub enum Coordinates {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    HalfPixelForNearest,
    AlignCorners,
    Asymmetric,
    Crop,
}

impl Coordinates {
    pub fn of(call: &Call<'_>) -> Result<Self> {
        Ok(match call.text_or("coordinate_transformation_mode", "asymmetric")? {
            "half_pixel" => Self::HalfPixel,
            "half_pixel_symmetric" => Self::HalfPixelSymmetric,
            "pytorch_half_pixel" => Self::PytorchHalfPixel,
            "tf_half_pixel_for_nn" => Self::HalfPixelForNearest,
            "align_corners" => Self::AlignCorners,
            "asymmetric" => Self::Asymmetric,
            "tf_crop_and_resize" => Self::Crop,
            other => bail!(Unsupported, "coordinate_transformation_mode \"{other}\" is not supported"),
        })
    }
}

/// Which pixel is the nearest to a position.
#[derive(Clone, Copy)]
pub enum Rounding {
    HalfDown,
    HalfUp,
    Floor,
    Ceil,
    /// Before opset 11: down where the axis grows, and up where it shrinks.
    ByScale,
}

impl Rounding {
    pub fn of(call: &Call<'_>) -> Result<Self> {
        if !call.has("nearest_mode") {
            return Ok(Self::ByScale);
        }
        Ok(match call.text("nearest_mode")? {
            "round_prefer_floor" => Self::HalfDown,
            "round_prefer_ceil" => Self::HalfUp,
            "floor" => Self::Floor,
            "ceil" => Self::Ceil,
            other => bail!(Unsupported, "nearest_mode \"{other}\" is not supported"),
        })
    }
}

/// How the pixels around a position are weighted.
#[derive(Clone, Copy)]
pub struct Filter {
    /// The parameter of Keys' cubic. Without it the filter is linear.
    pub cubic: Option<f64>,
    /// Whether the filter widens as the axis shrinks.
    pub antialias: bool,
    /// Whether pixels past the edges have no weight, or are those at the edges.
    pub exclude_outside: bool,
}

impl Filter {
    fn radius(self) -> usize {
        if self.cubic.is_some() { 2 } else { 1 }
    }

    /// The factor by which it widens.
    fn stretch(self, scale: Scale) -> f64 {
        if self.antialias { scale.undo(1.0).max(1.0) } else { 1.0 }
    }
}

/// The factor by which an axis grows.
#[derive(Clone, Copy)]
pub enum Scale {
    /// It is applied in float32, whose rounding undoes that of a factor such as 0.6.
    Given(f32),
    /// New pixels for so many old ones.
    Ratio(usize, usize),
}

impl Scale {
    pub fn value(self) -> f64 {
        match self {
            Self::Given(scale) => scale.into(),
            Self::Ratio(to, from) => to as f64 / from as f64,
        }
    }

    fn undo(self, position: f64) -> f64 {
        match self {
            Self::Given(scale) => (position as f32 / scale).into(),
            Self::Ratio(to, from) => position * from as f64 / to as f64,
        }
    }
}

/// An axis of `from` pixels that becomes one of `to`.
#[derive(Clone, Copy)]
pub struct Scaling {
    from: usize,
    to: usize,
    scale: Scale,
    coordinates: Coordinates,
    region: [f64; 2],
}

impl Scaling {
    pub fn position(&self, pixel: usize) -> f64 {
        let pixel = pixel as f64;
        let last = (self.from - 1) as f64;
        let steps = (self.to - 1) as f64;
        let centre = self.scale.undo(pixel + 0.5);
        let [start, end] = self.region;
        match self.coordinates {
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if self.to == 1 => 0.0,
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => centre - 0.5,
            Coordinates::HalfPixelSymmetric => {
                (self.from as f64 - self.scale.undo(self.to as f64)) / 2.0 + centre - 0.5
            }
            Coordinates::HalfPixelForNearest => centre,
            Coordinates::AlignCorners => pixel * last / steps,
            Coordinates::Asymmetric => self.scale.undo(pixel),
            Coordinates::Crop if self.to == 1 => (start + end) * last / 2.0,
            Coordinates::Crop => (start * (steps - pixel) + end * pixel) * last / steps,
        }
    }

    /// Whether a new pixel lies off the axis that is cropped.
    pub fn is_outside(&self, pixel: usize) -> bool {
        self.coordinates == Coordinates::Crop && !(0.0..=(self.from - 1) as f64).contains(&self.position(pixel))
    }

    pub fn nearest(&self, rounding: Rounding, pixel: usize) -> usize {
        (self.rounded(rounding, self.position(pixel)) as usize).min(self.from - 1)
    }

    pub fn rounded(&self, rounding: Rounding, position: f64) -> f64 {
        match rounding {
            Rounding::HalfDown => (position - 0.5).ceil(),
            Rounding::HalfUp => (position + 0.5).floor(),
            Rounding::Ceil => position.ceil(),
            Rounding::ByScale if self.scale.value() < 1.0 => position.ceil(),
            Rounding::Floor | Rounding::ByScale => position.floor(),
        }
    }

    /// The resizing as a sparse matrix.
    pub fn taps(&self, filter: Filter, list: &mut dyn FnMut(Tap)) {
        let stretch = filter.stretch(self.scale);
        let radius = stretch * filter.radius() as f64;
        let last = self.from as i64 - 1;
        for to in (0..self.to).filter(|&pixel| !self.is_outside(pixel)) {
            let position = self.position(to);
            let weight = |pixel: i64| {
                let distance = (pixel as f64 - position).abs() / stretch;
                filter.cubic.map_or(1.0 - distance, |a| keys_cubic(distance, a))
            };
            let near = (position - radius).floor() as i64 + 1..(position + radius).ceil() as i64;
            let near = near.filter(|pixel| !filter.exclude_outside || (0..=last).contains(pixel));
            let total: f64 = near.clone().map(weight).sum();
            for pixel in near.filter(|&pixel| weight(pixel) != 0.0) {
                list(Tap { from: pixel.clamp(0, last) as usize, to, weight: (weight(pixel) / total) as f32 });
            }
        }
    }
}

/// How an axis is resized, whatever its sizes are in the run.
#[derive(Clone, Copy)]
pub struct Mapping {
    /// By default, the ratio of the sizes.
    pub scale: Option<Scale>,
    pub coordinates: Coordinates,
    /// The part of the axis that is cropped, in fractions of it.
    pub region: [f64; 2],
}

impl Mapping {
    pub const IDENTITY: Self =
        Self { scale: Some(Scale::Given(1.0)), coordinates: Coordinates::Asymmetric, region: [0.0, 1.0] };

    /// Whether it leaves an axis as it is that keeps its size.
    pub fn is_neutral(&self) -> bool {
        self.scale.is_none_or(|scale| scale.value() == 1.0) && self.region == [0.0, 1.0]
    }

    pub fn along(&self, [from, to]: [usize; 2]) -> Scaling {
        let Self { scale, coordinates, region } = if from == to && self.is_neutral() { Self::IDENTITY } else { *self };
        Scaling { from, to, scale: scale.unwrap_or(Scale::Ratio(to, from)), coordinates, region }
    }

    /// The most taps that [`Scaling::taps`] lists.
    pub fn most_taps(&self, filter: Filter, [from, to]: Sides) -> Size {
        let width = 2 * filter.radius();
        match self.scale {
            Some(scale) => to * (filter.stretch(scale) * width as f64 + 2.0) as usize,
            None if filter.antialias => from.greater(to) * width + to * 2,
            None => to * (width + 2),
        }
    }
}
