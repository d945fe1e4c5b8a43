//! Finds the outputs that Winograd's method cannot give to within 1e-4 of their size.
//!
//! An output is a difference of products that mix all the inputs of its tile, so its rounding error is relative to those
//! products, even where it does not read the input that made them large. An *energy* is a sum of squares over the
//! channels. An output pixel is accepted if its energy is a large enough fraction of its tile's.
//!
//! A tile's energy is that of its products. Terms that cancel leave a small product with a large error, so it is never
//! taken to be less than what the inputs would give without cancelling.

use base::tensor::DType;

/// The greatest ratio of a tile's energy to a pixel's, times the count of roundings in a product.
///
/// A rounding in float32 errs by 2.5e-8 in the root mean square, and the errors of a sum add as squares. Where one input
/// makes most of the error, the worst of many channels is up to eight times the mean: this is (1e-4 / (8 * 2.5e-8))².
/// Float64 keeps the same margin of digits. For a 3 by 3 window the ratio is about 130 on noise, and less on images.
const ERROR_BUDGET: f64 = 2.5e5;

/// The roundings that the transforms are worth.
const TRANSFORM_ROUNDINGS: usize = 32;

#[derive(Clone, Copy)]
pub struct AccuracyGuard {
    /// The least part of a tile's energy that a pixel may have.
    least_fraction: f64,
    /// Below this energy, squares have underflowed.
    least_energy: f64,
}

impl AccuracyGuard {
    /// `terms` is the longest run of terms that a product adds one by one.
    pub fn new(dtype: DType, terms: usize) -> Self {
        let least_normal = if dtype == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
        Self { least_fraction: (terms + TRANSFORM_ROUNDINGS) as f64 / ERROR_BUDGET, least_energy: least_normal * 1e10 }
    }

    /// The least energy of an accepted pixel, or `None` if the tile's is too small to tell. It is not finite if the
    /// products are not.
    #[inline(always)]
    pub fn threshold(&self, of_products: f64, of_inputs: f64) -> Option<f64> {
        let energy = if of_inputs > of_products { of_inputs } else { of_products };
        if energy < self.least_energy { None } else { Some(energy * self.least_fraction) }
    }

    /// The transforms smear an infinity into NaNs all over its tile, so nothing that is not finite is accepted.
    #[inline(always)]
    pub fn accepts(threshold: f64, energy: f64) -> bool {
        (threshold..f64::INFINITY).contains(&energy)
    }
}
