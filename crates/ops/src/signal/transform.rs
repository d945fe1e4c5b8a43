//! The Fourier transform of each row of a tensor, planned when compiling.

use std::sync::Arc;

use bytemuck::{Pod, cast_slice_mut};
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{Fft, FftDirection, FftPlanner};

use base::error::{Result, ensure, error};
use base::limits;
use base::tensor::Complex64;
use ir::Kernel;
use runtime::Io;

/// A transform of one length. All compute in float64: a second copy of the algorithms would outweigh its gain.
pub enum Transform {
    Complex(Arc<dyn Fft<f64>>),
    FromReal(Arc<dyn RealToComplex<f64>>),
    ToReal(Arc<dyn ComplexToReal<f64>>),
}

impl Transform {
    /// A transform of `len` points, which is at least one. If `real`, its signal is real and its spectrum is halved.
    pub fn new(len: usize, real: bool, direction: FftDirection) -> Result<Self> {
        let most = limits::FFT_LENGTH;
        ensure!(len <= most, Limit, "a transform of {len} points is past the limit of {most}");
        // The planner aborts if it gets no memory, so about as much as it takes is tried first.
        limits::Table::<Complex64>::with_room(len * if len.is_power_of_two() { 2 } else { 10 })?;
        Ok(match (real, direction) {
            (false, _) => Self::Complex(FftPlanner::new().plan_fft(len, direction)),
            (true, FftDirection::Forward) => Self::FromReal(RealFftPlanner::new().plan_fft_forward(len)),
            (true, FftDirection::Inverse) => Self::ToReal(RealFftPlanner::new().plan_fft_inverse(len)),
        })
    }

    /// The floats in a row of input, in a row of output, and in the algorithm's working memory.
    pub fn floats(&self) -> [usize; 3] {
        match self {
            Self::Complex(fft) => [2 * fft.len(), 2 * fft.len(), 2 * fft.get_outofplace_scratch_len()],
            Self::FromReal(fft) => [fft.len(), 2 * fft.complex_len(), 2 * fft.get_scratch_len()],
            Self::ToReal(fft) => [2 * fft.complex_len(), fft.len(), 2 * fft.get_scratch_len()],
        }
    }

    /// Transforms `row`, unscaled, and leaves it unspecified.
    fn run(&self, row: &mut [f64], result: &mut [f64], work: &mut [Complex64]) -> Result<()> {
        let outcome = match self {
            Self::Complex(fft) => {
                fft.process_outofplace_with_scratch(cast_slice_mut(row), cast_slice_mut(result), work);
                Ok(())
            }
            Self::FromReal(fft) => fft.process_with_scratch(row, cast_slice_mut(result), work),
            Self::ToReal(fft) => {
                // A real signal's spectrum is real at zero and at half the rate.
                row[1] = 0.0;
                if fft.len() % 2 == 0 {
                    row[fft.len() + 1] = 0.0;
                }
                fft.process_with_scratch(cast_slice_mut(row), result, work)
            }
        };
        outcome.map_err(|cause| error!(Internal, "a Fourier transform failed: {cause}"))
    }

    /// A kernel whose output has rows of `width` floats. For each, `load` gets the input's floats and the row's number
    /// and fills a row to transform, and `store` gets the result.
    pub fn kernel<T: Pod>(
        self,
        width: usize,
        load: impl Fn(&[T], usize, &mut [f64]) + Send + Sync + 'static,
        store: impl Fn(&[f64], &mut [T]) + Send + Sync + 'static,
    ) -> Kernel {
        let floats = self.floats();
        let kernel = Kernel::new(move |io: &mut Io<'_>| {
            let [row, result, work] = floats.map(|len| io.scratch::<f64>(len));
            let x = io.raw_input::<T>(0)?;
            let row = row?;
            let result = result?;
            let work = work?;
            let work = if work.is_empty() { &mut [] } else { cast_slice_mut(work) };
            for (number, out) in io.output::<T>()?.chunks_exact_mut(width).enumerate() {
                io.cancellation().check()?;
                load(x, number, row);
                self.run(row, result, work)?;
                store(result, out);
            }
            Ok(())
        });
        kernel.scratch(floats.iter().map(|len| len * size_of::<f64>() + 16).sum::<usize>())
    }
}
